"""Targets for the compile and serve levels. All files here but host.py run inside those targets."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from tests.support.cli import ROOT, Result, clean_env
from tests.support.device.host import main_on
from tests.support.stacks import SDK_2_28, install_stack
from tests.support.standin import install_standin
from tests.support.trees import NXDI

HERE = Path(__file__).parent
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "vocab_size": 512,
    "max_position_embeddings": 4096,
    "torch_dtype": "float32",
}
QWEN3_VL = {
    "architectures": ["Qwen3VLForConditionalGeneration"],
    "model_type": "qwen3_vl",
    "text_config": {
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_hidden_layers": 36,
        "dtype": "bfloat16",
    },
    "vision_config": {"depth": 27},
}
_STAND_INS = {
    "fake_compile.py": "neuronx_distributed_inference/utils/constants.py",
    "fake_vllm.py": "vllm/entrypoints/cli/main.py",
    "fake_hub.py": "huggingface_hub.py",
    "../openai_server.py": "openai_server.py",
}
_ON_HOST = """
import json, sys
from tests.support.device.host import main_on
sys.exit(main_on(json.loads(sys.argv[1]), sys.argv[2:]))
"""
BAKE_HOST = {"instance": "", "devices": 0, "memory_gib": 124}
INF2 = {"instance": "inf2.8xlarge", "devices": 1, "memory_gib": 124, "loaded_driver": "2.26.5.0"}


def install_fakes(venv, versions=SDK_2_28, *, faults=(), torch=False):
    """A stock stack whose NxDI "compiles", and whose vLLM serves, in a fraction of a second."""
    install_stack(venv, versions, without=(NXDI, "torch"))
    install_standin(venv, faults=faults, torch=False)
    if torch:
        venv.borrow("torch")
        venv.install("torch", versions["torch"], {})
    else:
        venv.install("torch", versions["torch"], {"torch/__init__.py": _FAKE_TORCH})
    (venv.site / "transformers/__init__.py").write_text((HERE / "fake_transformers.py").read_text())
    for source, path in _STAND_INS.items():
        (venv.site / path).parent.mkdir(parents=True, exist_ok=True)
        (venv.site / path).write_text((HERE / source).read_text())
    return venv


_FAKE_TORCH = "bfloat16 = None\nmanual_seed = int\n"


def hide_transformers(venv):
    """Borrowing torch brings transformers too, which the stand-in NxDI would import for nothing."""
    (venv.site / "transformers.py").touch()
    return venv


def write_model(folder, config=LLAMA, *, weights=True):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    if weights:
        (folder / "model.safetensors").write_bytes(b"weights")
    return folder


def _environment(env):
    unset = ("NEURON_COMPILED_ARTIFACTS", "NEURON_LOGICAL_NC_CONFIG")
    hub = {"HF_HUB_CACHE": Path(os.environ.get("NXPATCH_CACHE", os.devnull), "hub")}
    return clean_env(**dict.fromkeys(unset, "") | hub | (env or {}))


def start_verify(*words, host=BAKE_HOST, env=None):
    """Start `nxpatch verify` as if on that host, in a process that a test can signal."""
    command = [sys.executable, "-c", _ON_HOST, json.dumps(host), "verify", "--format", "json"]
    return subprocess.Popen(
        [*command, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=_environment(env),
        cwd=ROOT,
    )


def finish(process):
    output, errors = process.communicate(timeout=900)
    assert "Traceback" not in errors, errors
    return Result(process.returncode, json.loads(output))


def _last_of_each(words):
    """A test may replace an option of its fixture, which the command line would refuse."""
    words = list(map(str, words))
    for flag in ("--level", "--python", "--instance", "--model", "--artifacts"):
        while words.count(flag) > 1:
            first = words.index(flag)
            del words[first : first + 2]
    return words


def verify_on(*words, host=BAKE_HOST, env=None):
    """Run `nxpatch verify` as if on that host, in this process."""
    with (
        mock.patch.dict(os.environ, _environment(env), clear=True),
        mock.patch("signal.signal"),  # pytest keeps its own handlers
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output,
    ):
        code = main_on(host, ["verify", "--format", "json", *_last_of_each(words)])
    output.seek(0)
    return Result(code, json.load(output))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def started_processes(record):
    """The ids that a stand-in wrote to the file named by FAKE_PIDS."""
    wait_for(lambda: record.exists() and record.read_text().endswith("\n"))
    return [int(pid) for pid in record.read_text().split()]
