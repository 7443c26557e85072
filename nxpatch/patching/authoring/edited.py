"""Says which of a package's files may go into a patch."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nxpatch.patching.audit.walk import is_backup
from nxpatch.patching.content import File, to_text


class EditedFile(NamedTuple):
    """One file before and after a user's edit. None stands for no file."""

    before: File | None
    after: File | None


def is_under(path: str, file_or_folder: str) -> bool:
    return f"{path}/".startswith(f"{file_or_folder.rstrip('/')}/")


def is_chosen(path: str, only: Sequence[str]) -> bool:
    return not only or any(is_under(path, one) for one in only)


def is_imported(backup: str, edited: Mapping[str, File | None]) -> bool:
    """Whether an edited file names that module, as a wrapper does that moved `x` to `x_orig`."""
    module = re.fullmatch(r"(?:.*/)?(\w+)\.py", backup)
    return module is not None and any(
        re.search(rf"\b{module[1]}\b", to_text(file.data))
        for path, file in edited.items()
        if file and not is_backup(path.rpartition("/")[2])
    )
