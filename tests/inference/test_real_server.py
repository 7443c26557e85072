"""Runs the check against `transformers serve` with a real model. It takes minutes on a CPU."""

import os
import socket
import subprocess
import time

import pytest
import requests

from tests.support.cli import nxpatch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM = os.environ.get("NXPATCH_TEST_TRANSFORMERS")
BATCHING = ["--continuous-batching", "--cb-num-blocks", "64", "--cb-max-batch-tokens", "512"]

pytestmark = pytest.mark.skipif(
    not PROGRAM,
    reason="NXPATCH_TEST_TRANSFORMERS does not name a `transformers` program that can serve",
)


def wait_until_ready(server, url):
    with requests.Session() as session:
        session.trust_env = False
        for _ in range(600):
            assert server.poll() is None
            try:
                return session.get(f"{url}/health", timeout=60).raise_for_status()
            except requests.ConnectionError:
                time.sleep(1)
    pytest.fail("the server did not start")


@pytest.mark.parametrize(
    ("flags", "options", "code", "finding"),
    [
        ([], ["--batch-size", "2"], 3, "inference.no-overlap"),
        (BATCHING, [], 0, "inference.answers-agree"),
    ],
    ids=["sequential", "batching"],
)
def test_transformers_serve(flags, options, code, finding):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [PROGRAM, "serve", MODEL, "--host", "127.0.0.1", "--port", str(port), *flags]
    with subprocess.Popen(command) as server:
        try:
            wait_until_ready(server, url)
            result = nxpatch(
                "verify",
                "--url",
                url,
                "--model",
                MODEL,
                "--no-vision",
                "--buckets",
                "8192",
                *options,
                timeout=3600,
            )
        finally:
            server.kill()
    print(result.document)
    assert result.only(finding)
    assert result.code == code
