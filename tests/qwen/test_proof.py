"""The proof of qwen3vl-batch tells the patch from the one that aae987c released."""

import pytest

from tests.support.cli import ROOT, nxpatch
from tests.support.cpu_stack import prove, real_stack

PATCH = ROOT / "patches/qwen3vl-batch"
RELEASED = ROOT / "tests/catalogue/samples/qwen3vl-batch-0.1.0"


@pytest.mark.slow
@pytest.mark.parametrize("nxdi", ["wheel-0.8-fork-files", "wheel-0.9"])
def test_the_released_patch_fails_for_each_fault_that_it_left(tmp_path, nxdi):
    venv = real_stack(tmp_path / "venv", nxdi)
    assert nxpatch("apply", RELEASED, "--python", venv.root).code == 0
    (before,) = prove(venv, PATCH)
    assert before["outcome"] == "fault"
    for traffic in ("paused", "an image whose pixels sum to 0", "a full largest", "one-token"):
        assert f"With {traffic}" in before["message"]
    assert "With mixed" not in before["message"]

    assert nxpatch("apply", PATCH.name, "--python", venv.root).code == 0
    (after,) = prove(venv, PATCH)
    assert after["outcome"] == "done", after
