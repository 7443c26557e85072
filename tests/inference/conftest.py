import pytest

from nxpatch.verify.inference import throughput
from nxpatch.verify.inference.address import KEY_VARIABLES
from nxpatch.verify.inference.check import verify_server
from nxpatch.verify.inference.sender import Sender
from nxpatch.verify.session import Session

_ASK = Sender.ask


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    for name in KEY_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def brief_timing(monkeypatch):
    """Less to time, to keep the tests quick. The command-line tests run all of it."""
    monkeypatch.setattr(throughput, "REQUESTS_PER_STREAM", 1)
    monkeypatch.setattr(throughput, "timing_levels", lambda batch_size: [1, batch_size])


@pytest.fixture
def check(monkeypatch, brief_timing):
    """Starts a Server, runs the check on it, and returns the report."""

    def run(server, *, path="", timeout=120, paced_alone=False, **options):
        def ask(sender, request):
            # The server pauses so that streams can interleave, which one alone has no need to.
            with monkeypatch.context() as patch:
                patch.setattr(server.engine, "step_seconds", 0)
                return _ASK(sender, request)

        monkeypatch.setattr(Sender, "ask", _ASK if paced_alone else ask)
        options = {"model": None, "batch_size": 4, "min_speedup": None} | options
        with server:
            return verify_server(server.url + path, Session(timeout=timeout), **options)

    return run
