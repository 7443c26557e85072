"""Memory, hub ids and old artifacts, on the real stack."""

import json
import shutil

import pytest

from tests.rehearse.launches import PLAIN, neuron
from tests.support.launches import CARD_COMMAND, blamed, corrected

pytestmark = pytest.mark.slow

SMALL = "inf2.8xlarge"
SAVE_CONFIG = """
def prove():
    from neuronx_distributed_inference.models.config import NeuronConfig
    from neuronx_distributed_inference.models.llama.modeling_llama import LlamaInferenceConfig
    from neuronx_distributed_inference.utils.hf_adapter import load_pretrained_config

    neuron = NeuronConfig(tp_degree=2, batch_size=4, ctx_batch_size=1, seq_len=2048,
                          is_continuous_batching=True)
    LlamaInferenceConfig(neuron, load_config=load_pretrained_config({model!r})).save({folder!r})
    return "saved"
"""


def by_id(report):
    return {finding.id: finding for finding in report.findings}


def test_the_model_cards_launch_is_clean_once_lint_has_corrected_it(stage, tmp_path):
    cached = tmp_path / "hub/models--Qwen--Qwen3-VL-8B-Instruct"
    shutil.copytree(stage.models / "qwen3-vl-8b", cached / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    exports = f"export HF_HOME={tmp_path} HF_HUB_OFFLINE=1\n"
    as_written = stage.rehearse(exports + CARD_COMMAND, SMALL)
    assert as_written.exit_code == 1
    report = stage.rehearse(exports + corrected(as_written), SMALL)
    assert report.exit_code == 0 and by_id(report)["cpu.images"].level == "ok"
    assert "2,097,152 pixels" in by_id(report)["rehearse.image-too-large"].message
    (launch,) = report.details["launches"]
    assert list(launch["graphs"].values()) == [[1024, 4096, 8192]] * 3
    # 36 layers of keys and values, with 4 of the 8 heads of 128, in bfloat16.
    assert launch["memory"]["kv_cache"] == 36 * 2 * 8192 * 4 * 128 * 2
    if stage.tree == "wheel-0.8":  # the text model and the vision tower, as counted by other means
        weights = 8_813_989_888 + 1_053_889_648
        assert launch["memory"]["weights"] == pytest.approx(weights, abs=1024)


def test_a_32b_model_is_refused_on_two_cores(stage):
    report = stage.rehearse(f"vllm serve qwen3-32b -tp 2 {PLAIN}", SMALL, answers=False)
    memory = by_id(report)["rehearse.memory"]
    assert (report.exit_code, memory.level) == (1, "error")
    assert "--tensor-parallel-size 8 on inf2.24xlarge" in memory.hint


def test_too_large_a_cache_is_refused_without_being_allocated(stage):
    launch = f"vllm serve llama-8b -tp 2 {PLAIN} --max-num-seqs 256 --max-model-len 32768"
    report = stage.rehearse(f"{launch} {neuron(enable_bucketing=False)}", SMALL, answers=False)
    assert report.details["launches"][0]["memory"]["kv_cache"] == 512 * 2**30
    assert blamed(report) == {"--max-num-seqs"}


def test_whether_old_artifacts_would_be_loaded_or_compiled_over(stage, tmp_path):
    folder, model = tmp_path / "artifacts", stage.models / "tinyllama"
    launch = f"NEURON_COMPILED_ARTIFACTS={folder} vllm serve {model} -tp 2 {PLAIN}"

    def rehearsed():
        return by_id(stage.rehearse(launch, SMALL, answers=False))

    assert "holds no artifacts" in rehearsed()["rehearse.artifacts"].message
    assert not folder.exists()
    (tmp_path / "save.py").write_text(SAVE_CONFIG.format(model=str(model), folder=str(folder)))
    saved = stage.worker.run("proofs:prove", {"path": tmp_path / "save.py"}, name="save")
    assert saved.outcome == "done", saved
    assert rehearsed()["rehearse.recompile"].level == "warning"  # a compile that never finished
    (folder / "model.pt").write_bytes(b"compiled for a device")
    loaded = rehearsed()
    assert "would be loaded" in loaded["rehearse.artifacts"].message
    assert "would load 2 graphs" in loaded["rehearse.start"].message  # saved with no bucketing
    config = json.loads((folder / "neuron_config.json").read_text())
    config["neuron_config"]["save_sharded_checkpoint"] = True
    (folder / "neuron_config.json").write_text(json.dumps(config))
    assert "rehearse.recompile" in rehearsed()  # its shards of weights are missing
    assert sorted(path.name for path in folder.iterdir()) == ["model.pt", "neuron_config.json"]


def test_a_small_model_from_the_hub_is_served_with_its_own_weights(stage):
    launch = f"vllm serve HuggingFaceTB/SmolLM2-135M-Instruct {PLAIN} --max-model-len 128"
    found = by_id(report := stage.rehearse(launch, SMALL, real_weights=True))
    if "rehearse.no-model" in found:
        pytest.skip("the model cannot be downloaded")
    assert report.exit_code == 0 and "rehearse.tokenizer" not in found
    assert "with its own weights" in found["cpu.served"].message
