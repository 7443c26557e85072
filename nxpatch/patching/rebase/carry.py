"""Works out what a patch should make of one package's files in a new release."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from nxpatch.patching.content import File, hash_of, is_binary, to_bytes, to_text
from nxpatch.patching.definition.patch import ABSENT, Baseline, Edit, Part
from nxpatch.patching.plan.edits import apply_edit
from nxpatch.patching.plan.hunks import DoesNotFit, uses_crlf
from nxpatch.patching.rebase.merge import Merged, conflict, merge, merge_hunks
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding


@dataclass
class CarriedPart:
    """One package's changes, as they are on the baseline `start`, merged into a new release."""

    part: Part
    start: Baseline | None
    release: Callable[[str], File | None]  # a file of the new release, by its path
    original: Callable[[str, str], bytes | None]  # an old one, by its path and hash, if at hand
    files: dict[str, File | None] = field(default_factory=dict)  # the result
    reworked: set[str] = field(default_factory=set)  # where the changes do not fit as they are
    conflicts: set[str] = field(default_factory=set)
    without_original: set[str] = field(default_factory=set)  # merged from what the patch holds

    @property
    def edits(self) -> list[Edit]:
        return self.part.edits_on(self.start.name if self.start else "")

    def carry(self) -> None:
        merged_whole = set()
        for edit in self.edits:
            if edit.path in merged_whole:
                continue
            file = self._drafted(edit.source or edit.path)
            if self._lay(edit, file):
                continue
            self.reworked.add(edit.path)
            if self._merge_whole(edit.path):
                merged_whole.add(edit.path)
            else:
                self._merge_edit(edit, file)

    def resolve(self, path: str, data: bytes | None) -> None:
        """Take the user's file. None leaves it as the release has it, and no bytes delete it."""
        release = self.release(path)
        self.reworked.add(path)
        self.conflicts.discard(path)
        self.without_original.discard(path)
        if data is None or (release and not data):
            self.files[path] = release if data is None else None
        else:
            like = self.files.get(path) or release or File(b"")
            self.files[path] = like._replace(data=_saved_like(release or like, data))

    def _drafted(self, path: str) -> File | None:
        return self.files[path] if path in self.files else self.release(path)

    def _lay(self, edit: Edit, file: File | None) -> bool:
        """Whether the edit fits as it is."""
        pins = self.part.pins(edit)
        is_known = file is None or hash_of(file) in pins or edit.path in self.files
        if (edit.kind == "write" and not is_known) or (edit.source and self._drafted(edit.path)):
            return False
        try:
            self.files[edit.path] = apply_edit(edit, file, pins)
        except DoesNotFit:
            return False
        return True

    def _merge_whole(self, path: str) -> bool:
        """Returns False if the old release's file is not at hand."""
        digest = self.start.sha256.get(path, ABSENT) if self.start else ABSENT
        new, edits = self.release(path), [edit for edit in self.edits if edit.path == path]
        if digest == ABSENT or new is None or (old := self.original(path, digest)) is None:
            return False
        patched: File | None = new._replace(data=old)
        try:
            for edit in edits:
                patched = apply_edit(edit, patched, [digest])
        except DoesNotFit:
            return False
        if patched is None:
            return False
        _require_text(path, [patched, new])
        self._take(path, patched, merge(to_text(patched.data), to_text(old), to_text(new.data)))
        return True

    def _merge_edit(self, edit: Edit, file: File | None) -> None:
        path, text = edit.path, to_text(file.data) if file else ""
        old, patched = ("".join(x for hunk in edit.hunks for x in hunk.side(sign)) for sign in "-+")
        if edit.source and (there := self._drafted(path)):
            file, text = there, to_text(there.data)
        is_whole = edit.kind in ("create", "write")
        if (is_whole and text == edit.text) or (edit.kind == "delete" and file is None):
            self.files[path] = file
            return
        _require_text(path, [file, File(to_bytes(edit.text))])
        if file is None or edit.kind == "delete":
            self._take(path, file, conflict(patched + edit.text, old, text))
        elif edit.kind == "append":  # it fails only where its text is there already
            self.files[path] = file
        else:
            merged = merge(edit.text, None, text) if is_whole else merge_hunks(text, edit.hunks)
            self._take(path, file, merged)
            if edit.kind != "create" and merged.text != text:
                self.without_original.add(path)

    def _take(self, path: str, like: File | None, merged: Merged) -> None:
        self.files[path] = (like or File(b""))._replace(data=to_bytes(merged.text))
        if not merged.clean:
            self.conflicts.add(path)


def _saved_like(file: File, data: bytes) -> bytes:
    """Without the BOM and line ends that an editor gave it, which would change every line."""
    if is_binary(File(data)):
        return data
    if not file.data.startswith(codecs.BOM_UTF8):
        data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r\n" not in file.data:
        return data.replace(b"\r\n", b"\n")
    return re.sub(rb"\r?\n", b"\r\n", data) if uses_crlf(to_text(file.data)) else data


def _require_text(path: str, files: Iterable[File | None]) -> None:
    if any(map(is_binary, files)):
        message = f"{path} has changed in this release, and is binary, so it cannot be merged."
        hint = "Add a baseline, and a change with only_on, to patch.toml by hand."
        raise Stop(Finding("rebase.binary", "error", path, message, hint))
