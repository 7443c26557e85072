"""Puts edited files into a patch.toml, new or not, and keeps the rest of it as it was typed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import tomlkit

from nxpatch.environment.distributions import normalise
from nxpatch.environment.versions import numbers
from nxpatch.patching.authoring.edited import EditedFile
from nxpatch.patching.content import hash_of, is_binary, to_bytes, unified_diff
from nxpatch.patching.definition.patch import ABSENT
from nxpatch.patching.installs import Install

_SOURCE_KEYS = ("diff", "file", "append")
_CRAMPED = re.compile(r"^(\w.* = .*\n)(?=\[\[package)", re.MULTILINE)  # a table right after a key


class FolderDraft:
    """The patch.toml of a folder that `new` writes, and the new files that it names."""

    def __init__(self, text: str, others_files: Collection[str] = ()) -> None:
        """`others_files` are in the folder already, and may be replaced only if it named them."""
        self._document: Any = tomlkit.parse(text.removesuffix("\n") + "\n")
        self._first_named = self._named()
        self._taken = set(others_files) - self._first_named
        self._new_changes: list[tuple[Any, str, str]] = []
        self.files: dict[str, bytes] = {}

    @classmethod
    def new(cls, installs: Iterable[Install], **head: str) -> FolderDraft:
        draft = cls("format = 1")
        draft.describe(**head)
        for install in installs:
            draft._table(install)
        return draft

    def describe(self, **head: str) -> None:
        for key, text in head.items():
            self._document[key] = text.encode(errors="replace").decode()

    @property
    def is_empty(self) -> bool:
        return not self._document.get("package")

    @property
    def dropped(self) -> set[str]:
        """The files that patch.toml named at first, and names no more."""
        return self._first_named - self._named()

    def text(self, under: str = "") -> bytes:
        """With `under`, it names the new files as they would be in that subfolder."""
        for change, key, name in self._new_changes:
            change[key] = under + name
        return _CRAMPED.sub(r"\1\n", tomlkit.dumps(self._document)).encode()

    def require(self, ids: Collection[str]) -> None:
        listed = list(self._document.get("requires", ()))
        if missing := [id for id in ids if id not in listed]:
            self._document["requires"] = listed + missing

    def put(self, install: Install, files: Mapping[str, EditedFile], baseline: str = "") -> None:
        """Make these the package's changes on that baseline. Its other baselines keep theirs."""
        table = self._table(install)
        baselines = {one["name"]: one for one in table.get("baseline", ())}
        others = [name for name in baselines if name != baseline] if baseline else []
        old = table["change"]
        for at in reversed(range(len(old))):
            if kept_on := [name for name in old[at].get("only_on") or others if name in others]:
                old[at]["only_on"] = kept_on
            else:
                del old[at]
        pins = baselines[baseline or next(iter(baselines))]["sha256"] if baselines else {}
        for path, file in files.items():
            pins.setdefault(path, hash_of(file.before) or ABSENT)
        for change in self._changes(install.name, files):
            added = _append(table["change"], change | ({"only_on": [baseline]} if others else {}))
            self._new_changes += [(added, k, change[k]) for k in _SOURCE_KEYS if k in change]
        if not table["change"]:
            tables = self._document["package"]
            del tables[list(tables).index(table)]

    def _table(self, install: Install) -> Any:
        tables = self._document.setdefault("package", tomlkit.aot())
        for table in tables:
            if normalise(table["name"]) == install.name:
                return table
        release = ".".join(map(str, numbers(install.version)))
        table = _append(
            tables, {"name": install.name, "versions": f">={release}" if release else "*"}
        )
        for key in ("change", "baseline"):
            table[key] = tomlkit.aot() if isinstance(tables, tomlkit.items.AoT) else tomlkit.array()
        _append(table["baseline"], {"name": install.version or "unversioned", "sha256": {}})
        return table

    def _changes(self, package: str, files: Mapping[str, EditedFile]) -> list[dict[str, Any]]:
        diffs, changes = [], list[dict[str, Any]]()
        for path, (before, after) in files.items():
            executable = bool(after and after.mode & 0o100)
            new_mode = executable != bool(before and before.mode & 0o100)
            if after is None:
                changes.append({"path": path, "delete": True})
            elif before and not (new_mode or is_binary(before) or is_binary(after)):
                diffs.append(unified_diff(path, before, after))
            else:
                name = self._add_file("files", f"/{path}", after.data)
                mode = {"executable": executable} if new_mode or executable else {}
                changes.append({"path": path, "file": name, **mode})
        if diffs:
            stem = "changes" if len(self._document["package"]) == 1 else package
            changes.insert(0, {"diff": self._add_file(stem, ".diff", to_bytes("".join(diffs)))})
        return changes

    def _add_file(self, stem: str, rest: str, data: bytes) -> str:
        taken = self._taken | self._named()
        name, count = stem + rest, 1
        while name in taken:
            count += 1
            name = f"{stem}-{count}{rest}"
        self.files[name] = data
        return name

    def _named(self) -> set[str]:
        changes = (one for table in self._document.get("package", ()) for one in table["change"])
        return {str(change[key]) for change in changes for key in _SOURCE_KEYS if key in change}


def _append(tables: Any, item: Mapping[str, Any]) -> Any:
    """Adds a table in the style of the list: under a heading of its own, or inline."""
    inline = not isinstance(tables, tomlkit.items.AoT)
    table = tomlkit.inline_table() if inline else tomlkit.table()
    for key, value in item.items():
        table[key] = tomlkit.inline_table() if inline and value == {} else value
    tables.append(table)
    return tables[-1]
