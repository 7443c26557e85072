"""The error lines of public reports, and what each must blame. The blame is model-labelled."""

import pytest

from nxpatch.commands.explain import explain

TP = "--tensor-parallel-size"
ARTIFACTS = "compiled-artifacts"
NXDI = "neuronx-distributed-inference"
RUNTIME = "aws-neuronx-runtime-lib"

FAILURES = [
    ("Unknown flags in XLA_FLAGS: --xla_gpu_simplify_all_fp_conversions=false", ["libneuronxla"]),
    ("ImportError: cannot import name 'neuron_xla_compile' from 'libneuronxla'", ["torch-neuronx"]),
    (
        "ValueError: Model architectures ['LlamaForCausalLM'] failed to be inspected.",
        ["vllm", "torch"],
    ),
    ("ImportError: cannot import name 'default_dump_dir' from 'triton.runtime.cache'", ["triton"]),
    (
        "ValueError: Model architectures ['Qwen3MoeForCausalLM'] are not supported on "
        "Neuron for now.",
        ["vllm", "transformers"],
    ),
    (
        "ValueError: Attempted to use an uninitialized parameter in <method 'detach' of "
        "'torch._C._TensorBase' objects>",
        ["optimum-neuron", "transformers-neuronx"],
    ),
    ("NotImplementedError: _call_shard_hidden_kernel is not available", [NXDI, "neuronx-cc"]),
    ("ModuleNotFoundError: No module named 'nki'", ["nki"]),
    ("ModuleNotFoundError: No module named 'neuronx_distributed_inference'", [NXDI]),
    ("NEFF version: 2.0, features: 0x100 are not supported.", [RUNTIME]),
    ("TDRV:arch_init Architecture not found 1", [RUNTIME]),
    (
        "Error! Bad return status for module build on kernel: 6.5.0-1024-aws (x86_64)",
        ["aws-neuron-dkms", "aws-neuronx-dkms"],
    ),
    (
        "ImportError: cannot import name '_traced_spmd_tiled_rs' from "
        "'neuronx_distributed.parallel_layers.mappings'",
        [NXDI],
    ),
    ("ModuleNotFoundError: No module named 'vllm.model_executor.models.neuron'", ["vllm"]),
    ("Out of memory: Killed process", ["host-memory", TP]),
    ("KeyError: 'LOCAL_WORLD_SIZE'", [TP]),
    (
        "Unsupported topology. Supported number of Neuron Cores is 1, 2, 8, 16 or a "
        "multiple of 32.",
        [TP],
    ),
    ("NCC_IBIR297", ["logical_nc_config", "--max-num-seqs"]),
    ("AssertionError: kv_shared parallel group is not initialized", ["flash_decoding_enabled"]),
    (
        "Input prompt (23 tokens) is too long and exceeds the capacity of block_manager",
        ["--block-size"],
    ),
    (
        "FileNotFoundError: Could not find a matching NEFF for your HLO in this directory.",
        [ARTIFACTS],
    ),
    (
        "RuntimeError: Pretrained model is compiled with neuronx-cc(2.13.72.0+78a426937) "
        "newer than current compiler (2.13.66.0+6dfecc895)",
        [ARTIFACTS],
    ),
    ("NEURON_RT_ALLOW_LEGACY_NEFF=1", [ARTIFACTS]),
    ("Compile command returned: -9", ["host-memory"]),
    (
        "[NCC_ITEN404] Internal tensorizer error: SimplifyNeuronTensor",
        ["--enable-prefix-caching", "neuronx-cc"],
    ),
    ("[NCC_ICFG018] Loop structures require exactly one internal back-edge", ["nki"]),
    ("NCC_IBVF032", ["qkv_kernel_enabled"]),
    ("NCC_INLA001", ["attn_block_tkg_nki_kernel_enabled", "--max-num-seqs", "neuronx-cc"]),
    ("[PGT002] Too many instructions after unroll!", ["graph-size"]),
    (
        "TypeError: Can't instantiate abstract class NeuronWorker with abstract method "
        "execute_worker",
        ["vllm"],
    ),
]
ON_HEALTHY_STACKS = [
    "NeuronWorker.__init__() missing 1 required positional argument: 'cache_config'",
    "RuntimeError: neuronx-cc compilation failed with 70. Check compiler logs.",
]


def explained(tmp_path, text):
    (tmp_path / "log").write_text(text + "\n")
    return explain(log=tmp_path / "log")


@pytest.mark.parametrize(("line", "blame"), FAILURES, ids=[line[:40] for line, _ in FAILURES])
def test_a_reported_failure_gets_its_blame(tmp_path, line, blame):
    report = explained(tmp_path, line)
    assert report.exit_code == 1
    assert [finding.subject for finding in report.findings] == blame
    assert f"line 1: {line}" in report.findings[0].message


@pytest.mark.parametrize("line", ON_HEALTHY_STACKS)
def test_a_failure_on_a_healthy_stack_gives_no_error(tmp_path, line):
    report = explained(tmp_path, line)
    assert report.exit_code == 3
    assert [finding.level for finding in report.findings] == ["skipped", "warning"]


def test_the_ray_line_is_only_a_warning(tmp_path):
    ray = """Failed to import Ray with ModuleNotFoundError("No module named 'ray'")"""
    report = explained(tmp_path, ray)
    assert {f.subject for f in report.findings if f.level == "warning"} == {"ray", "outlines"}
    report = explained(tmp_path, f"{ray}\nModuleNotFoundError: No module named 'outlines'")
    assert [f.subject for f in report.findings if f.level == "error"] == ["outlines"]
