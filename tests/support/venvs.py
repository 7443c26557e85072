"""Real venvs, with distributions laid out as an installer leaves them."""

import base64
import hashlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.cli import clean_env


class Venv:
    def __init__(self, root, python=sys.executable):
        if python == sys.executable:
            venv.create(root, symlinks=True)
        else:
            subprocess.run([python, "-m", "venv", "--without-pip", root], check=True)
        self.root = Path(root)
        self.python = self.root / "bin/python"
        (self.site,) = self.root.glob("lib/python*/site-packages")

    def install(self, name, version, files=None, direct_url=None):
        """`files` maps paths to text or bytes. The default is one empty package."""
        stem = name.replace("-", "_")
        module = {"neuronx_cc": "neuronxcc"}.get(stem, stem)
        info = f"{stem}-{version}.dist-info"
        contents = dict({f"{module}/__init__.py": ""} if files is None else files)
        contents[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        contents[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        contents[f"{info}/INSTALLER"] = "pip\n"
        if direct_url:
            contents[f"{info}/direct_url.json"] = json.dumps(direct_url)
        record = []
        for relative, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            path = self.site / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record.append(f"{relative},sha256={digest},{len(data)}\r\n")
        (self.site / info / "RECORD").write_text("".join(record) + f"{info}/RECORD,,\r\n")
        return self

    def install_folder(self, name, version, package, direct_url=None):
        files = {
            str(path.relative_to(package.parent)): path.read_bytes()
            for path in sorted(package.rglob("*"))
            if path.is_file() and "__pycache__" not in path.parts
        }
        return self.install(name, version, files, direct_url)

    def borrow(self, *modules):
        """Let the venv import heavy packages, such as torch, from the one that runs the tests."""
        for module in modules:
            spec = importlib.util.find_spec(module)
            if spec is None:
                pytest.skip(f"{module} is not installed")
            (self.site / f"borrowed-{module}.pth").write_text(f"{Path(spec.origin).parents[1]}\n")
        return self

    def run(self, code):
        return subprocess.run(
            [self.python, "-c", code], capture_output=True, text=True, env=clean_env(), cwd="/"
        )

    def snapshot(self):
        """Every byte and mode under site-packages, bytecode aside."""
        return {
            str(path.relative_to(self.site)): (path.read_bytes(), path.stat().st_mode)
            for path in self.site.rglob("*")
            if path.is_file() and "__pycache__" not in path.parts
        }


def other_python(version):
    """An interpreter such as "3.8", from PATH or pyenv; skips the test where there is none."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    installed = pyenv.glob(f"versions/{version}.*/bin/python")
    for python in filter(None, [*installed, shutil.which(f"python{version}")]):
        if subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"Python {version} is not installed")
