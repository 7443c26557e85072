"""The files of an environment as a stack of patches, which can be opened at any height."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from nxpatch.patching.content import READABLE, File, hash_of, sha256
from nxpatch.patching.ledger import Entry, Layer, Place, stacks
from nxpatch.patching.model import Edit, Part, Patch


class Reader(Protocol):
    """All that planning knows of the environment."""

    def file(self, place: Place) -> File | None: ...

    def saved(self, digest: str) -> bytes: ...

    def is_as_shipped(self, place: Place) -> bool: ...

    def is_unlisted(self, place: Place) -> bool: ...

    def version(self, package: str) -> str: ...


class Stack:
    def __init__(self, entries: Iterable[Entry], reader: Reader) -> None:
        self.entries = list(entries)
        self.files: dict[Place, File | None] = {}  # what is to be on disk, where that may differ
        self.objects: dict[str, bytes] = {}
        self._reader = reader
        self._edits: dict[str, dict[Place, tuple[Part, list[Edit]]]] = {}

    def position(self, id: str) -> int | None:
        return next((at for at, entry in enumerate(self.entries) if entry.id == id), None)

    def current(self, place: Place) -> File | None:
        return self.files[place] if place in self.files else self._reader.file(place)

    def saved(self, digest: str | None, mode: int = READABLE, link: str = "") -> File | None:
        if digest is None:
            return None
        data = self.objects[digest] if digest in self.objects else self._reader.saved(digest)
        return File(data, mode, link)

    def save(self, data: bytes) -> str:
        digest = sha256(data)
        self.objects[digest] = data
        return digest

    def edits(self, entry: Entry, place: Place) -> tuple[Part, list[Edit]]:
        """What an applied patch does to one file, from the stored copy of the patch."""
        if entry.definition not in self._edits:
            file = self.saved(entry.definition)
            assert file is not None
            found = self._edits[entry.definition] = {}
            for part in Patch.decode(file.data).parts:
                for edit in part.edits_on(entry.baselines[part.package]):
                    found.setdefault(Place(part.package, edit.path), (part, []))[1].append(edit)
        return self._edits[entry.definition][place]

    def layer(self, place: Place, before: File | None, after: File | None) -> Layer:
        """Records one step, and keeps the bytes on both sides of it."""
        for file in filter(None, (before, after)):
            self.save(file.data)
        mode = before.mode if before and (not after or after.mode != before.mode) else None
        return Layer(*place, hash_of(before), hash_of(after), mode, before.link if before else "")


class Cut:
    """The files as they are beneath the entry at `position`, and a draft of changes to them."""

    def __init__(self, stack: Stack, position: int) -> None:
        self._stack = stack
        self.position = position
        self.below = stacks(stack.entries[:position])
        self.above = stacks(stack.entries[position:])
        self.draft: dict[Place, File | None] = {}

    def beneath(self, place: Place) -> File | None:
        current = self._stack.current(place)
        layers = [layer for _, layer in self.above.get(place, ())]
        if not layers:
            return current
        # A chmod since then stands, unless a patch set the mode.
        modes = [layer.mode for layer in layers if layer.mode is not None]
        mode = modes[0] if modes else current.mode if current else READABLE
        return self._stack.saved(layers[0].before, mode, layers[0].link)

    def drafted(self, place: Place) -> File | None:
        return self.draft[place] if place in self.draft else self.beneath(place)
