"""What happens to a patch when the environment changes under it."""

import json
import shutil
from pathlib import Path

import pytest

from nxpatch.commands.revert import revert
from nxpatch.commands.status import status
from nxpatch.environment.interpreter import Target
from nxpatch.patching.state import inspect
from tests.support.patching import (
    CORE,
    FILES,
    WIDE,
    assert_record_is_true,
    core_diff,
    diff,
    diff_folder,
    done,
    everything,
    ids,
    only,
    patch_folder,
    returning,
    sha256,
    states,
    write,
)


def reinstall(demo, version="1.0", **changed):
    for folder in demo.site.glob("demo*"):
        shutil.rmtree(folder)
    demo.venv.install("demo", version, FILES | {f"demo/{k}.py": v for k, v in changed.items()})


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_lost_patch_goes_back_on_without_its_file(demo, version):
    done(demo.apply_diff(WIDE))
    (demo.work / "fix.diff").unlink()
    reinstall(demo, version, core="import os\n" + CORE)
    fresh = everything(demo.site / "demo")
    report = demo.status()
    assert (report.exit_code, states(report)) == (1, {"fix": "lost"})
    assert "still fits" in only(report, "patch.lost").message
    assert states(done(demo.apply("fix"))) == {"fix": "applied"}
    assert demo.core.read_text() == "import os\n" + returning(1, 100)
    done(demo.revert("fix"))
    assert everything(demo.site / "demo") == fresh
    assert_record_is_true(demo.site)


@pytest.mark.parametrize(
    ("version", "changed", "outlook"),
    [
        ("2.0", {"core": returning(1, "one")}, "no longer fits"),
        ("1.0", {"core": returning(1, "one")}, "no longer fits"),
        ("2.0", {"core": returning(1, 100)}, "already has its changes"),
        ("1.0", {"core": returning(1, 100), "old": "OLD = 2\n"}, "already has its changes"),
    ],
)
def test_revert_never_writes_old_code_over_a_new_release(demo, version, changed, outlook):
    done(demo.apply_diff(core_diff(1, 100)))
    reinstall(demo, version, **changed)
    release = {k: v for k, v in everything(demo.site).items() if k.startswith("demo")}
    finding = only(demo.status(), "patch.lost")
    assert outlook in finding.message and "revert fix" in finding.hint
    assert demo.apply("fix").exit_code == demo.apply("fix", adopt=True).exit_code == 1
    assert ids(done(demo.revert("fix", force=True))) == ["patch.forgotten"]
    assert everything(demo.site) == release


def test_status_says_when_only_the_baseline_is_new(demo):
    baseline = {"name": "stock", "sha256": {"demo/core.py": sha256(CORE)}}
    done(demo.apply(diff_folder(demo.work, "fix", WIDE, package={"baseline": [baseline]})))
    reinstall(demo, "2.0", core=CORE + "MORE = 1\n")
    assert "apply fix --allow-untested" in only(demo.status(), "patch.lost").hint
    done(demo.apply("fix", allow_untested=True))


def test_a_whole_file_does_not_go_back_over_a_newer_one_unasked(demo):
    changes = [{"path": "demo/core.py", "file": "core.py"}]
    done(demo.apply(patch_folder(demo.work, "whole", changes, {"core.py": "X = 1\n"})))
    reinstall(demo)
    done(demo.apply("whole"))
    reinstall(demo, "2.0", core="NEWER = 1\n")
    demo.refused("patch.untested", lambda: demo.apply("whole"))


def test_lost_patches_that_build_on_each_other_go_back_on(demo):
    done(demo.apply_diff(core_diff(1, 100), "lower"))
    done(demo.apply_diff(diff("demo/core.py", returning(1, 100), returning(1, 200)), "upper"))
    reinstall(demo)
    assert ["still fits" in finding.message for finding in demo.status().findings] == [True, True]
    assert states(done(demo.apply("lower"))) == {"upper": "lost", "lower": "applied"}
    done(demo.apply("upper"))
    assert demo.core.read_text() == returning(1, 200)


def test_a_patch_lost_in_one_of_its_packages(demo):
    demo.venv.install("other", "1", {"other.py": "X = 1\n"})
    before = everything(demo.site)
    done(demo.apply_diff(WIDE + diff("other.py", "X = 1\n", "X = 2\n")))
    reinstall(demo)
    assert demo.states() == {"fix": "lost"}
    assert states(done(demo.apply("fix"))) == {"fix": "applied"}
    reinstall(demo)
    done(demo.revert("fix"))
    assert everything(demo.site) == before


def test_an_added_file_that_the_installer_left_behind_is_still_ours(demo):
    before = everything(demo.site)
    done(demo.apply_diff(WIDE))
    demo.venv.install("demo", "1.0", FILES)
    assert demo.states() == {"fix": "lost"}
    done(demo.apply("fix"))
    demo.venv.install("demo", "1.0", FILES)
    done(demo.revert("fix"))
    assert everything(demo.site) == before


def test_a_file_put_back_by_hand_is_lost_and_revert_mends_record(demo):
    before = everything(demo.site)
    done(demo.apply_diff(WIDE))
    demo.core.write_text(CORE)
    assert demo.states() == {"fix": "lost"}
    done(demo.revert("fix"))
    assert everything(demo.site) == before


def test_a_deleted_module_that_was_the_whole_package_comes_back(empty):
    empty.venv.install("single", "1", {"single.py": "X = 1\n"})
    before = everything(empty.site)
    done(empty.apply_diff(diff("single.py", "X = 1\n", None)))
    done(empty.revert("fix"))
    assert everything(empty.site) == before


def test_an_editable_install_whose_checkout_is_gone(empty):
    write(empty.work / "src/demo/core.py", CORE)
    origin = {"url": (empty.work / "src").as_uri(), "dir_info": {"editable": True}}
    empty.venv.install("demo", "1.0", {"demo.pth": str(empty.work / "src")}, origin)
    done(empty.apply_diff(core_diff(1, 100)))
    shutil.rmtree(empty.work)
    assert empty.states() == {"fix": "lost"}
    assert ids(done(empty.revert("fix"))) == ["patch.forgotten"]


def test_an_uninstalled_package(demo):
    done(demo.apply_diff(WIDE))
    for folder in demo.site.glob("demo*"):
        shutil.rmtree(folder)
    assert "no longer installed" in only(demo.status(), "patch.lost").message
    done(demo.revert(all=True))
    assert everything(demo.site) == {}


@pytest.mark.parametrize("command", ["apply", "revert"])
def test_an_edited_file_is_overwritten_only_by_force_which_keeps_a_copy(demo, command):
    done(demo.apply_diff(WIDE))
    demo.core.write_text("MINE = 1\n")
    assert (demo.status().exit_code, demo.states()) == (1, {"fix": "modified"})
    action = getattr(demo, command)
    assert "--force" in demo.refused("patch.modified", lambda: action("fix")).hint
    demo.refused("patch.modified", lambda: demo.apply_diff(core_diff(5, 50), "another"))
    report = done(action("fix", force=True))
    assert Path(report.details["kept"]["demo/core.py"]).read_text() == "MINE = 1\n"
    assert demo.core.read_text() == (CORE if command == "revert" else returning(1, 100))
    assert_record_is_true(demo.site)
    done(demo.status())


def test_an_edit_made_before_the_patch_survives_it(demo):
    demo.core.write_text(CORE + "MINE = 1\n")
    before = everything(demo.site)
    done(demo.apply_diff(WIDE))
    done(demo.revert("fix"))
    assert everything(demo.site) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_text(""),
        lambda path: path.write_text("{}"),
        lambda path: path.write_text("[1]"),
        lambda path: path.write_bytes(path.read_bytes()[:200]),
        lambda path: path.write_text(path.read_text().replace("core.py", "old.py")),
        Path.unlink,
    ],
)
def test_a_damaged_ledger_is_an_error_not_an_empty_one(demo, damage):
    done(demo.apply_diff(WIDE))
    damage(demo.store / "ledger.json")
    demo.refused("ledger.damaged", demo.status)
    demo.refused("ledger.damaged", lambda: demo.revert(all=True))
    demo.refused("ledger.damaged", lambda: demo.apply_diff(core_diff(5, 50), "another"))
    assert demo.status().patches == demo.apply_diff(WIDE).patches == []


def test_a_newer_ledger_asks_for_a_newer_nxpatch(demo):
    done(demo.apply_diff(WIDE))
    (demo.store / "ledger.json").write_text(json.dumps({"format": 2}))
    demo.refused("ledger.newer-format", lambda: demo.revert(all=True))


def test_a_damaged_backup_is_never_restored(demo):
    done(demo.apply_diff(WIDE))
    (demo.store / "objects" / sha256(CORE)).write_text("damaged")
    demo.refused("ledger.backup-damaged", demo.status)
    demo.refused("ledger.backup-damaged", lambda: demo.revert("fix"))
    reinstall(demo)
    done(demo.revert("fix"))
    assert not demo.store.exists()


def test_a_copied_environment_has_its_own_patches(demo, tmp_path):
    before = everything(demo.site)
    done(demo.apply_diff(WIDE))
    copy = shutil.copytree(demo.venv.root, tmp_path / "image/venv", symlinks=True)
    assert inspect(Target.open(copy)) == inspect(Target.open(demo.venv.root))
    done(revert("fix", python=copy))
    assert everything(copy / demo.site.relative_to(demo.venv.root)) == before
    assert demo.states() == {"fix": "applied"}
    moved = demo.venv.root.rename(tmp_path / "moved")
    assert states(done(status(python=moved))) == {"fix": "applied"}


def test_inspect_gives_the_hashes_on_disk(demo):
    done(demo.apply_diff(WIDE))
    demo.core.write_text("MINE = 1\n")
    assert inspect(Target.open(demo.venv.root)).files["fix"] == {
        "demo/core.py": sha256("MINE = 1\n"),
        "demo/extra/new.py": sha256("NEW = 1\n"),
        "demo/sub/leaf.py": None,
    }


def test_the_store_grows_in_step_with_the_patch(empty):
    empty.venv.install("demo", "1.0", {f"demo/m{n:03}.py": f"X = {n:03}.0\n" for n in range(200)})
    sizes = []
    for count in (20, 200):
        edits = [(f"demo/m{n:03}.py", f"X = {n:03}.0\n", f"X = {n:03}.5\n") for n in range(count)]
        done(empty.apply_diff("".join(diff(*edit) for edit in edits)))
        sizes.append((empty.store / "ledger.json").stat().st_size)
    assert 8 < sizes[1] / sizes[0] <= 10
