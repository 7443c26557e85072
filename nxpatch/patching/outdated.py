"""Notices an applied patch whose changes are no longer those of the catalogue or its folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nxpatch.environment.interpreter import Target
from nxpatch.patching.catalogue import Catalogue
from nxpatch.patching.command_line import CommandLine
from nxpatch.patching.definition.patch import Edit, Patch
from nxpatch.patching.definition.sources import PatchFolder
from nxpatch.patching.plan.layers import Entry
from nxpatch.patching.store.workspace import Workspace, open_workspace
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding


def find_outdated(target: Target, catalogue: Catalogue) -> Sequence[Finding]:
    # Whoever asks also reports a store that cannot be read.
    with (
        contextlib.suppress(Stop, PermissionError),
        open_workspace(CommandLine(target), read_only=True) as workspace,
    ):
        return list(_compare(workspace, catalogue))
    return []


def _compare(workspace: Workspace, catalogue: Catalogue) -> Iterator[Finding]:
    for entry in workspace.survey.entries:
        id, source = entry.id, catalogue.sources.get(entry.id) or _where_it_came_from(entry)
        if not source or source.downloads or workspace.survey.state(entry) != "applied":
            continue
        stored = workspace.stored_patch(id)
        try:
            current, _ = source.load(workspace.installs, workspace.patched)
        except Stop as stop:
            message = f"{id} was not compared with the catalogue's. {stop.findings[0].message}"
            yield Finding("patch.not-compared", "skipped", id, message)
            continue
        if stored and changes_on(stored, entry) != changes_on(current, entry):
            message = f"{id} is outdated: the applied one is older, and makes other changes."
            words = ["apply", source.name, *["--allow-untested"] * _untested(entry, stored)]
            hint = f"Bring it up to date:\n{workspace.target.command(*words)}"
            yield Finding("patch.outdated", "warning", id, message, hint)


def _where_it_came_from(entry: Entry) -> PatchFolder | None:
    """A bake's folder is often gone, and under /tmp anyone could put another in its place."""
    folder = Path(entry.folder)
    with contextlib.suppress(Stop, OSError):
        if entry.folder and {folder.lstat().st_uid, folder.stat().st_uid} <= {0, os.geteuid()}:
            source = PatchFolder.read(folder)
            return source if source.id == entry.id else None
    return None


def changes_on(patch: Patch, entry: Entry) -> dict[str, list[Edit]]:
    """What the patch does on the entry's baseline. Its prose, versions and hashes do not count."""
    return {
        part.package: [
            replace(edit, only_on=[])
            for edit in part.edits_on(entry.baselines.get(part.package, ""))
        ]
        for part in patch.parts
    }


def _untested(entry: Entry, patch: Patch) -> bool:
    """Whether it was applied with --allow-untested, to files of no baseline."""
    return any(part.baselines and not entry.baselines[part.package] for part in patch.parts)
