"""Sends all that the stack writes to a scratch folder."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

FOLDER = "NXPATCH_CPU_SCRATCH"
_PLACES = {
    "NEURON_COMPILED_ARTIFACTS": "artifacts",  # when unset, the plugin writes into the model folder
    "BASE_COMPILE_WORK_DIR": "compiler",
    "VLLM_CACHE_ROOT": "vllm",
    "VLLM_CONFIG_ROOT": "vllm",
    "HF_MODULES_CACHE": "modules",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "NUMBA_CACHE_DIR": "numba",
    "OUTLINES_CACHE_DIR": "outlines",
}


def use(folder: str | Path) -> None:
    """Whoever made the folder removes it."""
    os.environ[FOLDER] = str(folder)
    os.environ.update({name: os.path.join(folder, place) for name, place in _PLACES.items()})


def new_folder(name: str) -> Path:
    """An empty folder that goes away with the run."""
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=os.environ[FOLDER]))


def install(folder: str | Path) -> None:
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    use(folder)
