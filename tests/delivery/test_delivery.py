"""The wheel, a git URL and nxpatch.pyz, each away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from tests.support.cli import ROOT, clean_env
from tests.support.standin import install_standin
from tests.support.trees import install_tree
from tests.support.venvs import Venv, other_python

pytestmark = pytest.mark.slow

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def call(*words, **options):
    words = list(map(str, words))
    return subprocess.run(
        words, capture_output=True, text=True, env=clean_env(), cwd="/", **options
    )


@pytest.fixture(scope="module")
def python():
    """One that an unprivileged user can run, which a Python under /root is not."""
    for candidate in (sys.executable, "/usr/bin/python3"):
        code = "import sys, venv; sys.exit(sys.version_info < (3, 10))"
        real = os.path.realpath(candidate)
        if os.path.exists(real) and not call("env", real, "-c", code, **NOBODY).returncode:
            return real
    return pytest.skip("no Python 3.10 or newer can be run by an unprivileged user")


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        assert call("git", "-C", folder, *words).returncode == 0
    return f"git+{folder.as_uri()}"


def deliver(form, dist, public, python):
    tool = Venv(public / "tool", python)
    if form == "pyz":
        return [tool.python, shutil.copy(dist / "nxpatch.pyz", public)]
    source = git_url(public / "repo") if form == "git" else next(dist.glob("*.whl"))
    installed = call(find_uv_bin(), "pip", "install", "--link-mode=copy", "-p", tool.python, source)
    assert installed.returncode == 0, installed.stderr
    return [tool.root / "bin/nxpatch"]


@pytest.mark.parametrize("nxdi", ["stand-in", "wheel-0.8"])
@pytest.mark.parametrize("form", ["wheel", "git", "pyz"])
def test_a_bake_and_a_boot_check_by_another_user(form, nxdi, dist, public, python):
    venv = Venv(public / "serving", python)
    real = nxdi == "wheel-0.8"
    before = (install_tree(venv, nxdi) if real else install_standin(venv, torch=False)).snapshot()
    tool = deliver(form, dist, public, python)

    def exit_code(*words, **options):
        process = call(*tool, *words, "--python", venv.root, umask=0o077, **options)
        assert "Traceback" not in process.stderr, process.stderr
        return process.returncode

    lock = public / "nxpatch.lock"
    assert exit_code("check") == 0
    assert exit_code("apply", "qwen3vl-batch", *([] if real else ["--allow-untested"])) == 0
    assert exit_code("lock", lock) == 0
    assert exit_code("check", "--lock", lock, "--require", "qwen3vl-batch", **NOBODY) == 0
    assert exit_code("revert", "qwen3vl-batch") == 0
    assert exit_code("check", "--lock", lock, **NOBODY) == 1
    assert venv.snapshot() == before


def test_the_wheel_holds_the_package_the_matrix_and_the_patches_and_no_more(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    sources = [
        *(ROOT / "nxpatch").rglob("*"),
        *(ROOT / "patches").rglob("*"),
        ROOT / "compat_matrix.toml",
    ]
    assert shipped == {
        "nxpatch/" + str(path.relative_to(ROOT)).removeprefix("nxpatch/")
        for path in sources
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_the_pyz_runs_on_a_bare_python_and_keeps_its_exit_codes(version, dist, tmp_path):
    bare = Venv(tmp_path / "bare", other_python(version))
    pyz = [bare.python, dist / "nxpatch.pyz"]
    (tmp_path / "serve.yaml").write_text("model: m\ndevice: neuron\n")
    listing = ["--from", ROOT / "examples/sdk-2.28-pip-list.txt"]
    assert call(*pyz, "check", *listing).returncode == 0
    assert "--device" in call(*pyz, "lint", *listing, "--file", tmp_path / "serve.yaml").stdout
    assert call(*pyz, "check", "--from", "-", input="torch-neuronx==1.0\n").returncode == 1
    assert call(*pyz, "check", "--wrong").returncode == 2
    assert call(*pyz, "check").returncode == 3
    imports = "import sys; sys.path.insert(0, sys.argv[1]); "
    imports += "import nxpatch.api, png, requests, shtab, tomlkit, unidiff, yaml"
    assert call(bare.python, "-c", imports, dist / "nxpatch.pyz").stderr == ""
    assert bare.snapshot() == {}


def test_the_pyz_says_so_on_a_python_that_is_too_old(dist):
    process = call(other_python("3.8"), dist / "nxpatch.pyz", "check")
    assert (process.returncode, "3.10 or newer" in process.stderr) == (3, True)
