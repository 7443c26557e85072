"""Several patches on one file, and how they depend on each other."""

import itertools
import subprocess
import sys

import pytest

from tests.support.cli import clean_env
from tests.support.patching import (
    CORE,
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
)

pytestmark = pytest.mark.slow


def appending(demo, id, **options):
    changes = [{"path": "demo/core.py", "append": "t"}]
    return patch_folder(demo.work, id, changes, {"t": f"{id} = 1\n"}, **options)


def whole(demo, text, **options):
    changes = [{"path": "demo/core.py", "file": "t"}]
    return patch_folder(demo.work, "whole", changes, {"t": text}, **options)


@pytest.mark.parametrize("order", list(itertools.permutations(["edit", "a", "b"])), ids="-".join)
def test_any_one_patch_reverts_alone(demo, order):
    before = everything(demo.site)
    done(demo.apply(appending(demo, "a"), demo.diff_file(WIDE, "edit"), appending(demo, "b")))
    left = set(order)
    for id in order:
        done(demo.revert(id))
        left.remove(id)
        tails = "".join(f"{one} = 1\n" for one in "ab" if one in left)
        assert demo.core.read_text() == (returning(1, 100) if "edit" in left else CORE) + tails
        assert demo.states() == dict.fromkeys(left, "applied")
        assert_record_is_true(demo.site)
    assert everything(demo.site) == before


def test_a_patch_that_another_builds_on_stays_with_the_reason(demo):
    done(demo.apply_diff(core_diff(1, 100), "lower"))
    done(demo.apply_diff(diff("demo/core.py", returning(1, 100), returning(1, 200)), "upper"))
    finding = demo.refused("patch.depended-on", lambda: demo.revert("lower"))
    assert finding.subject == "upper" and "revert upper" in finding.hint
    done(demo.revert("lower", "upper"))
    assert demo.core.read_text() == CORE


def test_a_revert_that_would_leave_a_syntax_error_is_refused(demo):
    lower = CORE + "async def wait():\n" + "".join(f"    x = {n}\n" for n in range(9))
    demo.core.write_text(lower.replace("async ", ""))
    done(demo.apply_diff(diff("demo/core.py", demo.core.read_text(), lower), "lower"))
    done(demo.apply_diff(diff("demo/core.py", lower, lower + "    await x\n"), "upper"))
    demo.refused("patch.syntax-error", lambda: demo.revert("lower"))


def test_a_changed_version_replaces_the_applied_one_where_it_stands(demo):
    before = everything(demo.site)
    done(demo.apply(demo.diff_file(WIDE), appending(demo, "top")))
    report = done(demo.apply_diff(core_diff(2, 200)))
    assert "earlier version" in only(report, "patch.applied").message
    assert demo.core.read_text() == returning(2, 200) + "top = 1\n"
    assert not (demo.site / "demo/extra").exists() and (demo.site / "demo/sub/leaf.py").exists()
    assert list(demo.states()) == ["fix", "top"]
    assert_record_is_true(demo.site)
    demo.refused("patch.syntax-error", lambda: demo.apply_diff(core_diff(2, "(")))
    done(demo.revert(all=True))
    assert everything(demo.site) == before


def test_a_whole_file_does_not_silently_undo_another_patch(demo):
    done(demo.apply_diff(core_diff(1, 100)))
    demo.refused("patch.overwrites", lambda: demo.apply(whole(demo, "X = 1\n")))
    done(demo.apply(whole(demo, "X = 1\n", requires=["fix"])))


def test_a_baseline_names_the_patch_that_changed_it(demo):
    def on(text):
        return {"baseline": [{"name": "one", "sha256": {"demo/core.py": sha256(text)}}]}

    done(demo.apply_diff(core_diff(1, 100)))
    stock = appending(demo, "stock", package=on(CORE))
    message = demo.refused("patch.untested", lambda: demo.apply(stock)).message
    assert "changed by fix" in message and "Try stock first" in message
    done(demo.apply(appending(demo, "later", package=on(returning(1, 100)))))
    assert ids(done(demo.revert("fix")), "warning") == ["patch.untested"]


def test_requires(demo):
    base, top = appending(demo, "base"), appending(demo, "top", requires=["base"])
    assert "Name base" in demo.refused("patch.requires", lambda: demo.apply(top)).hint
    done(demo.apply(top, base))
    assert demo.core.read_text() == CORE + "base = 1\ntop = 1\n"
    demo.refused("patch.depended-on", lambda: demo.revert("base"))
    done(demo.revert("base", "top"))


def test_patches_that_require_each_other(demo):
    both = appending(demo, "a", requires=["b"]), appending(demo, "b", requires=["a"])
    demo.refused("input.invalid", lambda: demo.apply(*both), code=2)


@pytest.mark.parametrize("order", [1, -1])
def test_conflicts_hold_in_both_directions(demo, order):
    first, second = (appending(demo, "a", conflicts=["b"]), appending(demo, "b"))[::order]
    demo.refused("patch.conflicts-with", lambda: demo.apply(first, second))
    done(demo.apply(first))
    demo.refused("patch.conflicts-with", lambda: demo.apply(second))


def test_two_different_patches_with_one_id(demo):
    both = diff_folder(demo.work, "fix", core_diff(1, 100)), demo.diff_file(core_diff(2, 200))
    demo.refused("catalogue.duplicate", lambda: demo.apply(*both), code=2)


def test_twenty_concurrent_applies_lose_no_edit(demo):
    before = everything(demo.site)
    command = [sys.executable, "-m", "nxpatch", "apply", "--python", demo.venv.root]
    names = [f"p{number}" for number in range(20)]
    runs = [
        subprocess.Popen([*command, folder], env=clean_env(), stdout=subprocess.DEVNULL)
        for folder in [appending(demo, name) for name in names]
    ]
    assert [run.wait(300) for run in runs] == [0] * 20
    added = demo.core.read_text().removeprefix(CORE).splitlines()
    assert sorted(added) == sorted(f"{name} = 1" for name in names)
    assert demo.states() == dict.fromkeys(names, "applied")
    assert_record_is_true(demo.site)
    done(demo.revert(all=True))
    assert everything(demo.site) == before
