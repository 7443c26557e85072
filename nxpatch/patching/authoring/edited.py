"""Finds the edits that were made to an installed package, and writes them as a patch folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from nxpatch.environment.versions import numbers
from nxpatch.patching.content import (
    MAX_FILE_BYTES,
    File,
    hash_of,
    hash_on_disk,
    is_binary,
    to_bytes,
    unified_diff,
)
from nxpatch.patching.definition.manifest import FILE_NAME
from nxpatch.patching.definition.patch import ABSENT
from nxpatch.patching.installs import Install, Installs

_DIFF_NAME = "changes.diff"
_LITTER = re.compile(
    r"(^|/)(__pycache__/|\.(git|mypy_cache|ipynb_checkpoints)/|\.nxpatch-|\.DS_Store$|\.?#)"
    r"|(\.(pyc|rej|sw[a-p]|save)|~)$|[._](orig|original|bak|backup|old)(\d*|[.-][\d-]+)(\.py)?$"
)


def is_under(path: str, file_or_folder: str) -> bool:
    return f"{path}/".startswith(f"{file_or_folder.rstrip('/')}/")


def is_candidate(path: str, only: Sequence[str]) -> bool:
    """Whether a file may be part of a patch: no bytecode, backup or editor's file is."""
    chosen = not only or any(is_under(path, one) for one in only)
    return chosen and not _LITTER.search(path)


def present_files(installs: Installs, install: Install) -> dict[str, Path]:
    """The files in the package's folders, without those of other packages or too large to patch."""
    files = {
        path: file
        for top in sorted(install.top_levels)
        if (root := install.root(top))
        for path, file in _walk(top, root)
        if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES
    }
    if (record := install.record) is None:
        return files
    unlisted = [path for path in files if path not in record and is_candidate(path, ())]
    foreign = {path for path in unlisted if installs.listed_by(path)}
    return {path: file for path, file in files.items() if path not in foreign}


def edited_paths(
    install: Install, present: Mapping[str, Path], expected: Mapping[str, str], only: Sequence[str]
) -> list[str]:
    record = install.record or ()
    changed = [
        path
        for path, digest in expected.items()
        if (file := install.locate(path))
        and hash_on_disk(file) != digest
        # A file that RECORD lists is the package's own, even if its name looks like a backup's.
        and (is_candidate(path, only) or (path in record and not only))
    ]
    added = [path for path in present if path not in expected and path not in record]
    return sorted([*changed, *(path for path in added if is_candidate(path, only))])


def write_folder(
    folder: Path,
    head: dict[str, Any],
    install: Install,
    edits: Mapping[str, tuple[File | None, File | None]],
) -> None:
    """`head` is the top of patch.toml, and `edits` gives each file before and after."""
    contents: dict[str, bytes] = {}
    diffs = []
    changes: list[dict[str, Any]] = []
    for path, (before, after) in edits.items():
        if after is None:
            changes.append({"path": path, "delete": True})
        elif before and not is_binary(before) and not is_binary(after):
            diffs.append(unified_diff(path, before, after))
        else:
            contents[f"files/{path}"] = after.data
            mode = {"executable": True} if after.mode & 0o100 else {}
            changes.append({"path": path, "file": f"files/{path}", **mode})
    if diffs:
        contents[_DIFF_NAME] = to_bytes("".join(diffs))
        changes.insert(0, {"diff": _DIFF_NAME})
    release = ".".join(map(str, numbers(install.version)))
    pins = {path: hash_of(before) or ABSENT for path, (before, _) in edits.items()}
    # tomli_w would put short tables on one line, which is awkward to add to by hand.
    tables = [
        ("[[package]]", {"name": install.name, "versions": f">={release}" if release else "*"}),
        *(("[[package.change]]", change) for change in changes),
        ("[[package.baseline]]", {"name": install.version or "unversioned"}),
        ("[package.baseline.sha256]", pins),
    ]
    text = "".join(f"\n{title}\n{tomli_w.dumps(table)}" for title, table in tables)
    contents[FILE_NAME] = (tomli_w.dumps({"format": 1, **head}) + text).encode(errors="replace")
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _walk(top: str, root: Path) -> Iterator[tuple[str, Path]]:
    yield top, root
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for file in (Path(folder, name) for name in sorted(names)):
            yield f"{top}/{file.relative_to(root)}", file
