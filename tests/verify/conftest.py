import time
from types import SimpleNamespace

import pytest

from nxpatch.verify import session
from tests.support.device import install_fakes, write_model
from tests.support.venvs import Venv


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """Shared, so a test that changes its target makes its own."""
    return install_fakes(Venv(tmp_path_factory.mktemp("stack") / "venv"))


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "my model")


@pytest.fixture
def artifacts(tmp_path):
    return tmp_path / "compiled/b4"


@pytest.fixture
def pids(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_PIDS", str(tmp_path / "pids"))
    return tmp_path / "pids"


@pytest.fixture
def early_timeout(pids, monkeypatch):
    """Makes --timeout run out as soon as the stand-in has started its processes."""

    def monotonic():
        return time.monotonic() + 1e6 * (pids.exists() and pids.read_text().endswith("\n"))

    monkeypatch.setattr(session, "time", SimpleNamespace(**vars(time) | {"monotonic": monotonic}))


@pytest.fixture
def compiling(stack, model, artifacts):
    target = ["--python", stack.root, "--instance", "inf2.8xlarge"]
    return ["--level", "compile", *target, "--model", model, "--artifacts", artifacts]
