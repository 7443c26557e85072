"""Runs the manual's examples, page by page.

In a `console` block, "$ " starts a command and "..." stands for any text. The blocks show the real
NxDI, so on the stand-in only each command's verdict is compared.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, page_id
from tests.support.cli import ROOT, clean_env
from tests.support.stacks import NXDI, SDK_2_28
from tests.support.standin import install_standin
from tests.support.trees import install_tree

pytestmark = pytest.mark.slow

VERDICT = re.compile(r'^\w+: (pass|fail|unknown)\b|"status": "(\w+)"', re.MULTILINE)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return [pytest.param(page, id=page_id(page)) for page in PAGES if blocks(page, language)]


def shows(expected, output):
    pattern = ".*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n|\.\.\.", expected)))
    return re.fullmatch(pattern, output, re.DOTALL) is not None


def serving_venv(venv, nxdi):
    """SDK 2.28's metadata around an NxDI that can be run."""
    for name, version in SDK_2_28.items():
        if name != NXDI:
            venv.install(name, version, {} if name in ("torch", "transformers") else None)
    if nxdi == "stand-in":
        return install_standin(venv)
    # Links, where borrowing would show torch as installed twice.
    for entry in Path(pytest.importorskip("transformers").__file__).parents[1].iterdir():
        if not entry.name.startswith(("torch-", "transformers-")) and entry.suffix != ".pth":
            (venv.site / entry.name).symlink_to(entry)
    return install_tree(venv, nxdi)


def test_an_example_that_differs_is_noticed():
    assert shows("a\n...\nc ...\n", "a\nb\nb\nc d\n")
    assert not shows("a\n...\nc\n", "a\nb\nd\n")


@pytest.mark.parametrize("nxdi", ["stand-in", "wheel-0.8"])
@pytest.mark.parametrize("page", pages_with("console"))
def test_console_examples(page, nxdi, venv, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    env = clean_env(VIRTUAL_ENV=serving_venv(venv, nxdi).root)
    untested = '[ "$1" != apply ] || set -- "$@" --allow-untested;' if nxdi == "stand-in" else ""
    define = f'nxpatch() {{ {untested} {shlex.quote(sys.executable)} -m nxpatch "$@"; }}\n'
    for step in re.split(r"(?m)^\$ ", "".join(blocks(page, "console")))[1:]:
        command, expected = re.split(r"(?<!\\)\n", step, maxsplit=1)
        process = subprocess.run(
            ["bash", "-c", define + command], capture_output=True, text=True, env=env, cwd=tmp_path
        )
        assert VERDICT.findall(process.stdout) == VERDICT.findall(expected), process
        assert VERDICT.search(expected) or process.returncode == 0, process
        if nxdi != "stand-in":
            assert shows(expected, process.stdout), f"$ {command}\n{process.stdout}"


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples(page, venv):
    env = clean_env(VIRTUAL_ENV=serving_venv(venv, "stand-in").root)
    for code in blocks(page, "python"):
        assert "qwen3vl-batch" in subprocess.check_output(
            [sys.executable, "-c", code], env=env, text=True
        )
