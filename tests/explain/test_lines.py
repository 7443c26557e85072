import pytest

from nxpatch.files.lines import undecorated, undecorated_text
from tests.support.decorations import PREFIXES


@pytest.mark.parametrize("prefix", PREFIXES.values(), ids=PREFIXES)
def test_a_prefix_goes_and_the_indentation_stays(prefix):
    assert undecorated(f"{prefix}  key: value") == "  key: value"
    assert undecorated(prefix.rstrip()) == ""


@pytest.mark.parametrize(
    "line",
    [
        "torch | 2.9.0",
        "| NxDI | 0.8.16251 |",
        "[pip3] torch==2.9.0",
        "(venv) user@host:~$ pip list",
        "    docker: 27.1",
        "# 12 cores",
        ">=2.9",
    ],
)
def test_a_line_that_only_resembles_a_prefix_is_kept(line):
    assert undecorated(line) == line


def test_a_redirection_in_a_plain_script_is_no_quote_mark():
    script = "vllm serve m \\\n--port 1 \\\n> out.log\n"
    assert undecorated_text(script) == script


def test_a_container_name_is_a_prefix_if_every_line_has_it():
    assert undecorated_text("vllm  | a:\nvllm  |   b: 1\n") == "a:\n  b: 1\n"
    assert undecorated_text("ls | wc\npwd | wc\n") == "ls | wc\npwd | wc\n"
