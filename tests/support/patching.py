"""A small package to patch, and ways to make patches and wheels for it."""

import base64
import csv
import difflib
import hashlib
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import tomli_w

from tests.support.cli import clean_env

CORE = "".join(f"def step_{number}():\n    return {number}\n\n\n" for number in range(12))
FILES = {
    "demo/__init__.py": "",
    "demo/core.py": CORE,
    "demo/old.py": "OLD = True\n",
    "demo/sub/leaf.py": "LEAF = 1\n",
}


def sha256(content):
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def returning(number, value, text=CORE):
    return text.replace(f"return {number}\n", f"return {value}\n")


def diff(path, before, after, context=3):
    """None stands for no file."""
    names = [
        "/dev/null" if text is None else f"{side}/{path}"
        for side, text in (("a", before), ("b", after))
    ]
    sides = [(text or "").splitlines(keepends=True) for text in (before, after)]
    return "".join(difflib.unified_diff(*sides, *names, n=context))


def core_diff(number, value):
    return diff("demo/core.py", CORE, returning(number, value), context=1)


WIDE = (
    core_diff(1, 100)
    + diff("demo/extra/new.py", None, "NEW = 1\n")
    + diff("demo/sub/leaf.py", "LEAF = 1\n", None)
)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def patch_folder(parent, id, changes, files=(), package=(), **head):
    """A folder for the package `demo`, unless `package` says otherwise."""
    table = {"name": "demo", "change": changes, **dict(package)}
    manifest = {"format": 1, "id": id, "summary": "A test", "origin": "tests", "package": [table]}
    write(parent / id / "patch.toml", tomli_w.dumps(manifest | head))
    for name, content in dict(files).items():
        write(parent / id / name, content)
    return parent / id


def diff_folder(parent, id, text, **options):
    return patch_folder(parent, id, [{"diff": "x.diff"}], {"x.diff": text}, **options)


def ids(report, level=None):
    return [finding.id for finding in report.findings if level in (None, finding.level)]


def only(report, id):
    (finding,) = (finding for finding in report.findings if finding.id == id)
    return finding


def states(report):
    return {patch.id: patch.state for patch in report.patches if patch.state != "not-applied"}


def done(report):
    assert report.exit_code == 0, report.findings
    return report


def everything(root, bytecode=True):
    """Every file, folder and link under `root`, with content, mode and owner."""
    found = {}
    for path in Path(root).rglob("*"):
        if bytecode or "__pycache__" not in path.parts:
            status = path.lstat()
            content = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()
            found[str(path.relative_to(root))] = (content, status.st_mode, status.st_uid)
    return found


def record_hash(data):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def assert_record_is_true(site, package="demo"):
    (record,) = site.glob(f"{package}-*.dist-info/RECORD")
    rows = {row[0]: row[1:] for row in csv.reader(record.read_text().splitlines())}
    listed = {path: row for path, row in rows.items() if path.startswith(f"{package}/") and row[0]}
    assert listed == {
        str(path.relative_to(site)): [record_hash(path.read_bytes()), str(path.stat().st_size)]
        for path in (site / package).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


def build_wheel(folder, files=FILES, version="1.0"):
    info = f"demo-{version}.dist-info"
    contents = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    rows = [f"{path},{record_hash(text.encode())},{len(text)}\n" for path, text in contents.items()]
    contents[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
    folder.mkdir(exist_ok=True)
    wheel = folder / f"demo-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in contents.items():
            archive.writestr(path, text)
    return wheel


def git(folder, *words, check=True):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    env = clean_env(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_SYSTEM=os.devnull)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, *map(str, words)]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, check=check).stdout
