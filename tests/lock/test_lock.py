import json
import os
import shutil

import pytest

from nxpatch.commands import lock as locking
from nxpatch.commands.check import check
from nxpatch.environment.lock import Lock, judge_driver
from tests.support.cli import nxpatch, run
from tests.support.stacks import DRIVER, NXDI, install_stack
from tests.support.standin import MODELING, WRAPPER, install_standin
from tests.support.venvs import Venv

pytestmark = pytest.mark.slow

PATCH = "qwen3vl-batch"


def bake(venv):
    install_standin(install_stack(venv, without=[NXDI]).install("numpy", "2.1.0"), torch=False)
    assert nxpatch("apply", PATCH, "--allow-untested", "--python", venv.root).code == 0
    return venv


@pytest.fixture
def locked(venv, tmp_path):
    assert nxpatch("lock", "--python", bake(venv).root, cwd=tmp_path).code == 0
    return lambda: nxpatch("check", "--python", venv.root, "--lock", tmp_path / "nxpatch.lock")


@pytest.fixture
def artifacts(tmp_path):
    folder = tmp_path / "compiled"
    folder.mkdir()
    (folder / "neuron_config.json").write_text('{"neuron_config": {"batch_size": 4}}')
    (folder / "model.pt").write_text("graph")
    return folder


def test_the_same_stack_gives_the_same_bytes_anywhere(locked, tmp_path):
    twin = bake(Venv(tmp_path / "twin"))
    assert twin.run("import numpy").returncode == 0
    assert run("lock", "--python", twin.root, "--output", tmp_path / "twin.lock").returncode == 0
    assert (tmp_path / "twin.lock").read_bytes() == (tmp_path / "nxpatch.lock").read_bytes()


def test_a_lock_holds_after_being_saved_on_windows(locked, tmp_path):
    file = tmp_path / "nxpatch.lock"
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    result = locked()
    assert (result.code, result.only("lock.matches")["level"]) == (0, "ok")


def test_a_new_lock_is_readable_whatever_the_umask(venv, tmp_path):
    before = os.umask(0o077)
    try:
        locking.lock(tmp_path / "x.lock", python=install_stack(venv).root)
    finally:
        os.umask(before)
    assert (tmp_path / "x.lock").stat().st_mode & 0o777 == 0o644


def test_each_package_that_drifted_is_named(locked, venv):
    shutil.rmtree(venv.site / "numpy-2.1.0.dist-info")
    venv.install("numpy", "2.2.0").install("left-pad", "1.0")
    result = locked()
    assert (result.code, result.blamed()) == (1, {"numpy", "left-pad"})
    assert not result.findings("lock.matches")


def test_a_file_copied_over_nxdi_is_named_though_no_patch_touches_it(locked, venv):
    with (venv.site / "neuronx_distributed_inference" / WRAPPER).open("a") as file:
        file.write("# from a fork\n")
    assert f"changed {WRAPPER}" in locked().only("lock.files")["message"]


def test_an_edit_to_vllm_is_named(venv, tmp_path):
    install_stack(venv, without=["vllm"]).install("vllm", "0.13.0", {"vllm/__init__.py": ""})
    locking.lock(tmp_path / "x.lock", python=venv.root)
    (venv.site / "vllm/__init__.py").write_text("# edited\n")
    result = nxpatch("check", "--python", venv.root, "--lock", tmp_path / "x.lock")
    assert result.only("lock.files")["subject"] == "vllm"


def test_a_reverted_patch_is_drift(locked, venv):
    nxpatch("revert", PATCH, "--python", venv.root)
    assert locked().only("lock.patch")["subject"] == PATCH


def test_a_modified_patch_is_not_locked(locked, venv, tmp_path):
    with (venv.site / "neuronx_distributed_inference" / MODELING).open("a") as file:
        file.write("# edited\n")
    assert nxpatch("lock", tmp_path / "new.lock", "--python", venv.root).code == 1
    assert not (tmp_path / "new.lock").exists()
    assert MODELING in locked().only("lock.patch")["message"]


def test_a_target_without_neuron_or_patches_is_not_locked(venv, tmp_path):
    assert nxpatch("lock", "--python", venv.root, cwd=tmp_path).code == 3


def test_artifacts_are_locked_once_finished(venv, tmp_path, artifacts):
    words = ["--python", install_stack(venv).root]
    assert nxpatch("lock", *words, "--artifacts", artifacts, cwd=tmp_path).code == 0
    (artifacts / "model.pt").write_text("GRAPH")
    result = nxpatch("check", *words, "--lock", tmp_path / "nxpatch.lock")
    assert "changed model.pt" in result.only("lock.artifacts")["message"]
    (artifacts / "model.pt").unlink()
    assert nxpatch("lock", *words, "--artifacts", artifacts, cwd=tmp_path).code == 2


def test_a_huge_file_is_compared_by_size_and_the_report_says_so(venv, tmp_path, artifacts):
    with (artifacts / "weights").open("wb") as file:
        file.truncate(2 << 30)
    locking.lock(tmp_path / "x.lock", python=install_stack(venv).root, artifacts=[artifacts])
    report = check(python=venv.root, lock=tmp_path / "x.lock")
    assert ("lock.by-size", "skipped") in {(f.id, f.level) for f in report.findings}
    os.truncate(artifacts / "weights", 3 << 30)
    assert check(python=venv.root, lock=tmp_path / "x.lock").exit_code == 1


@pytest.mark.parametrize("text", ["", "[]", "7", '{"format": 1}', '{"format": 3}', '{"for'])
def test_a_damaged_lock_is_bad_input(venv, tmp_path, text):
    (tmp_path / "x.lock").write_text(text)
    assert check(python=install_stack(venv).root, lock=tmp_path / "x.lock").exit_code == 2


def test_format_2_keeps_its_keys(locked, tmp_path):
    assert sorted(json.loads((tmp_path / "nxpatch.lock").read_text())) == [
        "artifacts",
        "files",
        "format",
        "loaded_driver",
        "loose",
        "packages",
        "patches",
        "python",
        "system_packages",
    ]


@pytest.mark.parametrize(
    ("packaged", "loaded_then", "loaded_now", "on_neuron_host", "level"),
    [
        ("2.26.5.0-dkms", "", "2.26.5.0", True, "ok"),
        ("2.26.5.0", "", "2.27.4.0", True, "error"),
        ("2.26.5.0", "", "", True, "error"),
        ("2.26.5.0", "", "", False, "skipped"),
        ("", "2.26.5.0", "2.27.4.0", True, "warning"),
        ("", "", "2.27.4.0", True, "skipped"),
    ],
)
def test_the_loaded_driver_is_compared_with_the_baked_one(
    packaged, loaded_then, loaded_now, on_neuron_host, level
):
    baked = Lock("3.12.3", {}, {DRIVER: packaged} if packaged else {}, loaded_then, {}, {})
    assert judge_driver(baked, loaded_now, on_neuron_host=on_neuron_host).level == level


def test_only_a_lock_or_an_empty_file_is_written_over(locked, venv, tmp_path):
    notes, old = tmp_path / "notes.json", tmp_path / "nxpatch.lock"
    notes.write_text('{"mine": 1}')
    assert nxpatch("lock", notes, "--python", venv.root).code == 2
    assert notes.read_text() == '{"mine": 1}'
    whole = old.read_text()
    for remains in (whole, whole[:40], ""):
        old.write_text(remains)
        assert nxpatch("lock", old, "--python", venv.root).code == 0
        assert old.read_text() == whole
