"""Applying and reverting: what is written, and what is refused."""

import os
import py_compile
import sys

import pytest

from nxpatch.commands.apply import apply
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
from tests.support.venvs import Venv, other_python

APPEND = [{"path": "demo/core.py", "append": "tail.txt"}]
TAIL = {"tail.txt": "TAIL = 1\n"}


def pinned(name="stock", core=CORE):
    return {"name": name, "sha256": {"demo/core.py": sha256(core)}}


def test_every_kind_of_change_goes_on_and_comes_off_exactly(demo):
    before = everything(demo.venv.root)
    changes = [
        {"diff": "x.diff"},
        *APPEND,
        {"path": "demo/bin/tool.sh", "file": "tool", "executable": True},
        {"path": "demo/old.py", "delete": True},
    ]
    files = {"x.diff": WIDE, "tool": b"\xff\0\r\n", **TAIL}
    folder = patch_folder(demo.work, "all", changes, files, after_apply="Restart.")
    report = done(demo.apply(folder))
    assert states(report) == demo.states() == {"all": "applied"}
    assert only(report, "patch.after-apply").message == "Restart."
    assert demo.core.read_text() == returning(1, 100) + "TAIL = 1\n"
    assert (demo.site / "demo/bin/tool.sh").read_bytes() == b"\xff\0\r\n"
    assert os.access(demo.site / "demo/bin/tool.sh", os.X_OK)
    assert not (demo.site / "demo/old.py").exists() and not (demo.site / "demo/sub").exists()
    assert_record_is_true(demo.site)
    assert states(done(demo.revert("all"))) == {}
    assert everything(demo.venv.root) == before


def test_a_second_apply_writes_nothing(demo):
    done(demo.apply_diff(WIDE))
    inodes = {path: path.stat().st_ino for path in demo.site.rglob("*")}
    assert ids(done(demo.apply_diff(WIDE))) == ["patch.unchanged"]
    assert {path: path.stat().st_ino for path in demo.site.rglob("*")} == inodes


def test_dry_run_shows_a_diff_that_applies(demo):
    before = everything(demo.site)
    folder = patch_folder(demo.work, "tail", APPEND, TAIL)
    shown = done(demo.apply(folder, dry_run=True)).details["diff"]
    assert everything(demo.site) == before
    done(demo.apply_diff(shown))
    assert demo.core.read_text() == CORE + "TAIL = 1\n"
    assert "-TAIL = 1" in done(demo.revert("fix", dry_run=True)).details["diff"]
    assert demo.states() == {"fix": "applied"}


def test_one_patch_that_does_not_fit_stops_them_all(demo):
    good = demo.diff_file(WIDE, "good")
    bad = demo.diff_file(diff("demo/old.py", "OLD = 0\n", "OLD = 2\n"), "bad")
    demo.refused("patch.conflict", lambda: demo.apply(good, bad))


def test_one_patch_spans_packages_in_one_transaction(demo):
    demo.venv.install("Other.Lib", "2.0", {"other.py": "X = 1\n"})
    before = everything(demo.site)
    broken = core_diff(1, 100) + diff("other.py", "X = 0\n", "X = 2\n")
    demo.refused("patch.conflict", lambda: demo.apply_diff(broken))
    done(demo.apply_diff(core_diff(1, 100) + diff("other.py", "X = 1\n", "X = 2\n")))
    assert (
        demo.venv.run("import other, demo.core as c; print(other.X, c.step_1())").stdout
        == "2 100\n"
    )
    done(demo.revert("fix"))
    assert everything(demo.site, bytecode=False) == before


def test_every_failing_hunk_is_listed_with_expected_and_found(demo):
    demo.core.write_text(returning(2, "two", returning(9, "nine")))
    wanted = returning(2, 20, returning(5, 50, returning(9, 90)))
    report = demo.apply_diff(diff("demo/core.py", CORE, wanted))
    first, third = (finding.message for finding in report.findings)
    assert "hunk 1" in first and "|     return 2\n" in first and "|     return two\n" in first
    assert "hunk 3" in third and "|     return 9\n" in third and "|     return nine\n" in third


def test_an_offset_is_fine_but_fuzz_is_not(demo):
    demo.core.write_text(CORE.replace("def step_1()", "def step_1( )"))
    demo.refused("patch.conflict", lambda: demo.apply_diff(core_diff(1, 100)))
    demo.core.write_text("import os\n" * 40 + CORE)
    done(demo.apply_diff(core_diff(1, 100)))
    assert demo.core.read_text() == "import os\n" * 40 + returning(1, 100)


def test_a_hunk_that_matches_twice_is_refused(demo):
    demo.core.write_text(CORE + CORE)
    finding = demo.refused("patch.ambiguous", lambda: demo.apply_diff(core_diff(1, 100)))
    assert "lines 5, 53" in finding.message


@pytest.mark.parametrize(
    "after",
    [
        returning(1, 100),
        CORE + "END = 1\n",
        "TOP = 1\n" + CORE,
        CORE[: CORE.index("def step_11")],
        CORE[CORE.index("def step_1(") :],
    ],
    ids=["replace", "add at end", "add at top", "remove at end", "remove at top"],
)
def test_applied_by_hand_is_told_from_a_conflict_and_can_be_adopted(demo, after):
    text = diff("demo/core.py", CORE, after)
    demo.core.write_text(after)
    finding = demo.refused("patch.already-present", lambda: demo.apply_diff(text))
    assert "--adopt" in finding.hint
    done(demo.apply_diff(text, adopt=True))
    assert demo.core.read_text() == after
    assert_record_is_true(demo.site)
    done(demo.revert("fix"))
    assert demo.core.read_text() == CORE


def test_adopt_finishes_a_patch_that_was_partly_applied_by_hand(demo):
    before = everything(demo.site)
    demo.core.write_text(returning(1, 100))
    assert "partly" in demo.refused("patch.already-present", lambda: demo.apply_diff(WIDE)).message
    done(demo.apply_diff(WIDE, adopt=True))
    assert (demo.site / "demo/extra/new.py").exists()
    done(demo.revert("fix"))
    assert everything(demo.site) == before


def test_adopt_takes_in_a_whole_file_that_was_added_by_hand(demo):
    before = everything(demo.site)
    changes = [*APPEND, {"path": "demo/added.py", "file": "tail.txt"}]
    demo.core.write_text(CORE + TAIL["tail.txt"])
    write(demo.site / "demo/added.py", TAIL["tail.txt"])
    done(demo.apply(patch_folder(demo.work, "fix", changes, TAIL), adopt=True))
    done(demo.revert("fix"))
    assert everything(demo.site) == before


def test_adopt_says_why_it_leaves_what_the_release_has(demo):
    shipped = demo.diff_file(diff("demo/core.py", returning(1, 100), CORE))
    assert (
        "RECORD"
        in demo.refused("patch.already-present", lambda: demo.apply(shipped, adopt=True)).hint
    )


def test_a_package_named_as_it_is_imported(empty):
    empty.venv.install("pretty-other", "1.0", FILES)
    finding = empty.refused("patch.package-missing", lambda: empty.apply_diff(WIDE, package="demo"))
    assert "Did you mean pretty-other?" in finding.message


def test_a_result_that_does_not_compile_is_refused(demo):
    finding = demo.refused("patch.syntax-error", lambda: demo.apply_diff(core_diff(1, "(")))
    assert finding.subject == "demo/core.py" and "line" in finding.message
    misplaced = diff("demo/old.py", "OLD = True\n", "return 1\n")
    demo.refused("patch.syntax-error", lambda: demo.apply_diff(misplaced))


def test_it_is_the_targets_python_that_must_compile(tmp_path):
    venv = Venv(tmp_path / "old", other_python("3.8")).install("demo", "1.0", FILES)
    newer = write(tmp_path / "a.diff", diff("demo/m.py", None, "match 1:\n    case 1: pass\n"))
    assert ids(apply(newer, python=venv.root)) == ["patch.syntax-error"]
    done(apply(write(tmp_path / "b.diff", WIDE), python=venv.root))
    assert venv.run("import demo.core as c; print(c.step_1())").stdout == "100\n"


@pytest.mark.parametrize(
    "path",
    [
        "../outside.py",
        "demo/../other.py",
        "other.py",
        "evil.pth",
        "demo-1.0.dist-info/METADATA",
        "demo/__pycache__/core.pyc",
        "demo/a\nb.py",
        "demo/theirs.py",
        "demo/link/x.py",
        "ABSOLUTE",
    ],
)
def test_a_path_that_leaves_the_package_is_refused(demo, tmp_path, path):
    demo.venv.install("other", "1", {"other.py": "", "demo/theirs.py": ""})
    (tmp_path / "elsewhere").mkdir()
    (demo.site / "demo/link").symlink_to(tmp_path / "elsewhere")
    change = {"path": path.replace("ABSOLUTE", f"{tmp_path}/elsewhere/x.py"), "file": "x"}
    folder = patch_folder(demo.work, "escape", [change], {"x": "X = 1\n"})
    demo.refused("patch.outside-package", lambda: demo.apply(folder))
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize("path", ["../x.py", "demo/../../x.py"])
def test_a_diff_that_leaves_the_package_is_refused_whole(demo, path):
    text = core_diff(1, 100) + diff(path, None, "X = 1\n")
    demo.refused("patch.outside-package", lambda: demo.apply_diff(text))


def test_a_package_borrowed_from_another_venv_is_not_changed(demo, tmp_path):
    borrower = Venv(tmp_path / "borrower")
    (borrower.site / "base.pth").write_text(f"{demo.site}\n")
    path = demo.diff_file(WIDE)
    demo.refused("patch.outside-target", lambda: apply(path, python=borrower.root))


def test_a_shadowed_package_is_patched_with_a_warning(demo, monkeypatch):
    write(demo.work / "first/demo/__init__.py", "")
    monkeypatch.setenv("PYTHONPATH", str(demo.work / "first"))
    assert ids(done(demo.apply_diff(WIDE)), "warning") == ["patch.shadowed"]


def test_a_module_that_is_compiled_too_is_patched_with_a_warning(empty):
    compiled = "demo/core.abi3.so"
    empty.venv.install("demo", "1.0", {**FILES, compiled: b"\0", "demo/older.so": b"\0"})
    report = done(empty.apply_diff(core_diff(1, 100) + diff("demo/old.py", "OLD = True\n", "")))
    message = only(report, "patch.shadowed").message
    assert compiled in message and "older" not in message
    changes = [*APPEND, {"path": compiled, "delete": True}]
    assert ids(done(empty.apply(patch_folder(empty.work, "pure", changes, TAIL))), "warning") == []


def test_a_missing_package_is_named(empty):
    folder = diff_folder(empty.work, "fix", WIDE)
    assert empty.refused("patch.package-missing", lambda: empty.apply(folder)).subject == "demo"


def test_an_untested_baseline_is_refused_with_the_reason(demo):
    folder = patch_folder(demo.work, "tail", APPEND, TAIL, {"baseline": [pinned(core="other")]})
    finding = demo.refused("patch.untested", lambda: demo.apply(folder))
    assert "demo/core.py" in finding.message and "--allow-untested" in finding.hint
    assert ids(done(demo.apply(folder, allow_untested=True)), "warning") == ["patch.untested"]


@pytest.mark.parametrize(
    ("version", "code"), [("0.8.0+dev", 0), ("0.8.0.dev1", 0), ("0.10.3", 0), ("0.11.0rc1", 1)]
)
def test_versions_are_judged_on_release_numbers(empty, version, code):
    empty.venv.install("demo", version, FILES)
    folder = patch_folder(empty.work, "tail", APPEND, TAIL, {"versions": ">=0.8,<0.11"})
    assert empty.apply(folder).exit_code == code


def test_hunks_without_context_need_a_pinned_file(demo):
    after = CORE.replace("def step_3", "# here\ndef step_3")
    files = {"a.diff": diff("demo/core.py", CORE, after, 0), **TAIL}
    demo.refused("patch.ambiguous", lambda: demo.apply_diff(files["a.diff"]))
    changes = [{"diff": "a.diff", "only_on": ["stock"]}, {**APPEND[0], "only_on": ["other"]}]
    baselines = {"baseline": [pinned("other", "X = 1\n"), pinned()]}
    folder = patch_folder(demo.work, "insert", changes, files, baselines)
    demo.core.write_text("\n" + CORE)
    demo.refused("patch.no-baseline", lambda: demo.apply(folder, allow_untested=True))
    demo.core.write_text(CORE)
    done(demo.apply(folder))
    assert demo.core.read_text() == after


@pytest.mark.parametrize("mode", list(py_compile.PycInvalidationMode))
def test_stale_bytecode_never_runs(demo, mode):
    ask = "import demo.core as c; print(c.step_1())"
    cache = demo.site / "demo/__pycache__"
    others = [write(cache / name, "") for name in ("core.cpython-38.pyc", "core.pypy39.opt-2.pyc")]
    unrelated = write(cache / "core_two.cpython-38.pyc", "")
    py_compile.compile(demo.core, invalidation_mode=mode)
    done(demo.apply_diff(core_diff(1, 7)))  # of the same size, and within the same second
    assert demo.venv.run(ask).stdout == "7\n"
    assert unrelated.exists() and not any(path.exists() for path in others)
    py_compile.compile(demo.core, invalidation_mode=mode)
    done(demo.revert("fix"))
    assert demo.venv.run(ask).stdout == "1\n"


def test_bytecode_does_not_stand_in_for_a_deleted_file(demo):
    py_compile.compile(demo.site / "demo/old.py", demo.site / "demo/old.pyc")
    done(demo.apply_diff(diff("demo/old.py", "OLD = True\n", None)))
    assert "ModuleNotFoundError" in demo.venv.run("import demo.old").stderr


def test_bytecode_under_a_cache_prefix_is_removed(demo, monkeypatch):
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(demo.work / "pyc"))
    monkeypatch.setattr(sys, "pycache_prefix", str(demo.work / "pyc"))
    stale = py_compile.compile(demo.core)
    done(demo.apply_diff(core_diff(1, 7)))
    assert not os.path.exists(stale)
