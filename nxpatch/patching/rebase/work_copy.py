"""Writes what a rebase leaves on disk, whole or not at all: the variant, or a work copy."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from nxpatch.files.text import read_bytes
from nxpatch.files.toml import read_toml
from nxpatch.patching.authoring.edited import is_candidate
from nxpatch.patching.content import MAX_FILE_BYTES, File
from nxpatch.patching.definition.manifest import FILE_NAME
from nxpatch.patching.store.disk import create, make_folder, sync_folders
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding

_STATE = "rebase.toml"


def create_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    with _staging(folder) as stage:
        _fill(stage / "new", files)
        os.replace(stage / "new", folder)


def add_variant(folder: Path, name: str, files: Mapping[str, bytes], manifest: bytes) -> None:
    """Nothing names the variant's files until patch.toml is replaced, so that rename decides."""
    old = Path(os.path.realpath(folder / FILE_NAME))
    with _staging(folder) as stage:
        draft, is_new = stage / "manifest", bool(files) and not (folder / name).exists()
        create(draft, File(manifest, stat.S_IMODE(old.stat().st_mode)), old)
        try:
            if is_new:
                _fill(stage / "new", files)
                os.replace(stage / "new", folder / name)
                sync_folders([folder])
            os.replace(draft, old)
        finally:
            if is_new and draft.exists():
                shutil.rmtree(folder / name, ignore_errors=True)


def files_in(folder: Path) -> dict[str, bytes]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): read_bytes(path, MAX_FILE_BYTES) for path in paths}


class WorkCopy:
    """The folder beside a patch in which the user settles the conflicts of a rebase."""

    def __init__(self, patch_folder: Path) -> None:
        self.path = patch_folder.with_name(f"{patch_folder.name}.rebase")

    def write(self, files: Mapping[str, bytes], made_from: str) -> None:
        state = f'format = 1\nmade_from = "{made_from}"\n'
        create_folder(self.path, {**files, _STATE: state.encode()})

    def read(self, made_from: str) -> dict[str, bytes]:
        """Its files, without an editor's backups. `made_from` stands for the patch and release."""
        if read_toml(self.path / _STATE).get("made_from") != made_from:
            message = f"The patch or the release is not the one that {self.path} was made from."
            hint = "Check --python. To start again, move that folder away and leave out --continue."
            raise Stop(Finding("rebase.stale", "error", str(self.path), message, hint))
        found = files_in(self.path)
        return {path: found[path] for path in found if path != _STATE and is_candidate(path, ())}

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A folder to rename from: beside `folder` if it can be. A killed run's is cleared."""
    apart = folder.exists() and (os.path.ismount(folder) or not os.access(folder.parent, os.W_OK))
    stage = (folder if apart else folder.parent) / f".nxpatch-{folder.name}"
    shutil.rmtree(stage, ignore_errors=True)
    try:
        make_folder(stage)
        yield stage
        with contextlib.suppress(OSError):  # the rename is done
            sync_folders([folder, folder.parent])
    except OSError as error:
        message = f"Writing {folder} failed: {error.strerror or error}. Everything is as it was."
        id = "write.permission" if isinstance(error, PermissionError) else "write.failed"
        raise Stop(Finding(id, "error", str(folder), message)) from None
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _fill(folder: Path, files: Mapping[str, bytes]) -> None:
    folders = sorted({folder / parent for name in files for parent in Path(name).parents})
    for one in folders:
        make_folder(one)
    for name, data in files.items():
        create(folder / name, File(data), folder)
    sync_folders(folders)
