"""Holds the files of a rebase that conflict, until the user has settled them."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from nxpatch.files.toml import read_toml
from nxpatch.patching.authoring import folder
from nxpatch.patching.authoring.edited import is_candidate
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding

_STATE = "rebase.toml"


class WorkCopy:
    """The folder beside a patch in which the user settles the conflicts of a rebase."""

    def __init__(self, patch_folder: Path) -> None:
        self.path = patch_folder.with_name(f"{patch_folder.name}.rebase")

    def write(self, files: Mapping[str, bytes], made_from: str) -> None:
        state = f'format = 1\nmade_from = "{made_from}"\n'
        folder.create(self.path, {**files, _STATE: state.encode()})

    def read(self, made_from: str) -> dict[str, bytes]:
        """Its files, without an editor's backups. `made_from` stands for the patch and release."""
        if read_toml(self.path / _STATE).get("made_from") != made_from:
            message = f"The patch or the release is not the one that {self.path} was made from."
            hint = "Check --python. To start again, move that folder away and leave out --continue."
            raise Stop(Finding("rebase.stale", "error", str(self.path), message, hint))
        found = folder.files_in(self.path)
        return {path: found[path] for path in found if path != _STATE and is_candidate(path, ())}

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
