"""The bundled patches hold no line of NxDI's."""

import pytest

from tests.support.cli import ROOT

DIFFS = sorted(ROOT.glob("patches/*/*.diff"))


@pytest.mark.parametrize("path", DIFFS, ids=lambda path: path.name)
def test_a_diff_only_inserts(path):
    assert all(line.startswith(("--- a/", "+", "@@ ")) for line in path.read_text().splitlines())
