import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import ROOT


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, ROOT / "scripts/build_pyz.py", folder], check=True)
    return folder


@pytest.fixture
def public():
    """A folder that other users can enter, which pytest's own are not."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)
