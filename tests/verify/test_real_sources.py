"""The compile level on AWS's own code, with nothing replaced but the compiler and the device."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from nxpatch.environment.artifacts import read_artifacts
from scripts.cpu_environment import TORCHVISION_PTH
from tests.support.cli import ROOT, clean_env, nxpatch
from tests.support.device import HERE, verify_on
from tests.support.trees import install_tree, tree
from tests.support.venvs import Venv
from tests.support.vllm_parser import vllm_python

pytestmark = pytest.mark.slow

QWEN3_VL, LLAMA, QWEN3 = "Qwen/Qwen3-VL-8B-Instruct", "meta-llama/Llama-3.2-1B", "Qwen/Qwen3-8B"
# NxD 0.17 is the only release whose source is at hand; `check` rightly calls it a mix with 0.9.
NXD = {"wheel-0.8": "0.17.26814", "wheel-0.9": "0.18.27753"}
PLUGINS = {"0.13": "vllm-neuron-0.4.1", "0.16": "vllm-neuron-0.5.0"}
IN_COMPILE = "import os\nif 'BASE_COMPILE_WORK_DIR' in os.environ:\n    import no_compiler\n"


def real_stack(folder, name):
    venv = install_tree(Venv(folder), name)
    venv.install_folder("neuronx-distributed", NXD[name], tree("nxd-0.17", "neuronx_distributed"))
    shutil.copy(HERE / "no_compiler.py", venv.site)
    (venv.site / "standins.pth").write_text(f"{ROOT / 'nxpatch/payloads/cpu'}\n")
    return venv


@pytest.fixture(scope="module", params=NXD)
def target(request, tmp_path_factory):
    venv = real_stack(tmp_path_factory.mktemp("real") / "venv", request.param)
    venv.borrow("torch", "transformers")
    (venv.site / "sitecustomize.py").write_text(IN_COMPILE)
    assert nxpatch("apply", "qwen3vl-batch", "--python", venv.root).code == 0
    return venv


def compile_on(target, model, instance, artifacts, *words):
    options = ["--model", model, "--instance", instance, "--artifacts", artifacts]
    options += ["--logs", target.root.parent / "logs"]
    result = verify_on("--level", "compile", "--python", target.root, *options, *words)
    assert result.code == 0, result.document["findings"]
    assert not result.findings("compile.ignored-keys")
    return result


def load_with_plugin(folder, name, serve, fresh):
    """Returns the log."""
    ask = "import vllm; print(vllm.__version__, vllm.__path__[0])"
    version, package = subprocess.check_output([vllm_python(), "-c", ask], text=True).split()[-2:]
    plugin = tree(PLUGINS[version.rpartition(".")[0]], "vllm_neuron")
    venv = real_stack(folder, name)
    shutil.copytree(plugin, venv.site / plugin.name)
    (venv.site / "vllm.pth").write_text(f"{Path(package).parent}\n{TORCHVISION_PTH}\n")
    words = serve["command"][serve["command"].index("serve") :]
    own = {"NEURON_PLATFORM_TARGET_OVERRIDE": "trn1", "BASE_COMPILE_WORK_DIR": folder / "work"}
    run = subprocess.run(
        [venv.python, HERE / "with_plugin.py", fresh, *words],
        env=clean_env(**serve["environment"], **own, VLLM_CACHE_ROOT=folder / "cache"),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-4000:]
    return run.stdout


@pytest.mark.parametrize(
    ("model", "instance", "tp_degree", "lnc"),
    [
        (QWEN3_VL, "inf2.8xlarge", 2, 1),
        (QWEN3_VL, "trn2.3xlarge", 4, 2),
        (LLAMA, "trn2.3xlarge", 4, 2),
        (QWEN3, "inf2.8xlarge", 2, 1),
    ],
)
def test_nxdi_takes_the_tiny_model(target, artifacts, model, instance, tp_degree, lnc):
    result = compile_on(target, model, instance, artifacts, "--tiny")
    found = read_artifacts(artifacts)
    saved = [found.text[key] for key in ("tkg_batch_size", "tp_degree", "logical_nc_config")]
    assert (found.finished, saved) == (True, [4, tp_degree, lnc])
    log = Path(result.document["details"]["logs"], "compile.log").read_text()
    assert "traced token_generation_model [[4, 1]" in log
    assert ("vision_encoder_model" in found.stamp.buckets) == (model == QWEN3_VL)


@pytest.fixture(scope="module", params=[QWEN3_VL, LLAMA])
def compiled(request, target, tmp_path_factory):
    """A checkpoint on disk, compiled without --tiny: its folder, and the report's details."""
    folder = tmp_path_factory.mktemp("compiled")
    compile_on(target, request.param, "inf2", folder / "tiny", "--tiny", "--batch-size", 1)
    (folder / "model").mkdir()
    for name in ("config.json", "model.safetensors"):
        (folder / "tiny" / name).rename(folder / "model" / name)
    result = compile_on(target, folder / "model", "inf2", folder / "artifacts")
    return folder, result.document["details"]


def test_nxdi_takes_a_checkpoint(compiled):
    folder, _ = compiled
    found = read_artifacts(folder / "artifacts")
    assert (found.finished, found.weights_path) == (True, str(folder / "model"))
    assert (found.text["kv_cache_batch_size"], found.text["is_continuous_batching"]) == (4, True)
    expected = [1024, 4096, 8192] if found.vision else [128, 256, 512, 1024, 2048]
    assert found.stamp.buckets["context_encoding_model"] == expected


def test_the_plugin_loads_the_result_and_would_have_built_the_same(compiled, request, tmp_path):
    folder, details = compiled
    name, fresh = request.node.callspec.params["target"], tmp_path / "by-plugin"
    log = load_with_plugin(tmp_path / "venv", name, details["serve"], fresh)
    assert f"Successfully loaded pre-compiled model artifacts from {folder / 'artifacts'}" in log
    assert f"Unable to find precompiled artifacts from {fresh}. Recompiling" in log
    ours, theirs = (path / "neuron_config.json" for path in (folder / "artifacts", fresh))
    assert json.loads(ours.read_text()) == json.loads(theirs.read_text())
