"""A file's content, in memory and on disk."""

from __future__ import annotations

import hashlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding

MAX_FILE_BYTES = 32 << 20
READABLE = 0o644


class File(NamedTuple):
    data: bytes
    mode: int = READABLE
    link: str = ""  # where it points, if it is a symbolic link


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_of(file: File | None) -> str | None:
    return sha256(file.data) if file else None


def same(one: File | None, other: File | None) -> bool:
    """In bytes and mode, whether or not one is reached by a link."""
    return (one and one[:2]) == (other and other[:2])


def to_text(data: bytes) -> str:
    """Text that turns back into the same bytes, whatever their encoding."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def hash_on_disk(path: Path) -> str | None:
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 16):
                digest.update(block)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return digest.hexdigest()


def read_file(path: Path) -> File | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        raise _unsupported(path, "lies under a file, not a folder") from None
    if not stat.S_ISREG(status.st_mode):
        raise _unsupported(path, "is not a regular file")
    if status.st_size > MAX_FILE_BYTES:
        raise _unsupported(path, f"is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    link = os.readlink(path) if path.is_symlink() else ""
    return File(path.read_bytes(), stat.S_IMODE(status.st_mode), link)


def _unsupported(path: Path, reason: str) -> Stop:
    return Stop(Finding("patch.unsupported-file", "error", str(path), f"{path} {reason}."))
