"""Each command that a finding prints is pasted into a shell, and must do what was said of it."""

import shlex
import subprocess
import sys

import pytest

from nxpatch.api import check
from tests.support.cli import clean_env
from tests.support.patching import (
    CORE,
    FILES,
    core_diff,
    diff,
    diff_folder,
    done,
    only,
    patch_folder,
    returning,
    sha256,
    write,
)
from tests.support.stacks import install_stack
from tests.support.trees import install_tree

pytestmark = pytest.mark.slow

FIX = core_diff(1, 100)
UNTESTED = {"baseline": [{"name": "other", "sha256": {"demo/core.py": sha256("other")}}]}


def commands(finding):
    return [line for line in finding.hint.splitlines() if line.startswith("nxpatch ")]


def paste(command):
    script = f'nxpatch() {{ {shlex.quote(sys.executable)} -m nxpatch "$@"; }}; {command}'
    run = subprocess.run(["sh", "-c", script], env=clean_env(), capture_output=True, text=True)
    assert run.returncode == 0, (command, run.stdout, run.stderr)


def checked(demo, *required, **options):
    return check(python=install_stack(demo.venv).root, require=[*map(str, required)], **options)


def lost(demo, id):
    done(demo.apply_diff(FIX, id))
    demo.upgrade(CORE)
    return only(demo.status(), "patch.lost"), "applied"


def lost_and_upstream(demo, id):
    done(demo.apply_diff(FIX, id))
    demo.upgrade(returning(1, 100))
    return only(demo.status(), "patch.lost"), None


def modified(demo, id):
    done(demo.apply_diff(FIX, id))
    write(demo.core, "EDITED = 1\n")
    return only(demo.status(), "patch.modified"), "applied"


def modified_and_required(demo, id):
    modified(demo, id)
    return only(checked(demo, id), "patch.required"), "applied"


def modified_and_reverted(demo, id):
    modified(demo, id)
    return only(demo.revert(id), "patch.modified"), None


def made_by_hand(demo, id):
    write(demo.core, returning(1, 100))
    return only(demo.apply_diff(FIX, id), "patch.already-present"), "applied"


def required_by_path(demo, id):
    return only(checked(demo, demo.diff_file(FIX, id)), "patch.required"), "applied"


def required_from_a_team(demo, id):
    demo.diff_file(FIX, id)
    return only(checked(demo, id, patch_dirs=[demo.work]), "patch.required"), "applied"


def outdated(demo, id):
    done(demo.apply_diff(core_diff(1, 99), id))
    demo.diff_file(FIX, id)
    return only(demo.status(patch_dirs=[demo.work]), "patch.outdated"), "applied"


def depended_on(demo, id):
    done(demo.apply_diff(FIX, "lower"))
    done(demo.apply_diff(diff("demo/core.py", returning(1, 100), returning(1, 101)), id))
    return only(demo.revert("lower"), "patch.depended-on"), None


def untested(demo, id):
    report = demo.apply(diff_folder(demo.work, id, FIX, package=UNTESTED))
    return only(report, "patch.untested"), "applied"


def made_by_hand_and_untested(demo, id):
    write(demo.core, returning(1, 100))
    report = demo.apply(diff_folder(demo.work, id, FIX, package=UNTESTED))
    return only(report, "patch.already-present"), "applied"


def conflicts_with(demo, id):
    done(demo.apply_diff(FIX, id))
    report = demo.apply(diff_folder(demo.work, "rival", core_diff(9, 900), conflicts=[id]))
    return only(report, "patch.conflicts-with"), None


def required_by_another(demo, id):
    done(demo.apply_diff(FIX, id))
    done(demo.apply(diff_folder(demo.work, "upper", core_diff(9, 900), requires=[id])))
    return only(demo.revert(id), "patch.depended-on"), None


ANY_NAME = [
    *(lost, lost_and_upstream, modified, modified_and_required, modified_and_reverted),
    *(made_by_hand, required_by_path, required_from_a_team, outdated, depended_on),
    *(conflicts_with, required_by_another),
]


@pytest.mark.parametrize(
    ("situation", "id"),
    [
        *((one, "-x it's $A") for one in ANY_NAME),
        *((one, "fix") for one in (untested, made_by_hand_and_untested)),
        (lost, "-x"),
    ],
)
def test_a_printed_command_does_what_it_says(demo, situation, id):
    finding, state = situation(demo, id)
    assert commands(finding)
    for command in commands(finding):
        paste(command)
    assert demo.states().get(id) == state
    assert ("return 100" in demo.core.read_text()) >= (state == "applied")


@pytest.mark.parametrize("tree", ["wheel-0.8", "fork-0.8"])
def test_the_commands_that_check_prints_for_the_real_nxdi_leave_nothing_to_do(venv, tree):
    def printed():
        return [one for finding in check(python=venv.root).findings for one in commands(finding)]

    install_tree(venv, tree)
    assert printed()
    for command in printed():
        paste(command)
    assert not any(" apply " in command for command in printed())


def test_a_required_folder_that_is_applied_passes(demo, monkeypatch):
    done(demo.apply(diff_folder(demo.work, "fix", FIX)))
    monkeypatch.chdir(demo.work)
    done(checked(demo, "./fix"))


def test_no_command_is_printed_that_would_be_refused(demo):
    assert commands(only(checked(demo, "unheard-of"), "patch.required")) == []
    report = demo.apply(diff_folder(demo.work, "upper", FIX, requires=["unheard-of"]))
    assert commands(only(report, "patch.requires")) == []

    (demo.site / "demo/old.py").unlink()  # and the patch does not hold what it was
    report = demo.apply(patch_folder(demo.work, "gone", [{"path": "demo/old.py", "delete": True}]))
    assert commands(only(report, "patch.already-present")) == []

    demo.venv.install("demo", "1.0", FILES | {"demo/core.py": returning(1, 100)})
    report = demo.apply_diff(FIX + core_diff(9, 900))  # the release has half of it
    assert not any("--adopt" in one for one in commands(only(report, "patch.already-present")))


def test_a_diff_named_like_an_option_needs_an_id(demo):
    demo.refused("usage", lambda: demo.apply_diff(FIX, "--all"), code=2)
