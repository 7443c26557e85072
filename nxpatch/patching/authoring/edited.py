"""Says which of a package's files may go into a patch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nxpatch.patching.audit.walk import is_backup, is_cache
from nxpatch.patching.content import File


class EditedFile(NamedTuple):
    """One file before and after a user's edit. None stands for no file."""

    before: File | None
    after: File | None


def is_under(path: str, file_or_folder: str) -> bool:
    return f"{path}/".startswith(f"{file_or_folder.rstrip('/')}/")


def is_chosen(path: str, only: Sequence[str]) -> bool:
    return not only or any(is_under(path, one) for one in only)


def is_candidate(path: str, only: Sequence[str]) -> bool:
    """Whether an added file may be part of a patch: no bytecode, backup or editor's file is."""
    return is_chosen(path, only) and not is_cache(path) and not is_backup(path)
