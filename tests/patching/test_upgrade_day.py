"""Follows the how-to on a team's patches to the letter, on the real NxDI and plugin."""

import re
import shlex
import subprocess
import sys

import pytest

from nxpatch import api
from tests.docs.test_manual import blocks, shows
from tests.support.cli import ROOT, clean_env
from tests.support.patching import done, everything, write
from tests.support.stacks import SDK_2_28, SDK_2_29, install_stack
from tests.support.trees import NXDI, install_tree, tree
from tests.support.venvs import Venv

PAGE = ROOT / "docs/how-to/upgrade-with-patches.md"
WRAPPER = "neuronx_distributed_inference/models/image_to_text_model_wrapper.py"
EDITED = {
    WRAPPER: "[5:]",
    "neuronx_distributed_inference/models/model_wrapper.py": "*args[24:]",
    "neuronx_distributed_inference/utils/constants.py": '"gemma3"',
    "vllm_neuron/worker/neuronx_distributed_model_loader.py": '"DEBUG"',
}
EDITOR = r"sed -i /^<<<<<<</,/^=======/d;/^>>>>>>>/d;s/5:25/5:/"


def fresh(root, sdk, nxdi):
    venv, plugin = Venv(root), sdk["vllm-neuron"]
    install_stack(venv, sdk, without=[NXDI, "vllm-neuron"])
    venv.install_folder("vllm-neuron", plugin, tree(f"vllm-neuron-{plugin}", "vllm_neuron"))
    return install_tree(venv, nxdi)


@pytest.mark.slow
def test_a_teams_scripts_become_a_set_that_serves_both_releases(tmp_path):
    venvs = {
        one: fresh(tmp_path / one, SDK_2_28, "wheel-0.8") for one in ("BAKED", "SCRATCH", "OLD")
    }
    venvs["NEW"] = fresh(tmp_path / "NEW", SDK_2_29, "wheel-0.9")
    baked, scratch, old, new = venvs.values()
    stock, team = [everything(one.site) for one in (old, new)], tmp_path / "team"
    for text in blocks(PAGE, "sh") + blocks(PAGE, "toml"):
        write(team / text.split()[1], text)
    for script in team.glob("*.sh"):
        subprocess.run(["sh", "-e", script], env=clean_env(VIRTUAL_ENV=baked.root), check=True)
    assert {one["path"] for one in api.audit(python=baked.root).details["files"]} == set(EDITED)

    env = clean_env(EDITOR=EDITOR, **{name: one.root for name, one in venvs.items()})
    define = f'nxpatch() {{ {shlex.quote(sys.executable)} -m nxpatch "$@"; }}\n'
    for step in re.split(r"(?m)^\$ ", "".join(blocks(PAGE, "text")))[1:]:
        command, expected = step.split("\n", 1)
        run = subprocess.run(
            ["bash", "-c", define + command], capture_output=True, text=True, env=env, cwd=team
        )
        assert shows(expected, run.stdout), f"$ {command}\n{run.stdout}{run.stderr}"
        assert run.returncode == (": fail" in expected), command

    for path, edit in EDITED.items():
        assert (scratch.site / path).read_bytes() == (baked.site / path).read_bytes()
        assert all(edit in (one.site / path).read_text() for one in (old, new))
    assert (old.site / WRAPPER).read_bytes() == (baked.site / WRAPPER).read_bytes()
    for venv, own, before in zip(
        (old, new), (["inputs", "register"], ["inputs"]), stock, strict=True
    ):
        applied = [one.id for one in done(api.audit(python=venv.root)).patches]
        assert "qwen3vl-batch" in applied and applied[-len(own) :] == own
        done(api.revert(all=True, python=venv.root))
        assert everything(venv.site) == before
        done(api.sync(team, python=venv.root))  # from stock, with the rebased folder
