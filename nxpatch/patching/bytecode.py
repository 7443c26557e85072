"""Finds the compiled code that could run in place of a source file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path


def bytecode_of(paths: Iterable[Path]) -> list[Path]:
    """For every interpreter tag and optimisation level. Each folder is listed once."""
    prefix = os.environ.get("PYTHONPYCACHEPREFIX")
    found = []
    for folder, stems in _modules(paths).items():
        # A .pyc beside the source runs as soon as the source is deleted.
        caches = [folder, folder / "__pycache__"]
        caches += [Path(prefix, *folder.parts[1:]).absolute()] if prefix else []
        found += [file for cache in caches for file in _compiled(cache, stems, ".pyc")]
    return found


def extensions_of(paths: Iterable[Path]) -> list[Path]:
    """What Cython or mypyc built from those files, and `import` prefers to them."""
    modules = _modules(paths).items()
    return [file for folder, stems in modules for file in _compiled(folder, stems, ".so")]


def _modules(paths: Iterable[Path]) -> dict[Path, set[str]]:
    modules: dict[Path, set[str]] = {}
    for path in paths:
        if path.suffix == ".py":
            modules.setdefault(path.parent, set()).add(path.stem)
    return modules


def _compiled(folder: Path, stems: set[str], suffix: str) -> list[Path]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [folder / one for one in names if one.endswith(suffix) and one.split(".")[0] in stems]
