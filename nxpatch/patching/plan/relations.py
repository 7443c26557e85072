"""Checks and orders patches by their `requires` and `conflicts`."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Iterator, Sequence

from nxpatch.environment.interpreter import Target
from nxpatch.patching.catalogue import bundled_ids
from nxpatch.patching.definition.patch import Patch
from nxpatch.patching.plan.layers import Entry
from nxpatch.report.errors import BadInput
from nxpatch.report.model import Finding


def in_order(patches: Sequence[Patch]) -> list[Patch]:
    """As given, except that a patch comes after those that it requires."""
    by_id: dict[str, Patch] = {}
    for patch in patches:
        if by_id.setdefault(patch.id, patch) != patch:
            message = f"Two different patches have the id {patch.id}."
            raise BadInput("catalogue.duplicate", patch.id, message, "Rename one of them.")
    try:
        graphlib.TopologicalSorter({patch.id: patch.requires for patch in patches}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        message = f"These patches require each other: {', '.join(cycle[1:])}."
        raise BadInput("input.invalid", cycle[0], message) from None
    ordered: dict[str, Patch] = {}

    def visit(id: str) -> None:
        if id in by_id and id not in ordered:
            for required in by_id[id].requires:
                visit(required)
            ordered[id] = by_id[id]

    for id in by_id:
        visit(id)
    return list(ordered.values())


def unmet(
    patches: Sequence[Patch], entries: Sequence[Entry], target: Target, unneeded: Collection[str]
) -> Iterator[Finding]:
    """The reasons why `patches` cannot go on top of `entries`. None waits for an `unneeded` one."""
    coming = {patch.id: patch.conflicts for patch in patches}
    whole = {entry.id for entry in entries if entry.live == entry.layers} | set(coming)
    present = {entry.id: entry.conflicts for entry in entries if entry.live} | coming
    for patch in patches:
        for id in patch.requires:
            if id not in whole and id not in unneeded:
                message = f"{patch.id} requires {id}, which is not applied."
                hint = f"Name {id} in the same command, before {patch.id}."
                if id in bundled_ids() or any(entry.id == id for entry in entries):
                    hint = target.command("apply", id)
                yield Finding("patch.requires", "error", patch.id, message, hint)
        for id, conflicts in present.items():
            if id in patch.conflicts or (patch.id in conflicts and id not in coming):
                message = f"{patch.id} conflicts with {id}: they cannot both be applied."
                hint = "" if id in coming else target.command("revert", id)
                yield Finding("patch.conflicts-with", "error", patch.id, message, hint)


def dependants(ids: Collection[str], entries: Sequence[Entry], target: Target) -> Iterator[Finding]:
    """The reasons why `ids` cannot be reverted."""
    for entry in entries:
        needed = [id for id in entry.requires if id in ids]
        if needed and entry.live and entry.id not in ids:
            message = f"{entry.id} requires {', '.join(needed)}, and is still applied."
            hint = target.command("revert", entry.id, *ids)
            yield Finding("patch.depended-on", "error", entry.id, message, hint)
