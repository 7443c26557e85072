"""Both levels on a real device. CONTRIBUTING.md says how to run these."""

import os
import sys

import pytest

from nxpatch.environment.artifacts import read_artifacts
from tests.support.cli import nxpatch

pytestmark = pytest.mark.neuron

MODELS = os.environ.get("NXPATCH_TEST_MODELS", "Qwen/Qwen3-0.6B Qwen/Qwen3-VL-8B-Instruct").split()
HOURS = 4


def verify(level, model, *words):
    python = os.environ.get("NXPATCH_TEST_NEURON_PYTHON", sys.executable)
    options = ["--level", level, "--model", model, "--python", python, "--timeout", HOURS * 3600]
    result = nxpatch("verify", *options, *words, timeout=None)
    assert result.code == 0, result.document["findings"]
    assert result.document["details"]["evidence"] == level
    return result


@pytest.mark.parametrize("model", MODELS)
def test_a_tiny_model_compiles(model, artifacts):
    verify("compile", model, "--tiny", "--artifacts", artifacts)
    assert read_artifacts(artifacts).finished


@pytest.mark.parametrize("model", MODELS)
def test_the_model_compiles_and_answers_correctly_at_batch_4(model, artifacts):
    verify("compile", model, "--artifacts", artifacts)
    result = verify("serve", model, "--artifacts", artifacts)
    assert result.only("serve.loaded")["level"] == "ok"
    assert result.document["details"]["inference"]["batch_size"] == 4
