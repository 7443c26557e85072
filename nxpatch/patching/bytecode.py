"""Finds the bytecode that could run in place of a source file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path


def bytecode_of(paths: Iterable[Path]) -> list[Path]:
    """For every interpreter tag and optimisation level. Each folder is listed once."""
    modules: dict[Path, set[str]] = {}
    for path in paths:
        if path.suffix == ".py":
            modules.setdefault(path.parent, set()).add(path.stem)
    prefix = os.environ.get("PYTHONPYCACHEPREFIX")
    found = []
    for folder, stems in modules.items():
        # A .pyc beside the source runs as soon as the source is deleted.
        caches = [folder, folder / "__pycache__"]
        caches += [Path(prefix, *folder.parts[1:]).absolute()] if prefix else []
        for cache in filter(os.path.isdir, caches):
            names = sorted(name for name in os.listdir(cache) if name.endswith(".pyc"))
            found += [cache / name for name in names if name.partition(".")[0] in stems]
    return found
