"""The real NxDI decoder on a CPU. The modules here run in a test venv, never in pytest itself."""

import json
import subprocess

from tests.support.cli import ROOT, clean_env
from tests.support.trees import tree


def run(venv, module, *words):
    """Runs a module of this package beside the real NxD, and returns its last line as JSON."""
    venv.borrow("torch", "transformers")
    paths = (ROOT, tree("nxd-0.17", "neuronx_distributed").parent)
    (venv.site / "cpu-model.pth").write_text("".join(f"{path}\n" for path in paths))
    command = [venv.python, "-B", "-m", f"{__name__}.{module}", *map(str, words)]
    process = subprocess.run(command, capture_output=True, text=True, env=clean_env(), cwd="/")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])
