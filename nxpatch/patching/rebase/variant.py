"""Adds a release's baseline and changes to patch.toml, and keeps the rest as it was typed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from nxpatch.environment.versions import numbers, satisfies
from nxpatch.patching.authoring.draft import FolderDraft, append, unused
from nxpatch.patching.authoring.edited import EditedFile
from nxpatch.patching.content import same
from nxpatch.patching.definition.patch import ABSENT, Baseline, Part, Patch
from nxpatch.patching.installs import top_level
from nxpatch.patching.rebase.carry import CarriedPart

_ANY = "any other release"


def nearest_baseline(part: Part, matches: Callable[[str, str], bool]) -> Baseline | None:
    """The baseline to start from: the one that differs least and, among those, the last."""
    real = [one for one in part.baselines if one.name != _ANY] or part.baselines
    return min(
        reversed(real),
        key=lambda one: sum(not matches(*pin) for pin in one.sha256.items()),
        default=None,
    )


class VariantDraft(FolderDraft):
    """A patch.toml that gains a release. The new files go in a subfolder of their own."""

    @classmethod
    def around_diff(cls, patch: Patch, name: str) -> VariantDraft:
        """The patch.toml that does what the bare diff of that name did."""
        draft = cls("format = 1")
        draft.describe(id=patch.id, summary=patch.summary, origin=name)
        for part in patch.parts:
            table = append(draft._document, "package", {"name": part.package})
            append(table, "change", {"diff": name})
        return draft

    def admit(self, part: Part, version: str) -> None:
        if satisfies(version, part.versions) is False:
            self._table(part.package)["versions"] = _widened(part.versions, version)

    def add(self, carried: CarriedPart, version: str, pin: Callable[[str], str]) -> str:
        """Returns the new baseline's name. `pin` gives the hash of a file in this release."""
        part, table = carried.part, self._table(carried.part.package)
        start = carried.start or _any_release(part)
        if not part.baselines:
            append(table, "baseline", vars(start))
        old_names = [one.name for one in part.baselines] or [start.name]
        name = unused(version or "unversioned", old_names.__contains__)
        used = [one for one in table["change"] if start.name in (one.get("only_on") or old_names)]
        remade = _to_remake(carried, used)
        for change in used:
            stays = change["path"] not in remade if "path" in change else not carried.reworked
            if not stays and not change.get("only_on"):
                change["only_on"] = old_names
            elif stays and change.get("only_on"):
                change["only_on"].append(name)
        files = {at: EditedFile(carried.release(at), carried.files[at]) for at in sorted(remade)}
        self._add_changes(part.package, {at: x for at, x in files.items() if not same(*x)}, name)
        paths = sorted({*start.sha256, *carried.files, *(e.source for e in carried.edits)} - {""})
        pins = {path: pin(path) for path in paths}
        append(table, "baseline", {"name": name, "sha256": pins})
        return name

    def _names_in_use(self) -> Collection[str]:
        return self.files


def _any_release(part: Part) -> Baseline:
    """Lets a patch with no baseline go on taking any release: it pins only a file that none has."""
    return Baseline(_ANY, {f"{top_level(part.edits[0].path)}/no-such-file": ABSENT})


def _to_remake(carried: CarriedPart, changes: Collection[Any]) -> set[str]:
    """A diff is used whole or not at all, so every file of the diffs goes with a reworked one."""
    by_diffs = Counter(edit.path for edit in carried.edits)
    by_diffs.subtract(str(change["path"]) for change in changes if "path" in change)
    return carried.reworked and carried.reworked | set(+by_diffs)


def _widened(versions: str, version: str) -> str:
    """The range with each bound that shuts the version out moved to take it in."""
    release, clauses = ".".join(map(str, numbers(version))), []
    for clause in map(str.strip, versions.split(",")):
        bound = re.sub(r"^[<>=!~ ]+|\.\*$|\+.*", "", clause)
        is_newer = numbers(version) > numbers(bound)
        if satisfies(version, clause):
            clauses.append(clause)
        elif clause.startswith(("<", ">")):
            clauses.append(f"{clause[0]}={release}")
        elif not clause.startswith("!"):
            clauses += [f">={bound}", f"<={release}"] if is_newer else [f">={release}"]
    return ",".join(clauses) or "*"
