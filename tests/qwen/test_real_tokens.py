"""The real NxDI decoder on a CPU, held against transformers."""

import pytest

from tests.support import cpu_model
from tests.support.cli import nxpatch
from tests.support.trees import install_tree

pytestmark = pytest.mark.slow

BATCH, HOOK = "qwen3vl-batch", "tensor-capture-hook"
SERVED = ("mixed", "unsorted", "alone", "bucket_edge", "one_token")


def install(venv, name, *patches):
    install_tree(venv, name)
    for patch in patches:
        assert nxpatch("apply", patch, "--python", venv.root).code == 0
    return venv


@pytest.mark.parametrize(
    ("name", "scenarios"),
    [
        ("wheel-0.8", ("with_logits", "generate_text")),
        ("wheel-0.8-fork-files", ("with_logits", "generate_text")),
        ("wheel-0.9", ("generate_images",)),
    ],
)
def test_patched_tokens_equal_transformers(venv, name, scenarios):
    results = cpu_model.run(install(venv, name, BATCH), "tokens", *SERVED, *scenarios)
    for scenario, result in results.items():
        assert "error" not in result, scenario
        assert result["nxdi"] == result["transformers"], scenario
    assert len(set(results["mixed"]["nxdi"])) > 10


@pytest.mark.parametrize("name", ["wheel-0.8-fork-files", "wheel-0.9"])
def test_unpatched_tokens_are_right_alone_and_silently_wrong_in_a_batch(venv, name):
    results = cpu_model.run(install(venv, name), "tokens", "alone", "mixed")
    assert results["alone"]["nxdi"] == results["alone"]["transformers"]
    assert results["mixed"]["nxdi"] != results["mixed"]["transformers"]


def test_stock_08_crashes(venv):
    results = cpu_model.run(install(venv, "wheel-0.8"), "tokens", "mixed", "bucket_edge")
    assert all("no graph was traced" in result["error"] for result in results.values())


@pytest.mark.parametrize("name", ["wheel-0.8", "wheel-0.9"])
def test_what_the_patch_leaves_still_raises_as_it_did(venv, name):
    left = ("asynchronous", "generate_text_row_by_row")
    before = cpu_model.run(install(venv, name), "tokens", *left)
    assert all("error" in result for result in before.values())
    assert nxpatch("apply", BATCH, "--python", venv.root).code == 0
    assert cpu_model.run(venv, "tokens", *left) == before


@pytest.mark.parametrize("name", ["fork-0.8", "github-0.7", "github-0.8", "github-0.9"])
def test_the_repaired_hook_gets_the_tensors_of_a_text_model(venv, name):
    result = cpu_model.run(install(venv, name, HOOK), "llama_capture")
    assert result["nxdi"] == result["transformers"]
    assert result["calls"] == len(result["nxdi"])
    assert result["distance"] < 1e-4


@pytest.mark.parametrize("name", ["fork-0.8", "github-0.9"])
def test_both_patches_give_right_tokens_and_call_the_hook(venv, name):
    results = cpu_model.run(install(venv, name, HOOK, BATCH), "tokens", "mixed", "capture")
    assert all(result["nxdi"] == result["transformers"] for result in results.values())
    assert results["capture"]["calls"] == 6
    assert results["capture"]["distance"] < 1e-4
