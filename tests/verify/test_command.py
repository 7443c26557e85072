import io
import os
import pty
import sys

import pytest

from nxpatch.cli.progress import progress
from nxpatch.commands.verify.command import verify
from nxpatch.commands.verify.levels import EVIDENCE
from nxpatch.commands.verify.verification import Verification
from nxpatch.verify.process import ProcessFailed, supervised
from nxpatch.verify.session import Session
from tests.support.cli import nxpatch, run
from tests.support.device import wait_for
from tests.support.openai_server import Server


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"min_speedup": 2.0}, "--min-speedup"),
        ({"level": "compile", "vision": False}, "--vision"),
        ({"level": "serve", "tiny": True}, "--tiny"),
        ({"level": "compile", "url": "localhost"}, "--url"),
        ({"url": "localhost", "artifacts": "here"}, "--artifacts"),
        ({"level": "compile", "artifacts": ""}, "--artifacts"),
        ({"level": "compile", "buckets": [0]}, "--buckets"),
        ({"level": "device"}, "--level"),
        ({"batch_size": 0}, "--batch-size"),
        ({"timeout": float("nan")}, "--timeout"),
    ],
)
def test_an_option_that_would_do_nothing_is_wrong_usage(options, flag):
    report = verify(**options, dry_run=True)
    assert (report.exit_code, report.findings[0].subject) == (2, flag)


@pytest.mark.slow
def test_a_url_needs_no_neuron_stack_and_the_report_says_what_it_rests_on(tmp_path):
    with Server() as server:
        dry = run("verify", "--url", server.url, "--dry-run", "--logs", tmp_path / "logs")
        assert (dry.returncode, server.requests, os.listdir(tmp_path)) == (0, [], [])
        assert "evidence: none" in dry.stdout
        result = nxpatch("verify", "--url", server.url, "--logs", tmp_path / "logs")
    details = result.document["details"]
    assert (result.code, details["evidence"]) == (0, "url")
    assert result.document["target"] == f"{server.url}/v1"
    assert os.path.dirname(details["logs"]) == str(tmp_path / "logs")


def test_a_host_level_that_could_not_run_is_no_evidence(venv):
    report = verify(python=venv.root)
    assert (report.exit_code, report.details["evidence"]) == (3, "none")


def test_a_dry_run_of_the_host_level_tells_what_would_stop_it(venv):
    report = verify(python=venv.root, dry_run=True)
    assert [f.id for f in report.findings if f.level == "warning"] == ["host.no-nxdi"]
    assert verify(python=venv.root, dry_run=True, batch_size=300).exit_code == 2


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_the_evidence_line_fits(evidence):
    report = Verification("host", Session(), False, (), (), False, evidence).report(EVIDENCE)
    assert len(report.sections[0]) <= 80


def test_a_log_gets_a_heartbeat_while_one_step_goes_on():
    log = io.StringIO()
    with progress(log, heartbeat=0.05) as show:
        show("compiling with HF_TOKEN=secret")
        wait_for(lambda: log.getvalue().count("compiling") >= 3)
    assert log.getvalue().startswith("nxpatch: 0:00:0")
    assert "secret" not in log.getvalue()


def test_a_terminal_shows_each_step(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, progress(stream) as show:
        show("compiling [bold]")
        wait_for(lambda: b"compiling [bold]" in os.read(screen, 1 << 16))
    os.close(screen)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("Traceback (most recent call last):\n  File 'a'\nOddity\nTraceback (most", "Oddity"),
        ("usage: tool\ntool: error: no such thing\ngoodbye", "tool: error: no such thing"),
        ("starting\nlast words\n\n", "last words"),
    ],
)
def test_a_log_that_matches_no_signature_still_gives_a_cause(tmp_path, log, cause):
    session = Session(logs=tmp_path)
    with supervised([sys.executable, "-c", f"exit({log!r})"], session, "step") as process:
        process.wait()
    failure = process.failure("step.failed", "step", "The step")
    assert isinstance(failure, ProcessFailed)
    findings = Verification("host", session, False, (), (), False).explained(failure)
    assert sum(finding.message.count(cause) for finding in findings) == 1
