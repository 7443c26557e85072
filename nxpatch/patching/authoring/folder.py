"""Writes a patch folder so that, whenever it is stopped, the folder holds a whole patch or none."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from nxpatch.patching.authoring.draft import FolderDraft
from nxpatch.patching.content import READABLE, File
from nxpatch.patching.definition.manifest import FILE_NAME
from nxpatch.patching.store import disk
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding

_STAGE = ".nxpatch-new"


def write(folder: Path, draft: FolderDraft) -> None:
    is_new = not folder.exists()
    stage = folder.with_name(f".nxpatch-{folder.name}")
    try:
        if is_new:
            folder.parent.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(stage, ignore_errors=True)
            _put(stage, {**draft.files, FILE_NAME: draft.text()})
            os.replace(stage, folder)
        else:
            _replace(folder, draft)
    except OSError as error:
        message = f"Writing {folder} failed: {error.strerror or error}."
        id = "write.permission" if isinstance(error, PermissionError) else "write.failed"
        raise Stop(Finding(id, "error", str(folder), message)) from None
    finally:
        shutil.rmtree(stage, ignore_errors=True)
    with contextlib.suppress(OSError):  # the rename is done
        disk.sync_folders([folder.parent])


def _replace(folder: Path, draft: FolderDraft) -> None:
    """patch.toml names copies of the new files while those are written over the old ones."""
    stage = f"{_STAGE}-{os.urandom(4).hex()}/"
    try:
        _put(folder, {stage + name: data for name, data in draft.files.items()})
    except OSError:
        shutil.rmtree(folder / stage, ignore_errors=True)
        raise
    _put(folder, {FILE_NAME: draft.text(stage)})
    # The patch is whole from here on, and the rest only gives its files their usual names.
    with contextlib.suppress(OSError):
        _put(folder, draft.files)
        _put(folder, {FILE_NAME: draft.text()})
        for name in draft.dropped:
            if (folder / name).resolve().is_relative_to(folder.resolve()):
                disk.remove(folder / name)
        for one in [*folder.glob(f"{_STAGE}-*"), *((folder / x).parent for x in draft.dropped)]:
            _prune(one, folder)
        shutil.rmtree(folder / stage, ignore_errors=True)


def _prune(folder: Path, top: Path) -> None:
    while folder != top and folder.is_dir() and disk.remove_if_empty(folder):
        folder = folder.parent


def _put(folder: Path, files: Mapping[str, bytes]) -> None:
    folders = sorted({folder / parent for name in files for parent in Path(name).parents})
    for one in folders:
        if not one.exists():
            disk.make_folder(one)
    for name, data in files.items():
        path, draft = folder / name, folder / _STAGE
        like = path if path.exists() else folder
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else READABLE
        try:
            disk.remove(draft)
            disk.create(draft, File(data, mode), like)
            os.replace(draft, path)
        finally:
            with contextlib.suppress(OSError):
                disk.remove(draft)
    disk.sync_folders(folders)
