"""Packages that pip and uv really installed: patched, imported, reinstalled and uninstalled."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.cli import clean_env
from tests.support.patching import (
    CORE,
    FILES,
    WIDE,
    assert_record_is_true,
    build_wheel,
    core_diff,
    done,
    everything,
    ids,
    returning,
    write,
)
from tests.support.venvs import Venv

pytestmark = pytest.mark.slow

ASK = "import demo.core, demo.extra.new; print(demo.core.step_1(), demo.extra.new.NEW)"
BACKEND = """
import shutil
def build_editable(wheel_directory, *args, **kwargs):
    return shutil.copy({wheel!r}, wheel_directory).rpartition("/")[2]
"""
FINDER = """
import sys
from importlib.machinery import PathFinder
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{source!r}]) if name == "demo" else None
sys.meta_path.append(Finder)
"""


class Installer:
    def __init__(self, kind, cache):
        self.link_mode = kind.removeprefix("uv-") if kind != "pip" else ""
        self.cache = cache
        if self.link_mode and not importlib.util.find_spec("uv"):
            pytest.skip("uv is not installed")

    def _run(self, venv, *words):
        if self.link_mode:
            command = [sys.executable, "-m", "uv", "pip", *words, "--python", venv.python]
        else:
            command = [venv.python, self._pip() / "pip", *words, "--disable-pip-version-check"]
        env = clean_env(UV_CACHE_DIR=self.cache, UV_LINK_MODE=self.link_mode, UV_OFFLINE=1)
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        run = subprocess.run(command, env=env, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr

    def _pip(self):
        """The pip that came with Python, unpacked so that it is compiled only once."""
        folder = self.cache.parents[1] / "unpacked-pip"  # shared by the tests of one run
        wheels = [*Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl")]
        wheels += Path("/usr/share/python-wheels").glob("pip-*.whl")
        if not wheels:
            pytest.skip("this Python has no pip wheel")
        if not folder.exists():
            shutil.unpack_archive(wheels[0], folder, "zip")
        return folder

    def install(self, venv, *what):
        self._run(venv, "install", "--no-index", "--force-reinstall", *what)

    def uninstall(self, venv):
        self._run(venv, "uninstall", "demo", *([] if self.link_mode else ["--yes"]))


@pytest.mark.parametrize("kind", ["pip", "uv-hardlink", "uv-symlink"])
def test_the_life_of_a_patched_wheel(empty, tmp_path, kind):
    installer, venv = Installer(kind, tmp_path / "uv-cache"), empty.venv
    wheel = build_wheel(tmp_path / "dist")
    installer.install(venv, wheel)
    sibling = Venv(tmp_path / "sibling")
    if kind != "pip":
        installer.install(sibling, wheel)
        assert os.path.samefile(sibling.site / "demo/core.py", empty.core)
    shared = everything(installer.cache), everything(sibling.site)
    before = everything(venv.site, bytecode=False)

    done(empty.apply_diff(WIDE))
    assert venv.run(ASK).stdout == "100 1\n"
    assert_record_is_true(venv.site)
    assert (everything(installer.cache), everything(sibling.site)) == shared
    done(empty.revert("fix"))
    assert everything(venv.site, bytecode=False) == before

    done(empty.apply_diff(WIDE))
    installer.install(venv, wheel)
    assert empty.states() == {"fix": "lost"} and empty.core.read_text() == CORE
    done(empty.apply("fix"))
    newer = FILES | {"demo/core.py": returning(7, 70)}
    installer.install(venv, build_wheel(tmp_path / "dist", newer, "2.0"))
    assert empty.states() == {"fix": "lost"}
    done(empty.apply("fix"))
    assert venv.run(ASK + "; print(demo.core.step_7())").stdout == "100 1\n70\n"

    installer.uninstall(venv)
    assert not list(venv.site.glob("demo*"))
    done(empty.revert(all=True))
    assert not empty.store.exists()


def test_revert_restores_a_linked_file_after_the_cache_is_gone(empty, tmp_path):
    Installer("uv-symlink", tmp_path / "uv-cache").install(empty.venv, build_wheel(tmp_path / "d"))
    cached = empty.core.resolve()
    done(empty.apply_diff(core_diff(1, 100)))
    cached.unlink()
    done(empty.revert("fix"))
    assert not empty.core.is_symlink() and empty.core.read_text() == CORE


@pytest.mark.parametrize(("kind", "by"), [("pip", "path"), ("uv-hardlink", "finder")])
def test_the_life_of_an_editable_install(empty, tmp_path, kind, by):
    checkout, venv = tmp_path / "check out", empty.venv
    source = str(checkout / "src")
    for path, text in FILES.items():
        write(checkout / "src" / path, text)
    hooks = {"demo.pth": "import _finder\n", "_finder.py": FINDER.format(source=source)}
    wheel = build_wheel(tmp_path / "dist", hooks if by == "finder" else {"demo.pth": source})
    write(checkout / "backend.py", BACKEND.format(wheel=str(wheel)))
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write(checkout / "pyproject.toml", system)
    installer = Installer(kind, tmp_path / "uv-cache")
    installer.install(venv, "--no-build-isolation", "-e", checkout)
    before = everything(source)

    done(empty.apply_diff(WIDE.replace("/demo/", "/src/demo/")))
    assert venv.run(ASK).stdout == "100 1\n"
    installer.install(venv, "--no-build-isolation", "-e", checkout)
    assert empty.states() == {"fix": "applied"}
    write(checkout / "src/demo/core.py", CORE)  # as `git checkout` does
    assert empty.states() == {"fix": "lost"}
    done(empty.apply("fix"))
    done(empty.revert("fix"))
    assert everything(source, bytecode=False) == before

    done(empty.apply_diff(WIDE))
    installer.uninstall(venv)
    assert empty.states() == {"fix": "lost"}
    shutil.rmtree(checkout)
    assert ids(done(empty.revert("fix"))) == ["patch.forgotten"]


def test_an_install_without_record(empty):
    for path, text in FILES.items():
        write(empty.site / path, text)
    write(empty.site / "demo-1.0-py3.egg-info/PKG-INFO", "Name: demo\nVersion: 1.0\n")
    before = everything(empty.site)
    done(empty.apply_diff(WIDE))
    assert empty.venv.run(ASK).stdout == "100 1\n"
    done(empty.revert("fix"))
    assert everything(empty.site, bytecode=False) == before
