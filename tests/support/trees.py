"""The real NxDI source trees, which are not part of this repository."""

import os
from pathlib import Path

import pytest

NXDI = "neuronx-distributed-inference"
VERSIONS = {
    "wheel-0.8": "0.8.16251+f3ca5575",
    "wheel-0.8-fork-files": "0.8.16251+f3ca5575",
    "wheel-0.9": "0.9.17334+ced6ae4e",
    "fork-0.8": "0.8.0+d7f606b3.dev",
    "github-0.7": "0.7.0+dev",
    "github-0.8": "0.8.0+dev",
    "github-0.9": "0.9.0+dev",
}
WHEELS = [name for name in VERSIONS if name.startswith("wheel")]
FROM_SOURCE = [name for name in VERSIONS if name not in WHEELS]
# A common repair of NxDI 0.8 by hand, in models/: pass on every input, and keep them in padding.
SED_EDITS = {
    "image_to_text_model_wrapper.py": r"s/\[5:24\]/[5:]/",
    "model_wrapper.py": r"/\[:22\]/s/)$/, *args[24:])/",
}


def tree(name, package="neuronx_distributed_inference"):
    """The package's folder in that tree; skips the test where there is none."""
    trees = os.environ.get("NXPATCH_TEST_TREES")
    if not trees:
        pytest.skip("NXPATCH_TEST_TREES is not set, so the real NxDI source is not at hand")
    folder = Path(trees, name, package)
    if not folder.is_dir():
        pytest.skip(f"NXPATCH_TEST_TREES has no {name}")
    return folder


def install_tree(venv, name):
    return venv.install_folder(NXDI, VERSIONS[name], tree(name))
