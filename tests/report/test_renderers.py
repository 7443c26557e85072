import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml

from nxpatch.report.json import render_json
from nxpatch.report.junit import render_junit
from nxpatch.report.model import Finding, Report, Table
from nxpatch.report.secrets import redact
from nxpatch.report.text import render_text
from tests.support.cli import ROOT

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/report.schema.json").read_text()))
any_text = st.text(st.characters(), max_size=40)
findings = st.builds(
    Finding,
    id=st.just("area.name"),
    level=st.sampled_from(["ok", "info", "warning", "error", "skipped"]),
    subject=any_text,
    message=any_text,
    hint=any_text,
    undecided=st.booleans(),
)
reports = st.builds(
    Report, st.just("check"), any_text, st.lists(findings, max_size=4), strict=st.booleans()
)


@given(reports)
def test_any_text_gives_valid_json_and_junit_that_is_red_unless_it_passed(report):
    SCHEMA.validate(json.loads(render_json(report)))
    (suite,) = JUnitXml.fromstring(render_junit(report).encode())
    assert len({case.name for case in suite}) == suite.tests == max(len(report.findings), 1)
    assert (suite.failures + suite.errors > 0) == (report.exit_code != 0)
    assert "\x1b" not in render_text(report)


def test_the_schema_rejects_an_unknown_level():
    document = json.loads(render_json(Report("check", findings=[Finding("a.b", "fatal", "", "")])))
    assert not SCHEMA.is_valid(document)


def test_prose_wraps_at_80_columns_and_a_command_does_not():
    command = "nxpatch apply " + "some-patch " * 12 + "last"
    finding = Finding("a.b", "error", "thing", "word " * 60, f"{'Try this ' * 20}now:\n{command}")
    table = Table(("id", "summary"), [("x", "long " * 40)])
    lines = render_text(Report("check", findings=[finding], sections=[table])).splitlines()
    assert [line.strip() for line in lines if len(line) > 80] == [command]


def test_an_error_outranks_what_is_unknown():
    unknown = Finding("a.b", "warning", "x", "", undecided=True)
    assert Report("check", findings=[unknown], strict=True).exit_code == 3
    assert Report("check", findings=[unknown, Finding("a.c", "error", "x", "")]).exit_code == 1


@pytest.mark.parametrize(
    "text",
    [
        "HF_TOKEN=s3cret vllm serve",
        "export VLLM_API_KEY='s3cret two'",
        "--api-key s3cret",
        "--hf_token=s3cret",
        "Authorization: Bearer s3cret",
        "https://me:s3cret@example.com/x",
        "https://example.com/x?a=1&X-Amz-Signature=s3cret",
        "hf_s3cret0123456789abcdef",
        "args: Namespace(api_key='s3cret', port=8000)",
        "non-default args: {'api_key': ['one', 's3cret'], 'port': 8000}",
    ],
)
def test_credentials_are_masked(text):
    assert "s3cret" not in render_json(
        Report("check", findings=[Finding("a.b", "info", "x", text)])
    )


@pytest.mark.parametrize(
    "text", ["HF_TOKEN=$TOKEN", "git+https://example.com/a.git@main", "hf_adapter.py"]
)
def test_what_is_no_credential_is_left_alone(text):
    assert redact(text) == text
