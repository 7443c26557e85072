"""Names the bundled patches that repair a level's findings, as their patch.toml files say."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from nxpatch.environment.interpreter import Target
from nxpatch.patching.catalogue import bundled_repairs
from nxpatch.patching.state import inspect


@dataclass(frozen=True)
class Remedy:
    """The patch to blame for a finding, and what to do about it. Empty if no patch repairs it."""

    patch: str = ""
    hint: str = ""


def repairing(*finding_ids: str) -> list[str]:
    """The ids of the patches that repair any of these findings."""
    return [patch.id for patch in bundled_repairs(*finding_ids)]


def remedy_for(finding_id: str, target: Target, site_packages: Path) -> Remedy:
    """Suggests the patches that the target lacks, or else says that those it has do not work."""
    lacking, present = [], []
    applied = {one.id for one in inspect(target).patches if one.state in ("applied", "modified")}
    for patch in bundled_repairs(finding_id):
        # The files that a patch adds also show one that was copied in by hand.
        added = [one.path for part in patch.manifest.package for one in part.change if one.file]
        if patch.id in applied or any((site_packages / path).exists() for path in added):
            present.append(patch.id)
        else:
            lacking.append(patch.id)
    if lacking:
        return Remedy(lacking[0], target.command("apply", *lacking))
    if present:
        lines = [f"{id} is there, but has been undone or does not fit this NxDI:" for id in present]
        return Remedy(present[0], "\n".join([*lines, target.command("status")]))
    return Remedy()
