"""scripts/matrix_rows.py"""

import json
import subprocess
import sys

import pytest

from tests.support.cli import ROOT, nxpatch
from tests.support.stacks import matrix


def entry(sdk, packages, python):
    rows = [
        {"name": name.replace("-", "_"), "version": version, "supported_python_versions": python}
        for name, versions in packages.items()
        for version in versions
    ]
    return {"neuron_version": sdk, "packages": rows}


@pytest.fixture
def rows(tmp_path):
    def run(*entries):
        (tmp_path / "manifest.json").write_text(json.dumps({"neuron_releases": entries}))
        command = [sys.executable, ROOT / "scripts/matrix_rows.py", tmp_path / "manifest.json"]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_a_disagreement_is_named(rows):
    last = matrix().releases[-1]
    assert rows(entry(last.sdk, last.packages, last.python)).returncode == 0
    process = rows(entry(last.sdk, last.packages | {"nki": ["0.7.1"]}, last.python))
    assert process.returncode == 1
    assert (
        f"SDK {last.sdk}, nki: the matrix has ['0.8.0'], the manifest ['0.7.1']" in process.stderr
    )


def test_a_new_release_becomes_a_row_that_check_takes(rows, tmp_path):
    packages = {"neuronx-cc": ["2.40.1.0"], "vllm-neuron": ["0.40.0.1.9.0"], "nki": ["1.0.0"]}
    (tmp_path / "new.toml").write_text(rows(entry("2.50.0", packages, ["3.13"])).stdout)
    listing = "neuronx-cc==2.40.1.0\nnki==1.0.0\nvllm==0.40.0\nvllm-neuron==0.40.0.1.9.0\n"
    result = nxpatch(
        "check", "--from", "-", "--strict", "--matrix", tmp_path / "new.toml", stdin=listing
    )
    assert (result.code, result.document["details"]["sdk"]) == (0, ["2.50.0"])


def test_another_file_is_refused(rows):
    process = rows({"version": 1})
    assert (process.returncode, "Traceback" in process.stderr) == (2, False)
