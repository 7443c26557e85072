"""Which patches a finding names, when none, one or several list it in `repairs`."""

from types import SimpleNamespace

import pytest

from nxpatch.verify import repairs
from nxpatch.verify.inference.verdict import _cross_talk_hint
from nxpatch.verify.repairs import Remedy, remedy_for

TARGET = SimpleNamespace(command=lambda *words: " ".join(["nxpatch", *words]))


@pytest.fixture
def several(monkeypatch):
    listed = {
        "first": {"host.positions", "inference.cross-talk"},
        "second": {"host.positions"},
        "third": {"inference.cross-talk"},
    }

    def patch(id):
        package = SimpleNamespace(change=[SimpleNamespace(path=f"{id}.py", file="new.py")])
        return SimpleNamespace(id=id, manifest=SimpleNamespace(package=[package]))

    monkeypatch.setattr(
        repairs, "bundled_repairs", lambda *ids: [patch(id) for id in listed if listed[id] & {*ids}]
    )


def test_only_the_patches_that_are_lacking_are_suggested(several, tmp_path):
    def remedy():
        return remedy_for("host.positions", TARGET, tmp_path)

    assert remedy() == Remedy("first", "nxpatch apply first second")
    (tmp_path / "first.py").touch()
    assert remedy() == Remedy("second", "nxpatch apply second")
    (tmp_path / "second.py").touch()
    assert remedy().hint.endswith("or does not fit this NxDI:\nnxpatch status")
    assert remedy_for("host.crash", TARGET, tmp_path) == Remedy()


def test_a_patch_for_another_model_is_not_offered_for_qwen3_vl(several):
    assert _cross_talk_hint().splitlines()[1::2] == ["nxpatch apply first", "nxpatch show third"]


def test_the_bundled_patch_is_offered_for_cross_talk():
    assert _cross_talk_hint().startswith(
        "Serve with --max-num-seqs 1 until this passes. For Qwen3-VL on NxDI, run this on the "
        "server and restart it:\nnxpatch apply qwen3vl-batch"
    )
