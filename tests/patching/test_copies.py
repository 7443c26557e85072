"""Which files a package's name means when there are several copies, and what Python imports."""

import os
import py_compile
import random
import shutil
import sys

import pytest

from nxpatch.api import check
from nxpatch.commands.list import list_patches
from nxpatch.commands.show import show
from tests.support.patching import (
    CORE,
    FILES,
    WIDE,
    core_diff,
    diff,
    diff_folder,
    done,
    everything,
    ids,
    only,
    returning,
    write,
)
from tests.support.stacks import install_stack

pytestmark = pytest.mark.slow

FIX = core_diff(1, 100)
PYTHON = f"python{sys.version_info[0]}.{sys.version_info[1]}"
PLACES = ["PYTHONPATH", "user site", ".pth", "inner environment"]
METADATA = ["demo.egg-info/PKG-INFO", "demo-3.0.dist-info/METADATA", ""]


def copy_in(folder, metadata=""):
    for path, text in FILES.items():
        write(folder / path, text)
    if metadata:
        write(folder / metadata, "Name: demo\nVersion: 3.0\n")
    return folder


def hide(demo, monkeypatch, place, metadata):
    """Puts another copy of the package where Python looks first, and returns its folder."""
    folder = demo.work / "other"
    if place == "user site":
        # A venv's own packages come before the user site, so only a .pth file can put it first.
        folder = demo.work / f"user/lib/{PYTHON}/site-packages"
        monkeypatch.setenv("PYTHONUSERBASE", str(demo.work / "user"))
        line = "import site, sys; sys.path.insert(1, site.getusersitepackages())\n"
        write(demo.site / "first.pth", line)
    elif place == ".pth":
        write(demo.site / "first.pth", f"import sys; sys.path.insert(1, {str(folder)!r})\n")
    else:
        if place == "inner environment":
            folder = demo.venv.root / f"envs/other/lib/{PYTHON}/site-packages"
        monkeypatch.setenv("PYTHONPATH", str(folder))
    return copy_in(folder, metadata)


def required(demo, name="fix", **options):
    return check(python=demo.venv.root, require=[name], **options)


def install_editable(demo, how):
    checkout = copy_in(demo.work / "checkout")
    if how == "develop":
        copy_in(checkout, METADATA[0])
        write(demo.site / "demo.egg-link", f"{checkout}\n.")
        write(demo.site / "easy-install.pth", f"{checkout}\n")
    else:
        url = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
        demo.venv.install("demo", "1.0", {"demo.pth": f"{checkout}\n"}, url)
    return checkout


@pytest.mark.parametrize("metadata", METADATA)
@pytest.mark.parametrize("place", PLACES)
def test_the_ledger_is_about_the_venvs_own_copy(demo, monkeypatch, place, metadata):
    before = demo.venv.install("more", "1.0").snapshot()
    done(demo.apply_diff(WIDE))
    other = hide(demo, monkeypatch, place, metadata)
    untouched = everything(other)

    assert str(other / "demo") in only(required(demo), "patch.required").message
    second = demo.apply_diff(core_diff(9, 900), "second")
    if metadata:
        assert ids(second, "error") == ["patch.outside-target"]
        assert demo.states() == {"fix": "applied"}
    else:
        assert "patch.shadowed" in ids(done(second), "warning")
    done(demo.apply_diff(diff("more/new.py", None, "NEW = 1\n"), "third"))
    assert demo.states()["fix"] == "applied"
    done(demo.revert(all=True))
    (demo.site / "first.pth").unlink(missing_ok=True)
    assert (demo.venv.snapshot(), everything(other)) == (before, untouched)


@pytest.mark.parametrize("metadata", METADATA[:2])
@pytest.mark.parametrize("place", PLACES)
def test_a_copy_that_the_venv_only_sees_is_not_patched(empty, monkeypatch, place, metadata):
    other = hide(empty, monkeypatch, place, metadata)
    empty.refused("patch.outside-target", lambda: empty.apply_diff(FIX))
    assert (other / "demo/core.py").read_text() == CORE


def test_an_editable_install_in_the_user_site_is_not_patched(empty, monkeypatch):
    checkout = install_editable(empty, "wheel")
    user = empty.work / f"user/lib/{PYTHON}/site-packages"
    shutil.move(empty.site, user)
    empty.site.mkdir()
    config = empty.venv.root / "pyvenv.cfg"
    config.write_text(config.read_text().replace("site-packages = false", "site-packages = true"))
    monkeypatch.setenv("PYTHONUSERBASE", str(empty.work / "user"))
    empty.refused("patch.outside-target", lambda: empty.apply_diff(FIX))
    assert (checkout / "demo/core.py").read_text() == CORE


@pytest.mark.parametrize("shadow", ["elsewhere", "checkout/build/lib"])
@pytest.mark.parametrize("how", ["develop", "wheel"])
def test_a_hidden_editable_install_is_still_reverted(empty, monkeypatch, how, shadow):
    checkout = install_editable(empty, how)
    other = copy_in(empty.work / shadow, METADATA[0])
    before = everything(empty.work)
    done(empty.apply(write(empty.work.parent / "fix.diff", WIDE)))
    assert (checkout / "demo/core.py").read_text() == returning(1, 100)
    monkeypatch.setenv("PYTHONPATH", str(other))
    assert str(other) in only(empty.status(), "patch.shadowed").message
    assert ids(done(empty.revert("fix"))) == ["patch.reverted"]
    assert everything(empty.work) == before


def test_a_checkout_that_the_ledger_names_is_reverted(empty):
    """An earlier release patched any checkout on the path, installed or not."""
    checkout = install_editable(empty, "develop")
    done(empty.apply_diff(FIX))
    (empty.site / "demo.egg-link").unlink()
    empty.venv.install("demo", "1.0", FILES)
    assert ids(done(empty.revert("fix"))) == ["patch.reverted"]
    assert (checkout / "demo/core.py").read_text() == CORE


def test_a_copy_in_the_current_folder_changes_nothing(demo, monkeypatch):
    monkeypatch.chdir(copy_in(demo.work / "here", METADATA[0]))
    assert ids(done(demo.apply_diff(FIX)), "warning") == []
    assert demo.core.read_text() == returning(1, 100)


@pytest.mark.parametrize(
    ("added", "imported"),
    [
        ("demo/core.abi3.so", "demo/core.abi3.so"),
        ("demo/core/__init__.py", "demo/core"),
        ("demo/core.cpython-27-x86_64-linux-gnu.so", ""),
        ("demo/core/data.json", ""),
        ("demo/core.pyc", ""),
    ],
)
def test_a_required_patch_must_be_what_python_imports(demo, added, imported):
    install_stack(demo.venv)
    done(demo.apply_diff(FIX))
    write(demo.site / added, "")
    report = required(demo)
    assert report.exit_code == bool(imported)
    assert (demo.venv.run("import demo.core as c; print(c.step_1())").stdout == "") == bool(
        imported
    )
    if imported:
        assert only(report, "patch.required").message.endswith(str(demo.site / imported))


def test_bytecode_that_python_never_checks_must_be_of_the_patched_file(demo):
    def compile_unchecked(text):
        source = write(demo.work / "core.py", text)
        mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
        py_compile.compile(source, cached, invalidation_mode=mode)

    cached = demo.site / f"demo/__pycache__/core.{sys.implementation.cache_tag}.pyc"
    install_stack(demo.venv)
    compile_unchecked("")
    assert ids(done(demo.apply_diff(FIX)), "warning") == []
    compile_unchecked(returning(1, 100))
    assert required(demo).exit_code == 0
    compile_unchecked(CORE)
    assert demo.venv.run("import demo.core as c; print(c.step_1())").stdout == "1\n"
    assert only(required(demo), "patch.required").message.endswith(str(cached))


@pytest.mark.parametrize(("added", "hides"), [("ns/other.py", False), ("ns/core.py", True)])
def test_a_namespace_package_is_hidden_file_by_file(empty, monkeypatch, added, hides):
    empty.venv.install("demo", "1.0", {"ns/core.py": CORE})
    done(empty.apply_diff(FIX.replace("demo/", "ns/")))
    write(empty.work / added, "")
    monkeypatch.setenv("PYTHONPATH", str(empty.work))
    assert ("patch.shadowed" in ids(empty.status())) == hides


@pytest.mark.parametrize("version", ["0.9", "1.1"])
def test_of_two_dist_info_folders_the_one_that_the_files_match_counts(demo, version):
    newer = returning(7, 70)
    done(demo.apply_diff(FIX))
    demo.venv.install("demo", version, FILES | {"demo/core.py": newer})
    assert ids(done(demo.revert("fix", force=True))) == ["patch.forgotten"]
    assert demo.core.read_text() == newer

    done(demo.apply_diff(FIX))
    shutil.rmtree(demo.site / "demo-1.0.dist-info")
    done(demo.revert("fix"))
    assert demo.core.read_text() == newer


def test_two_dist_info_folders_that_the_files_cannot_tell_apart_are_refused(demo):
    done(demo.apply_diff(FIX))
    demo.venv.install("demo", "1.1", FILES | {"demo/core.py": returning(1, 100)})
    for action in (lambda: demo.revert("fix", force=True), lambda: demo.apply("fix"), demo.status):
        message = demo.refused("package.duplicate", action).message
        assert "demo-1.0.dist-info" in message and "demo-1.1.dist-info" in message
    assert "not known" in only(required(demo), "patch.required").message


def test_a_stale_record_that_lists_more_files_does_not_win(demo):
    demo.venv.install("demo", "1.1", FILES | {"demo/more.py": ""}).install("demo", "1.0", FILES)
    demo.refused("package.duplicate", lambda: demo.apply_diff(FIX))


def test_a_patch_that_outlived_its_dist_info_is_reverted(demo):
    """An earlier release recorded the patch under the stale one of two folders."""
    true = shutil.copytree(demo.site / "demo-1.0.dist-info", demo.work / "demo-1.1.dist-info")
    write(true / "METADATA", "Name: demo\nVersion: 1.1\n")
    before = everything(demo.site / "demo")
    done(demo.apply_diff(WIDE))
    shutil.rmtree(demo.site / "demo-1.0.dist-info")
    shutil.move(true, demo.site)
    assert ids(done(demo.revert("fix"))) == ["patch.reverted"]
    assert everything(demo.site / "demo") == before


@pytest.mark.parametrize(
    "row", ["demo/old.py,sha256=a,1", "demo/old.py,sha256=é,1", '"a\rb', "a\0,,", "old", None, ""]
)
def test_a_damaged_record_is_no_reinstall(demo, row):
    record = demo.site / "demo-1.0.dist-info/RECORD"
    before = everything(demo.site / "demo")
    done(demo.apply_diff(FIX))
    if row is None:
        record.unlink()
    else:
        write(record, row and record.read_bytes() + f"{row}\r\n".encode())
    assert demo.states() == {"fix": "applied"}
    demo.apply_diff(diff("demo/old.py", "OLD = True\n", "OLD = 2\n"), "second", adopt=True)
    done(demo.revert(all=True))
    assert everything(demo.site / "demo") == before


def test_a_folder_that_was_edited_since_it_was_applied_is_told_apart(demo):
    folder = diff_folder(demo.work, "fix", FIX)
    done(demo.apply(folder))
    target = {"python": demo.venv.root}
    readers = [
        lambda: show(folder, **target),
        lambda: required(demo, str(folder)),
        lambda: required(demo, "fix"),
        demo.status,
        lambda: demo.status(patch_dirs=[demo.work]),
        lambda: list_patches(patch_dirs=[demo.work], **target),
    ]
    assert not any({"patch.outdated", "patch.required"} & {*ids(read())} for read in readers)
    write(folder / "x.diff", core_diff(1, 101))
    assert all("is older" in only(read(), "patch.outdated").message for read in readers)
    if os.geteuid() == 0:
        os.chown(folder, 12345, -1)
        assert "patch.outdated" not in ids(demo.status())
    shutil.rmtree(folder)
    assert ids(done(demo.status()), "warning") == []


RELEASES = {
    "1.0": FILES,
    "1.1": FILES | {"demo/core.py": returning(7, 70)},
    "1.2": FILES | {"demo/core.py": returning(1, 100)},  # what `wide` makes of it
    "1.3": FILES | {"demo/more.py": "MORE = 1\n"},
    "1.4": FILES,
}
PATCHES = {"wide": WIDE, "upper": core_diff(9, 900), "adds": diff("demo/added.py", None, "A = 1\n")}


class History:
    """Things that happen to a venv, and the bytes that installers have put in it so far."""

    def __init__(self, demo, monkeypatch, seed):
        self.demo, self.monkeypatch, self.choose = demo, monkeypatch, random.Random(seed).choice
        self.version, self.shipped, self.other_copies = "1.0", dict(FILES), {}

    def attempt(self, action, *words, **options):
        before = everything(self.demo.site)
        report = action(*words, force=self.choose([False, True]), **options)
        assert report.exit_code == 0 or everything(self.demo.site) == before
        return report

    def apply(self):
        id = self.choose(list(PATCHES))
        self.attempt(self.demo.apply_diff, PATCHES[id], id)

    def revert(self):
        self.attempt(self.demo.revert, self.choose(list(PATCHES)))

    def revert_all(self):
        report, site = self.attempt(self.demo.revert, all=True), self.demo.site
        if report.exit_code == 0:
            code = {
                str(one.relative_to(site)): one.read_text() for one in site.glob("demo/**/*.py")
            }
            assert (code, self.demo.store.exists()) == (self.shipped, False)
        else:
            assert ids(report) == ["package.duplicate"]
            assert len([*site.glob("demo-*.dist-info")]) > 1

    def hide(self):
        folder = hide(self.demo, self.monkeypatch, self.choose(PLACES), self.choose(METADATA))
        self.other_copies[folder] = everything(folder)

    def unhide(self):
        self.monkeypatch.delenv("PYTHONPATH", raising=False)
        (self.demo.site / "first.pth").unlink(missing_ok=True)

    def install_over(self):
        self.version = self.choose(list(RELEASES))
        self.demo.venv.install("demo", self.version, RELEASES[self.version])
        self.shipped |= RELEASES[self.version]

    def remove_stale(self):
        for info in self.demo.site.glob("demo-*.dist-info"):
            if info.name != f"demo-{self.version}.dist-info":
                shutil.rmtree(info)

    def reinstall(self):
        shutil.rmtree(self.demo.site / "demo")
        self.shipped = {}
        self.install_over()
        self.remove_stale()


@pytest.mark.parametrize("seed", range(8))
def test_after_any_history_revert_gives_the_installers_bytes_or_refuses(demo, monkeypatch, seed):
    history = History(demo, monkeypatch, seed)
    steps = [history.apply] * 4 + [history.revert, history.revert_all, history.hide, history.unhide]
    steps += [history.install_over, history.reinstall, history.remove_stale]
    chosen = [history.choose(steps) for _ in range(25)]
    for step in [*chosen, history.remove_stale, history.revert_all]:
        step()
        assert {one: everything(one) for one in history.other_copies} == history.other_copies
