"""What all commands share."""

import json
import os
import pty
import subprocess
import sys

import jsonschema
import pytest
from junitparser import JUnitXml

from nxpatch import api
from nxpatch.cli.main import COMMANDS
from tests.support.cli import ROOT, clean_env, nxpatch, run
from tests.support.standin import install_standin

LISTING = ROOT / "examples/sdk-2.28-pip-list.txt"
SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())
ARGUMENTS = {
    "show": ["qwen3vl-batch"],
    "apply": ["qwen3vl-batch", "--allow-untested"],
    "revert": ["--all"],
    "new": ["mine", "--package", "neuronx-distributed-inference"],
    "lint": ["--", "vllm", "serve", "some/model"],
    "explain": [LISTING],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_gives_schema_json_and_junit(command, venv, tmp_path):
    options = {"env": {"VIRTUAL_ENV": install_standin(venv, torch=False).root}, "cwd": tmp_path}
    words = ARGUMENTS.get(command, [])
    result = nxpatch(command, *words, **options)
    jsonschema.validate(result.document, SCHEMA)
    assert (result.document["command"], result.document["exit_code"]) == (command, result.code)
    assert result.document["target"]
    process = run(command, "--format", "junit", "--output", "report.xml", *words, **options)
    (suite,) = JUnitXml.fromfile(str(tmp_path / "report.xml"))
    assert (suite.failures + suite.errors > 0) == (process.returncode != 0)
    assert process.stdout == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_wrong_usage_is_one_json_document(command):
    result = nxpatch(command, "--no-such-option")
    jsonschema.validate(result.document, SCHEMA)
    assert (result.code, result.only("usage")["level"]) == (2, "error")


def test_an_unwritable_report_stops_a_change_before_it_starts(venv, tmp_path):
    before = install_standin(venv, torch=False).snapshot()
    words = [*ARGUMENTS["apply"], "--python", venv.root, "--output", tmp_path / "no/report"]
    assert run("apply", *words).returncode == 2
    assert venv.snapshot() == before


def test_sigterm_gives_a_report_that_names_the_target(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    command = [sys.executable, "-m", "nxpatch", "check", "--format", "json", "--from"]
    process = subprocess.Popen([*command, tmp_path / "pipe"], stdout=subprocess.PIPE)
    with open(tmp_path / "pipe", "w"):
        process.terminate()
        document = json.loads(process.communicate()[0])
    assert (process.returncode, document["target"]) == (130, str(tmp_path / "pipe"))


def on_a_terminal(**env):
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "nxpatch", "check", "--from", LISTING]
    subprocess.run(command, stdout=writer, env=clean_env(TERM="xterm", **env), check=True)
    return os.read(reader, 65536)


def test_colour_is_only_for_a_terminal_and_never_under_no_color():
    assert b"\x1b[" in on_a_terminal()
    assert b"\x1b[" not in on_a_terminal(NO_COLOR="1")
    assert "\x1b[" not in run("check", "--from", LISTING).stdout


def test_the_version_has_the_matrix_date():
    date = nxpatch("check", "--from", LISTING).document["details"]["matrix_date"]
    assert f"matrix of {date}" in run("--version").stdout


@pytest.mark.parametrize(
    ("typed", "offered"), [("nxpatch rev", "revert"), ("nxpatch check --req", "--require")]
)
def test_bash_completes_commands_and_options(typed, offered):
    script = run("--completion", "bash").stdout
    script += f"\nCOMP_WORDS=({typed}); COMP_CWORD={typed.count(' ')}\n"
    script += '$(complete -p nxpatch | grep -o "_shtab[a-z_]*"); echo "${COMPREPLY[@]}"'
    completed = subprocess.run(["bash"], input=script, capture_output=True, text=True)
    assert completed.stdout.split() == [offered]


def test_check_loads_nothing_heavy(venv):
    code = "import sys; from nxpatch.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    words = ["check", "--python", install_standin(venv, torch=False).root]
    loaded = subprocess.check_output([sys.executable, "-c", code, *words], text=True).split()
    assert "nxpatch.hook.contract" in loaded
    assert not {"torch", "requests", "rich", "yaml", "unidiff", "socket"} & set(loaded)


def test_the_api_returns_the_reports_of_the_commands(venv, capfd):
    python = install_standin(venv).root
    assert (
        json.loads(api.render_json(api.check(python=python)))
        == nxpatch("check", "--python", python).document
    )
    assert api.verify(python=python).status == "fail"
    assert api.apply("qwen3vl-batch", python=python).exit_code == 1
    assert api.apply("qwen3vl-batch", python=python, allow_untested=True).status == "pass"
    assert ("qwen3vl-batch", "applied") in {
        (p.id, p.state) for p in api.status(python=python).patches
    }
    assert api.revert(all=True, python=python).status == "pass"
    assert api.check(python="/nowhere").exit_code == 2
    assert capfd.readouterr() == ("", "")
