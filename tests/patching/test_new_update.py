"""`new --update`: further edits are folded into a patch."""

import pytest

from nxpatch.commands.apply import apply
from nxpatch.commands.rebase import rebase
from nxpatch.patching.definition.manifest import read_manifest
from tests.support.patching import (
    CORE,
    FILES,
    core_diff,
    diff_folder,
    done,
    everything,
    ids,
    returning,
    write,
)
from tests.support.venvs import Venv


def sed(number, value):
    return f"sed -i 's/return {number}$/return {value}/' demo/core.py"


@pytest.fixture
def mine(demo):
    done(demo.new_from(f"{sed(1, 100)}; echo 'A = 1' > demo/added.py"))
    return demo.work / "mine"


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_edits_by_hand_and_by_command_become_one_patch(demo, mine, tmp_path):
    manifest = mine / "patch.toml"
    manifest.write_text("# Why we need it.\n" + manifest.read_text().replace("Local", "Our"))
    write(mine / "proof.py", "")
    demo.core.write_text(returning(2, 200, demo.core.read_text()))
    (demo.site / "demo/added.py").unlink()
    done(demo.new(update=True, package=()))
    assert names(mine) == ["changes.diff", "patch.toml", "proof.py"]
    demo.venv.install("other", "2.0")
    done(
        demo.new_from(f"{sed(100, 101)}; rm demo/old.py; echo X >> other/__init__.py", update=True)
    )
    assert demo.core.read_text() == returning(2, 200, returning(1, 101))
    assert manifest.read_text().startswith("# Why we need it.\n")
    assert read_manifest(mine).summary == "Our changes to demo"
    fresh = Venv(tmp_path / "fresh").install("demo", "1.0", FILES).install("other", "2.0")
    stock = everything(fresh.site)
    done(apply(mine, python=fresh.root))
    assert everything(fresh.site) == everything(demo.site)
    done(demo.revert("mine"))
    assert everything(demo.site) == stock


def test_a_folder_that_was_written_by_hand(demo):
    folder = diff_folder(demo.work, "mine", core_diff(1, 100))
    write(folder / "changes.diff", "notes that patch.toml does not name")
    done(demo.apply(folder))
    done(demo.new_from(f"{sed(2, 200)}; touch demo/new.py", update=True, summary="Both"))
    assert (folder / "changes.diff").read_text().startswith("notes")
    assert read_manifest(folder).summary == "Both" and not (folder / "x.diff").exists()
    assert ids(done(demo.apply(folder))) == ["patch.unchanged"]


@pytest.mark.parametrize("core", [CORE + "# 2.0\n", returning(0, "None")], ids=["fits", "merged"])
def test_other_releases_keep_their_changes(demo, mine, tmp_path, core):
    newer = Venv(tmp_path / "newer").install("demo", "2.0", FILES | {"demo/core.py": core})
    done(rebase(mine, python=newer.root))
    assert "new.other-baselines" in ids(done(demo.new_from(sed(9, 900), update=True)))
    assert demo.core.read_text() == returning(9, 900, returning(1, 100))
    done(apply(mine, python=newer.root))
    assert (newer.site / "demo/core.py").read_text() == returning(1, 100, core)


def test_a_later_patch_stays_on_and_edits_on_it_are_refused(demo, mine):
    done(demo.apply_diff(core_diff(9, 900)))
    done(demo.new_from("echo >> demo/old.py", update=True))
    assert "900" not in (mine / "changes.diff").read_text()
    demo.refused("new.covered", lambda: demo.new_from(sed(5, 50), update=True))


def test_refusals_leave_the_folder_as_it_was(demo, mine):
    before = everything(mine)
    demo.refused("new.no-edits", lambda: demo.new(update=True))
    undo = f"{sed(100, 1)}; rm demo/added.py"
    demo.refused("new.no-edits", lambda: demo.new_from(undo, update=True))
    demo.refused("new.command-failed", lambda: demo.new_from(f"{undo}; false", update=True))
    demo.refused("input.unreadable", lambda: demo.new("other", update=True), code=2)
    assert everything(mine) == before
    write(mine / "files/demo/added.py", "A = 'from a colleague'\n")
    demo.refused("new.outdated", lambda: demo.new_from(sed(2, 200), update=True))
    done(demo.revert("mine"))
    demo.refused("new.not-applied", lambda: demo.new_from(sed(2, 200), update=True))


def test_patch_toml_keeps_its_line_ends(demo, mine):
    manifest = demo.work / "mine/patch.toml"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    done(demo.new_from("touch demo/more.py", update=True))
    assert b"demo/more.py" in manifest.read_bytes()
    assert b"\n" not in manifest.read_bytes().replace(b"\r\n", b"")
