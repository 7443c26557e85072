import json
import re
import shlex

import pytest

from tests.docs.test_manual import blocks, shows
from tests.rehearse.models import MODELS
from tests.support.cli import ROOT, run
from tests.support.cpu_stack import real_stack


@pytest.mark.slow
def test_the_readme_shows_a_real_rehearsal(tmp_path):
    venv = real_stack(tmp_path / "venv", "wheel-0.9")
    (tmp_path / "Llama-3.1-8B-Instruct").mkdir()
    (tmp_path / "Llama-3.1-8B-Instruct/config.json").write_text(json.dumps(MODELS["llama-8b"]))
    command, expected = re.split(r"(?<!\\)\n", blocks(ROOT / "README.md", "text")[0], maxsplit=1)
    _, _, *words = shlex.split(command.replace("\\\n", ""))
    options = {"env": {"VIRTUAL_ENV": venv.root}, "cwd": tmp_path}
    output = run(*words, **options).stdout
    assert shows(expected, output), output
    assert run("apply", "--recommended", **options).returncode == 0
    assert run(*words, **options).returncode == 0
