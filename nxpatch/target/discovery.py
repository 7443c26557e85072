"""Finds the Neuron venvs on a machine without running any of them."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from nxpatch.files.text import AnyPath
from nxpatch.report.errors import BadInput

AWS_PLACES = ("/opt/aws_neuronx_venv_*", "/opt/conda", "/opt/conda/envs/*")
_SEARCH_DEPTHS = ("", "*", ".*", "*/*", "*/.*", "*/envs/*")


def find_neuron_venvs(search: Iterable[AnyPath] = ()) -> list[Path]:
    """Those in AWS's places or, given folders, those at most two levels below them."""
    patterns = []
    for folder in map(os.path.abspath, search):
        if not os.path.isdir(folder):
            raise BadInput("input.unreadable", "--search", f"{folder} is not a folder.")
        patterns += [os.path.join(glob.escape(folder), depth) for depth in _SEARCH_DEPTHS]
    found: dict[str, Path] = {}
    for pattern in patterns or AWS_PLACES:
        for folder in sorted(glob.glob(pattern)):
            if _is_neuron_venv(folder):
                found.setdefault(os.path.realpath(folder), Path(folder))
    return sorted(found.values())


def _is_neuron_venv(folder: str) -> bool:
    # lexists: a venv whose interpreter is gone must be reported, not passed over.
    if not os.path.lexists(f"{folder}/bin/python"):
        return False
    return bool(glob.glob(f"{glob.escape(folder)}/lib*/python*/site-packages/*[Nn]euron*-info"))
