"""Turning edits into a patch folder."""

import shutil

import pytest

from nxpatch.commands.apply import apply
from nxpatch.patching.definition.manifest import read_manifest
from tests.support.cli import nxpatch
from tests.support.patching import (
    CORE,
    FILES,
    assert_record_is_true,
    build_wheel,
    core_diff,
    diff,
    done,
    everything,
    ids,
    only,
    returning,
    sha256,
    states,
    write,
)
from tests.support.venvs import Venv


def edit(package):
    write(package / "core.py", returning(1, 100).rstrip("\n"))
    write(package / "deep/added.py", "ADDED = 1\n")
    write(package / "table.bin", b"\0\1")
    (package / "old.py").unlink()


def assert_reproduces(demo, tmp_path, package=None):
    other = Venv(tmp_path / "other").install("demo", "1.0", FILES)
    done(apply(demo.work / "mine", python=other.root))
    assert everything(other.site / "demo") == everything(package or demo.site / "demo")


def test_for_someone_about_to_edit(demo, tmp_path):
    before = everything(demo.site)
    assert ids(done(demo.new())) == ["new.started"]
    demo.refused("new.no-edits", demo.new)
    edit(demo.site / "demo")
    assert states(done(demo.new(summary='Say "why"'))) == {"mine": "applied"}
    manifest = read_manifest(demo.work / "mine")
    assert manifest.summary == 'Say "why"'
    assert manifest.package[0].baseline[0].sha256["demo/core.py"] == sha256(CORE)
    assert not (demo.work / "mine/originals.zip").exists()
    assert_reproduces(demo, tmp_path)
    assert_record_is_true(demo.site)
    assert ids(done(demo.apply(demo.work / "mine"))) == ["patch.unchanged"]
    done(demo.revert("mine"))
    assert everything(demo.site) == before


@pytest.mark.parametrize("kind", ["wheel", "site", "package", "files"])
def test_for_someone_who_has_edited(demo, tmp_path, kind):
    backup = shutil.copytree(demo.site / "demo", tmp_path / "backup/demo")
    edit(demo.site / "demo")
    finding = demo.refused("new.no-original", demo.new)
    assert "demo/core.py" in finding.message and "--original" in finding.hint
    download = "pip download --no-deps --extra-index-url https://pip.repos.neuron.amazonaws.com"
    assert finding.hint.endswith(f"\n{download} demo==1.0")
    assert not demo.work.exists()
    originals = {
        "wheel": [build_wheel(tmp_path)],
        "site": [backup.parent],
        "package": [backup],
        "files": [write(tmp_path / "saved", CORE), backup / "old.py"],
    }
    done(demo.new(originals=originals[kind]))
    assert_reproduces(demo, tmp_path)


@pytest.mark.parametrize(
    "name",
    ["core.py.orig", "core.py.bak", "core.py~", "core_old.py", "core.py.BAK", "core.py.2026-01-31"],
)
def test_a_backup_beside_the_file_is_found_and_left_out(demo, name):
    write(demo.core.with_name(name), CORE)
    demo.core.write_text(returning(1, 100))
    report = done(demo.new())
    assert report.details["files"] == ["demo/core.py"]
    assert name in only(report, "new.backups").message
    done(demo.revert("mine"))
    assert demo.core.with_name(name).read_text() == CORE


def test_several_packages_named_or_found_by_audit(demo, tmp_path):
    names = ["vllm", "vllm-neuron"]
    for name in names:
        demo.venv.install(name, "1.0")
        write(demo.site / name.replace("-", "_") / "model.py", "")
    write(demo.site / "demo/added.py", "")
    words = ["--python", demo.venv.root, "--into", tmp_path]
    assert nxpatch("new", "a", "--package", "demo", "--package", "vllm", *words).code == 0
    assert [one.name for one in read_manifest(tmp_path / "a").package] == ["demo", "vllm"]
    assert done(demo.new(package=())).details["files"] == ["vllm_neuron/model.py"]
    demo.refused("new.no-edits", lambda: demo.new("more", package=()))


def test_a_wheel_of_another_release_is_not_taken_for_the_original(demo, tmp_path):
    demo.core.write_text(returning(1, 100))
    wheel = build_wheel(tmp_path, {"demo/core.py": returning(2, 200)}, "2.0")
    demo.refused("new.no-original", lambda: demo.new(originals=[wheel]))
    wheel.write_text("<html>")
    demo.refused("input.invalid", lambda: demo.new(originals=[wheel]), code=2)


def test_only_some_of_the_edits(demo, tmp_path):
    edit(demo.site / "demo")
    assert done(demo.new(only=["demo/deep"])).details["files"] == ["demo/deep/added.py"]


@pytest.mark.parametrize("paths", [["core.py"], ["demo/deep", "demo/cor.py"]])
def test_only_a_path_that_the_package_does_not_have(demo, paths):
    edit(demo.site / "demo")
    assert paths[-1] in demo.refused("usage", lambda: demo.new(only=paths), code=2).message
    assert not demo.work.exists()


def test_edits_beneath_a_patch_are_not_left_out_in_silence(demo):
    demo.core.write_text(returning(5, 50))
    write(demo.site / "demo/added.py", "ADDED = 1\n")
    done(demo.apply_diff(core_diff(1, 100) + diff("demo/old.py", "OLD = True\n", None)))
    finding = only(done(demo.new()), "new.left-out")
    assert "demo/core.py" in finding.message and "old.py" not in finding.message
    assert "revert fix" in finding.hint


def test_edits_on_top_of_a_patch_become_a_patch_that_requires_it(demo):
    done(demo.apply_diff(core_diff(1, 100)))
    demo.core.write_text(returning(1, 101))
    assert states(done(demo.new())) == demo.states() == {"fix": "applied", "mine": "applied"}
    assert read_manifest(demo.work / "mine").requires == ["fix"]
    done(demo.revert("mine"))
    assert demo.core.read_text() == returning(1, 100)


@pytest.mark.parametrize("started", [True, False])
def test_an_editable_install(empty, tmp_path, started):
    source = tmp_path / "checkout/src"
    for path, text in FILES.items():
        write(source / path, text)
    origin = {"url": source.parent.as_uri(), "dir_info": {"editable": True}}
    empty.venv.install("demo", "1.0", {"demo.pth": str(source)}, origin)
    if started:
        done(empty.new())
    edit(source / "demo")
    done(empty.new(originals=[] if started else [build_wheel(tmp_path)]))
    assert_reproduces(empty, tmp_path, source / "demo")


def test_it_refuses_to_overwrite_a_folder_or_to_record_a_syntax_error(demo):
    write(demo.site / "demo/added.py", "def broken(:\n")
    demo.refused("patch.syntax-error", demo.new)
    write(demo.work / "mine/notes.txt", "")
    demo.refused("new.exists", demo.new)
    demo.refused("usage", lambda: demo.new("../up"), code=2)
