"""Diffs as people make, save and download them."""

import shutil
import subprocess

import pytest

from tests.support.patching import (
    CORE,
    FILES,
    WIDE,
    assert_record_is_true,
    core_diff,
    diff,
    done,
    everything,
    git,
    ids,
    only,
    patch_folder,
    returning,
    write,
)

FIX = core_diff(1, 100)


@pytest.fixture
def repo(tmp_path):
    """A checkout of demo, with its package under src/."""
    folder = tmp_path / "repo"
    for path, text in FILES.items():
        write(folder / "src" / path, text)
    write(folder / "README.md", "Demo\n")
    git(folder, "init")
    commit(folder, "First")
    git(folder, "tag", "start")
    return folder


def commit(repo, message):
    git(repo, "add", "--all")
    git(repo, "commit", "--message", message)


def contents(folder):
    return {
        path: (content, mode & 0o100) for path, (content, mode, _) in everything(folder).items()
    }


@pytest.fixture
def pull_request(repo):
    package = repo / "src/demo"
    write(package / "core.py", returning(1, 100))
    write(package / "naïve name.py", "NO_NEWLINE = 1")
    write(package / "empty/__init__.py", "")
    write(repo / "README.md", "Better\n")
    write(repo / "tests/demo/test_core.py", "assert True\n")
    write(repo / "docs/logo.png", b"\0\1")
    commit(repo, "Fix\n\n- a list\n--- a/not/a/file\n+++ b/nor/this\n@@ -1 +1 @@\n")
    (package / "core.py").rename(package / "moved.py")
    write(package / "moved.py", returning(9, 900, returning(1, 100)))
    (package / "old.py").chmod(0o755)
    (package / "__init__.py").write_text("FILLED = 1\n")
    (package / "sub/leaf.py").write_text("")
    commit(repo, "More")
    return repo


@pytest.mark.parametrize(
    "command",
    [
        "diff start",
        "diff --no-prefix --no-renames start",
        "diff --color=always --binary start",
        "diff -U0 start",
        "-c diff.mnemonicPrefix=true -c core.quotePath=false diff start",
        "format-patch --stdout start",
        "log --patch --reverse start..",
    ],
)
def test_a_pull_request_applies_as_it_is(demo, pull_request, command):
    before = everything(demo.site)
    text = git(pull_request, *command.split())
    report = done(demo.apply_diff(text))
    assert contents(demo.site / "demo") == contents(pull_request / "src/demo")
    skipped = only(report, "patch.skipped-files")
    assert skipped.level == "info"
    assert {"README.md", "docs/logo.png", "tests/demo/test_core.py"} < set(skipped.message.split())
    assert_record_is_true(demo.site)
    assert "patch.unchanged" in ids(done(demo.apply_diff(text)))
    done(demo.revert("fix"))
    assert everything(demo.site) == before


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"$ git diff\n```diff\n" + data + b"```\n\n",
        lambda data: data.replace(b"\n \n", b"\n\n").replace(b"\n \n", b"\n\n"),
    ],
    ids=["crlf", "cr", "bom", "both", "prompt and fence", "blank context trimmed"],
)
def test_however_it_was_saved(demo, pull_request, save):
    done(demo.apply_diff(save(git(pull_request, "diff", "start"))))
    assert contents(demo.site / "demo") == contents(pull_request / "src/demo")


@pytest.mark.parametrize("saved_with", ["\n", "\r\n"])
def test_a_file_with_crlf_keeps_it(demo, saved_with):
    demo.core.write_bytes(CORE.replace("\n", "\r\n").encode())
    done(demo.apply_diff(FIX.replace("\n", saved_with)))
    assert demo.core.read_bytes() == returning(1, 100).replace("\n", "\r\n").encode()


@pytest.mark.skipif(not shutil.which("diff"), reason="diff is not installed")
def test_diff_of_two_folders(demo, tmp_path):
    old, new = (shutil.copytree(demo.site / "demo", tmp_path / one / "demo") for one in ("x", "y"))
    write(new / "core.py", returning(1, 100))
    write(new / "added.py", "A = 1\n")
    (new / "old.py").unlink()

    def run(flags):
        return subprocess.run(["diff", flags, "x", "y"], cwd=tmp_path, capture_output=True).stdout

    demo.refused("diff.unsupported", lambda: demo.apply_diff(run("-ru")), code=2)
    done(demo.apply_diff(run("-ruN")))
    assert contents(demo.site / "demo") == contents(new) != contents(old)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("demo/core.py", "demo/core.py"),
        ("./demo/core.py.orig\t2026-01-02 03:04:05 +0000", "./demo/core.py\t2026-01-02 03:04:06"),
        ("demo/core.py    2026-01-02 03:04:05 +0000", "demo/core.py    2026-01-02 03:04:06"),
        ("/tmp/before.py", "/opt/venv/lib/python3.10/site-packages/demo/core.py"),
        ("/opt/test/lib/python3/dist-packages/demo/core.py", "/tmp/fixed.py"),
        ("demo-1.0/src/demo/core.py", "demo-1.0.new/src/demo/core.py"),
        ("a/packages/py/demo/core.py", "b/packages/py/demo/core.py"),
    ],
)
def test_the_package_is_found_from_the_paths(demo, old, new):
    done(demo.apply_diff(f"--- {old}\n+++ {new}\n" + FIX.split("\n", 2)[2]))
    assert demo.core.read_text() == returning(1, 100)


def test_paths_inside_a_package_need_its_name(demo):
    text = FIX.replace("/demo/", "/")
    finding = demo.refused("diff.nothing-installed", lambda: demo.apply_diff(text), code=2)
    assert "--package" in finding.hint
    done(demo.apply_diff(text, package="Demo"))
    assert demo.core.read_text() == returning(1, 100)


def test_a_diff_made_in_a_subfolder_is_placed_if_only_one_folder_has_its_files(empty):
    files = {**FILES, "demo/one/twin.py": "X = 1\n", "demo/two/twin.py": "X = 1\n"}
    empty.venv.install("demo", "1.0", files)
    text = "--- leaf.py.orig\n+++ leaf.py\n@@ -1 +1 @@\n-LEAF = 1\n+LEAF = 2\n"
    done(empty.apply_diff(text, package="demo"))
    assert (empty.site / "demo/sub/leaf.py").read_text() == "LEAF = 2\n"
    twin = empty.diff_file(diff("twin.py", "X = 1\n", "X = 2\n"), "twin")
    finding = empty.refused("diff.nothing-installed", lambda: empty.apply(twin, package="demo"), 2)
    assert "--package" not in finding.hint


@pytest.mark.parametrize("form", ["one diff", "two diffs", "a folder"])
def test_a_later_commit_reaches_a_file_that_an_earlier_one_added(demo, form):
    path = "demo/testing/helper.py"
    first, second = diff(path, None, "A = 1\n"), FIX + diff(path, "A = 1\n", "A = 2\n")
    changes = [{"diff": "1"}, {"diff": "2"}]
    patches = {
        "one diff": [demo.diff_file(first + second)],
        "two diffs": [demo.diff_file(first, "first"), demo.diff_file(second, "second")],
        "a folder": [patch_folder(demo.work, "both", changes, {"1": first, "2": second})],
    }[form]
    done(demo.apply(*patches))
    assert (demo.site / path).read_text() == "A = 2\n"
    assert set(ids(done(demo.apply(*patches)))) == {"patch.unchanged"}


def test_a_namespace_package_goes_to_the_distribution_that_owns_it(empty):
    for name in ("one", "two"):
        empty.venv.install(name, "1", {f"space/{name}/__init__.py": ""})
    done(empty.apply_diff(diff("space/two/new.py", None, "X = 1\n")))
    assert "space/two/new.py" in (empty.site / "two-1.dist-info/RECORD").read_text()


def test_tests_and_other_peoples_code_stay_out(demo):
    demo.venv.install("sloppy", "1", {"sloppy.py": "", "tests/__init__.py": ""})
    added = ["tests/test_a.py", "demo/tests/test_b.py", "contrib/demo/c.py", "tools/demo/d.py"]
    report = done(demo.apply_diff(FIX + "".join(diff(path, None, "X = 1\n") for path in added)))
    assert report.details["files"] == ["demo/core.py"]
    skipped = only(report, "patch.skipped-files")
    assert skipped.level == "warning" and skipped.message.split()[-4:] == added


def test_added_code_is_not_taken_for_a_test_or_a_document(demo):
    added = ["demo/contrib/a.py", "demo/prompt.md", "demo/test_utils.py"]
    text = "".join(diff(path, None, "X = 1\n") for path in added)
    text += diff("demo/README.md", "Not in\n", "the wheel\n")
    assert done(demo.apply_diff(text)).details["files"] == added


def test_renames_from_outside_the_package(demo, repo):
    write(repo / "tests/__init__.py", "")
    write(repo / "tools/helper.py", "HELP = 1\n")
    commit(repo, "Outside")
    git(repo, "mv", "tests/__init__.py", "src/demo/sub/__init__.py")
    assert ids(done(demo.apply_diff(git(repo, "diff", "HEAD"))), "warning") == [
        "diff.taken-as-empty"
    ]
    assert contents(demo.site / "demo") == contents(repo / "src/demo")
    git(repo, "mv", "tools/helper.py", "src/demo/helper.py")
    demo.refused("diff.unsupported", lambda: demo.apply_diff(git(repo, "diff", "HEAD")), code=2)


def test_a_missing_source_file_is_a_conflict_and_not_skipped(demo):
    text = FIX + diff("demo/absent.py", "X = 1\n", "X = 2\n")
    demo.refused("patch.conflict", lambda: demo.apply_diff(text))


def test_a_file_is_deleted_only_if_it_is_what_the_diff_says(demo):
    write(demo.site / "demo/old.py", "OLD = True\nMORE = 1\n")
    text = diff("demo/old.py", "OLD = True\n", None)
    demo.refused("patch.conflict", lambda: demo.apply_diff(text))


TWO_HUNKS = diff("demo/core.py", CORE, returning(1, 100, returning(9, 900)))


@pytest.mark.parametrize(
    ("text", "id"),
    [
        ("", "diff.not-a-diff"),
        ("404: Not Found", "diff.not-a-diff"),
        (f"\n<!DOCTYPE html><pre>\n{FIX}</pre>", "diff.not-a-diff"),
        (FIX.encode("utf-16"), "input.not-text"),
        (TWO_HUNKS.replace("@@ -35", "@@ 35"), "diff.damaged"),
        (TWO_HUNKS.replace("@@ -35", "@ -35"), "diff.damaged"),
        (TWO_HUNKS.replace("@@ -35,7 +35,7 @@\n", ""), "diff.damaged"),
        (TWO_HUNKS[:-20], "diff.damaged"),
        (WIDE.replace("+NEW = 1\n", "+NEW = 1\n+EXTRA = 2\n"), "diff.damaged"),
        (FIX + "--- a/demo/old.py\n", "diff.damaged"),
        (FIX + "--- a/demo/old.py\n+++ b/demo/old.py\n", "diff.damaged"),
        (FIX + "diff --git a/demo/old.py b/demo/old.py\n", "diff.damaged"),
        (FIX + diff("demo/new.py", None, "X = 1000\n")[:-3], "diff.damaged"),
        (diff("docs/a.md", "a\n", "b\n"), "diff.nothing-installed"),
        (FIX + "Binary files a/demo/x.so and b/demo/x.so differ\n", "diff.unsupported"),
        ("x" * (9 << 20), "input.too-large"),
    ],
    ids=lambda value: value if value[:5] in ("diff.", "input") else "",
)
def test_what_is_not_a_whole_diff_is_an_error_that_says_so(demo, text, id):
    demo.refused(id, lambda: demo.apply_diff(text), code=2)


def test_a_mail_cut_at_any_line_is_noticed(demo, repo):
    write(repo / "src/demo/core.py", returning(1, 100, returning(9, 900)))
    write(repo / "src/demo/new.py", "X = 1\n")
    commit(repo, "Fix")
    lines = git(repo, "format-patch", "--stdout", "--no-signature", "start").splitlines(True)
    for length in range(len(lines)):
        assert demo.apply_diff(b"".join(lines[:length])).exit_code == 2, lines[length - 1]
    done(demo.apply_diff(b"".join(lines)))


def test_a_git_diff_cut_between_hunks_is_warned_of(demo, repo):
    write(repo / "src/demo/core.py", returning(1, 100, returning(9, 900)))
    text = git(repo, "diff").partition(b"@@ -35")[0]
    assert ids(done(demo.apply_diff(text)), "warning") == ["diff.altered"]


def test_a_symbolic_link_is_never_made(demo, repo):
    (repo / "src/demo/link.py").symlink_to("../../elsewhere")
    commit(repo, "Link")
    demo.refused("diff.unsupported", lambda: demo.apply_diff(git(repo, "show")), code=2)
