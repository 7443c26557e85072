"""File operations that are on the disk when they return, whatever the umask."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from nxpatch.patching.content import File


def create(path: Path, file: File, like: Path) -> None:
    """Make a new file that has the owner of `like`."""
    if file.link:
        os.symlink(file.link, path)
        _take_owner(path, like)
        return
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
        stream.write(file.data)
        stream.flush()
        _take_owner(path, like)
        os.fchmod(stream.fileno(), file.mode)
        os.fsync(stream.fileno())


def make_folder(path: Path) -> None:
    path.mkdir(exist_ok=True)
    _take_owner(path, path.parent)
    path.chmod(stat.S_IMODE(path.parent.stat().st_mode) & 0o2775 | 0o755)


def sync_folders(folders: Iterable[Path]) -> None:
    for folder in sorted(filter(os.path.isdir, set(folders))):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Some network and FUSE file systems cannot sync a folder.
            if error.errno != errno.EINVAL:
                raise
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    if os.path.lexists(path):
        path.unlink()


def remove_if_empty(folder: Path) -> bool:
    """Whether the folder is gone."""
    if folder.is_symlink():
        return False
    with contextlib.suppress(FileNotFoundError):
        with os.scandir(folder) as entries:
            if any(entries):
                return False
        folder.rmdir()
    return True


def _take_owner(path: Path, like: Path) -> None:
    wanted, have = os.lstat(like), os.lstat(path)
    if os.geteuid() == 0 and (wanted.st_uid, wanted.st_gid) != (have.st_uid, have.st_gid):
        os.lchown(path, wanted.st_uid, wanted.st_gid)
    elif wanted.st_gid != have.st_gid and wanted.st_gid in os.getgroups():
        os.lchown(path, -1, wanted.st_gid)
