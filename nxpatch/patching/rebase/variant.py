"""Adds a release's baseline and changes to patch.toml, and keeps the rest as it was typed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import tomlkit
from tomlkit.items import AoT, InlineTable

from nxpatch.environment.distributions import normalise
from nxpatch.environment.versions import numbers, satisfies
from nxpatch.patching.content import File, is_binary, same, to_bytes, unified_diff
from nxpatch.patching.definition.patch import ABSENT, Baseline, Part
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


class ManifestDraft:
    """A patch.toml that is being added to, and the new files that it names."""

    def __init__(self, text: str) -> None:
        self._document: Any = tomlkit.parse(text.removesuffix("\n") + "\n")
        self.files: dict[str, bytes] = {}  # by their path in the variant's folder

    @property
    def text(self) -> str:
        """tomlkit leaves no blank line above a table that it adds."""
        text = tomlkit.dumps(self._document)
        spaced = re.sub(r"(?m)^([^#\n].*\n)(?=\[\[package)", r"\1\n", text)
        return spaced if tomlkit.parse(spaced) == tomlkit.parse(text) else text

    def admit(self, part: Part, version: str) -> None:
        if satisfies(version, part.versions) is False:
            self._table(part)["versions"] = _widened(part.versions, version)

    def add(
        self, carried: CarriedPart, version: str, pin: Callable[[str], str], folder: str
    ) -> str:
        """Returns the new baseline's name. `pin` gives the hash of a file in this release."""
        part, table = carried.part, self._table(carried.part)
        start = carried.start or _any_release(part)
        if not part.baselines:
            _append(table, "baseline", vars(start))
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
        results = {path: carried.files[path] for path in sorted(remade)}
        for change in self._changes(carried, results, folder):
            _append(table, "change", {**change, "only_on": [name]})
        paths = sorted({*start.sha256, *carried.files, *(e.source for e in carried.edits)} - {""})
        pins = {path: pin(path) for path in paths}
        _append(table, "baseline", {"name": name, "sha256": pins})
        return name

    def _table(self, part: Part) -> Any:
        tables = self._document["package"]
        return next(one for one in tables if normalise(one["name"]) == part.package)

    def _changes(
        self, carried: CarriedPart, results: Mapping[str, File | None], folder: str
    ) -> list[dict[str, Any]]:
        diffs, changes = [], list[dict[str, Any]]()
        for path, after in results.items():
            if same(before := carried.release(path), after):
                continue
            if after is None:
                changes.append({"path": path, "delete": True})
            elif before and before.mode == after.mode and not any(map(is_binary, (before, after))):
                diffs.append(unified_diff(path, before, after))
            else:
                self.files[path] = after.data
                mode = {"executable": bool(after.mode & 0o100)}
                changes.append({"path": path, "file": f"{folder}/{path}", **mode})
        if diffs:
            name = f"{carried.part.package}.diff"
            self.files[name] = to_bytes("".join(diffs))
            changes.insert(0, {"diff": f"{folder}/{name}"})
        return changes


def unused(name: str, is_taken: Callable[[str], bool]) -> str:
    found, count = name, 1
    while is_taken(found):
        count += 1
        found = f"{name}-{count}"
    return found


def _any_release(part: Part) -> Baseline:
    """Lets a patch with no baseline go on taking any release: it pins only a file that none has."""
    return Baseline(_ANY, {f"{top_level(part.edits[0].path)}/no-such-file": ABSENT})


def _to_remake(carried: CarriedPart, changes: Collection[Any]) -> set[str]:
    """A diff is used whole or not at all, so every file of the diffs goes with a reworked one."""
    by_diffs = Counter(edit.path for edit in carried.edits)
    by_diffs.subtract(str(change["path"]) for change in changes if "path" in change)
    return carried.reworked and carried.reworked | set(+by_diffs)


def _append(table: Any, key: str, item: Mapping[str, Any]) -> None:
    if key not in table:
        table[key] = tomlkit.array() if isinstance(table, InlineTable) else tomlkit.aot()
    if isinstance(table[key], AoT):
        table[key].append(tomlkit.item(dict(item)))
    else:
        table[key].append(_inline(item))


def _inline(item: Mapping[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    for key, value in item.items():
        table[key] = _inline(value) if isinstance(value, dict) else value
    return table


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
