"""Holds the files of a rebase that conflict, until the user has settled them."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import tomlkit

from nxpatch.files.toml import read_toml
from nxpatch.patching.audit.walk import is_backup, is_cache
from nxpatch.patching.authoring import folder
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding

_STATE = "rebase.toml"


class WorkCopy:
    """The folder beside a patch in which the user settles the conflicts of a rebase."""

    def __init__(self, patch_folder: Path) -> None:
        self.path = patch_folder.with_name(f"{patch_folder.name}.rebase")

    def write(self, files: Mapping[str, bytes], release: str, made_from: str) -> None:
        """`made_from` is a hash of the patch and of the release's files."""
        state = tomlkit.dumps({"format": 1, "release": release, "made_from": made_from})
        folder.create(self.path, {**files, _STATE: state.encode()})

    def require(self, key: str, value: str) -> None:
        """Refuses a work copy that was written with another `release` or `made_from`."""
        if read_toml(self.path / _STATE).get(key) != value:
            message = f"The patch or the release is not the one that {self.path} was made from."
            hint = "Check --python. To start again, move that folder away and leave out --continue."
            raise Stop(Finding("rebase.stale", "error", str(self.path), message, hint))

    def read(self, conflicts: Collection[str]) -> dict[str, bytes]:
        """Its files, without bytecode and an editor's backups."""
        return {
            path: data
            for path, data in folder.files_in(self.path).items()
            if path in conflicts or not (path == _STATE or is_cache(path) or is_backup(path))
        }

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
