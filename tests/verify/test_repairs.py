"""Which patches a finding names, when none, one or several list it in `repairs`."""

from types import SimpleNamespace

import pytest

from nxpatch.api import apply
from nxpatch.environment.interpreter import Target
from nxpatch.patching.definition.sources import PatchFolder
from nxpatch.verify import repairs
from nxpatch.verify.inference.verdict import _cross_talk_hint
from nxpatch.verify.repairs import Remedy, remedy_for
from tests.support.patching import FILES, done, patch_folder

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

    monkeypatch.setattr(repairs, "inspect", lambda target: SimpleNamespace(patches=[]))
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


def test_an_applied_patch_that_only_appends_is_not_suggested_again(venv, tmp_path, monkeypatch):
    venv.install("demo", "1.0", FILES)
    folder = patch_folder(
        tmp_path, "tail", [{"path": "demo/old.py", "append": "t"}], {"t": "A = 1"}
    )
    monkeypatch.setattr(repairs, "bundled_repairs", lambda *ids: [PatchFolder.read(folder)])
    target = Target.open(venv.root)
    assert remedy_for("any", target, venv.site).hint == target.command("apply", "tail")
    done(apply(folder, python=venv.root))
    assert remedy_for("any", target, venv.site).hint.endswith(target.command("status"))


def test_a_patch_for_another_model_is_not_offered_for_qwen3_vl(several):
    assert _cross_talk_hint().splitlines()[1::2] == ["nxpatch apply first", "nxpatch show third"]


def test_the_bundled_patch_is_offered_for_cross_talk():
    assert _cross_talk_hint().startswith(
        "Serve with --max-num-seqs 1 until this passes. For Qwen3-VL on NxDI, run this on the "
        "server and restart it:\nnxpatch apply qwen3vl-batch"
    )
