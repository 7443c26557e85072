"""Works out every new byte, and the new ledger, before anything is written."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nxpatch.patching.command_line import CommandLine
from nxpatch.patching.content import READABLE, File, Place, hash_of, to_text
from nxpatch.patching.definition.patch import ABSENT, Patch
from nxpatch.patching.plan.edits import apply_edit, unapply_edit
from nxpatch.patching.plan.fitting import AlreadyPresent, Fitting
from nxpatch.patching.plan.hunks import DoesNotFit
from nxpatch.patching.plan.layers import (
    Draft,
    Entry,
    InstalledFiles,
    Layer,
    PlannedFiles,
    Survey,
    layers_by_file,
)
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, PatchStatus, indented


class Plan:
    """Applies and reverts patches in memory, changing `result` or raising Stop with the reasons."""

    def __init__(
        self,
        survey: Survey,
        installed: InstalledFiles,
        command: CommandLine,
        *,
        force: bool = False,
        tested_together: Collection[str] = (),
    ) -> None:
        self.survey = survey
        self.result = PlannedFiles(survey.entries, installed)
        self.notes: list[Finding] = []
        self.overwritten: list[Place] = []  # edited since they were patched
        self._installed = installed
        self._command = command
        self._force = force
        self._tested_together = tested_together
        self._modified = set(survey.modified)

    @contextlib.contextmanager
    def attempt(self, *, keep: bool = True) -> Iterator[None]:
        """What the block plans is forgotten if it is refused, or without `keep`."""
        result, kept = self.result, False
        entries, files, modified = list(result.entries), dict(result.files), set(self._modified)
        notes, overwritten = len(self.notes), len(self.overwritten)
        try:
            yield
            kept = keep
        finally:
            if not kept:
                result.entries, result.files, self._modified = entries, files, modified
                del self.notes[notes:], self.overwritten[overwritten:]

    def apply(
        self, patch: Patch, *, allow_untested: bool = False, verifiable: bool = False
    ) -> None:
        """Adds the patch on top, or in the place of its earlier version."""
        try:
            self._apply(patch, allow_untested, verifiable)
        except AlreadyPresent as refusal:
            if flags := self._flags_to_adopt(patch):
                hint = "If it was by hand, record it so that it can be reverted:\n"
                hint += self._command.again(*flags)
                raise type(refusal)(replace(refusal.findings[0], hint=hint)) from None
            raise

    def _flags_to_adopt(self, patch: Patch) -> Sequence[str]:
        """Those with which the patch would go on. Empty if none would do."""
        for flags in (["--adopt"], ["--adopt", "--allow-untested"]):
            with contextlib.suppress(Stop), self.attempt(keep=False):
                self.adopt(patch)
                self._apply(patch, "--allow-untested" in flags, False)
                return flags
        return ()

    def _apply(self, patch: Patch, allow_untested: bool, verifiable: bool) -> None:
        result = self.result
        definition = result.save(patch.encode())
        position = result.position(patch.id)
        old = None if position is None else result.entries[position]
        if (
            old
            and (old.definition, old.graph) == (definition, patch.graph)
            and self._is_intact(old)
        ):
            return
        self._claim(patch.id, [*patch.places(), *_places(old)])
        same = (one for one in self.survey.entries if one.definition == definition)
        replaced = {layer.place: layer.before for one in same for layer in one.layers}
        if position is not None and old and not old.live:
            del result.entries[position]
            position = old = None
        draft = Draft(result, len(result.entries) if position is None else position)
        versions = {part.package: self._installed.version(part.package) for part in patch.parts}
        companions = self._companions(patch.id)
        fitting = Fitting(
            patch, draft, self._command, allow_untested, verifiable, replaced, companions
        )
        fitting.lay(versions)
        layers = [
            result.layer(place, draft.beneath(place), new) for place, new in draft.files.items()
        ]
        layers = [layer for layer in layers if layer.before or layer.after]
        relations = (patch.requires, patch.conflicts)
        entry = Entry(
            patch.id,
            patch.summary,
            definition,
            versions,
            fitting.baselines,
            *relations,
            layers,
            patch.graph,
            patch.folder,
        )
        self._close(patch.id, draft, old, entry)
        self.notes += fitting.notes

    def revert(self, id: str) -> None:
        position = self.result.position(id)
        if position is not None:
            old = self.result.entries[position]
            self._claim(id, _places(old))
            self._close(id, Draft(self.result, position), old, None)

    def revert_all(self) -> None:
        for entry in self.result.entries[::-1]:
            self.revert(entry.id)

    def adopt(self, patch: Patch) -> None:
        """Treat the patch's changes that are on disk as not made yet, so that it can be applied."""
        position = self.result.position(patch.id)
        if position is not None and self.result.entries[position].live:
            return
        originals: dict[Place, File | None] = {}
        for part in patch.parts:
            for edit in reversed(part.edits):
                place = Place(part.package, edit.path)
                file = originals[place] if place in originals else self.result.current(place)
                try:
                    before = unapply_edit(edit, file)
                except DoesNotFit:
                    continue
                copied_in = edit.kind == "write" and file and to_text(file.data) == edit.text
                if copied_in and (ABSENT in part.pins(edit) or self._installed.is_unlisted(place)):
                    before = None
                originals[place] = None if edit.source else before
                source = Place(part.package, edit.source)
                if edit.source and not self.result.current(source):
                    originals[source] = before
        self.assume(
            {at: one for at, one in originals.items() if not self._installed.is_as_shipped(at)}
        )

    def assume(self, originals: Mapping[Place, File | None]) -> None:
        """Plan as if the files had this content, where that agrees with the ledger."""
        known = layers_by_file(self.result.entries)
        for place, file in originals.items():
            if place not in known or known[place][-1][1].after == hash_of(file):
                self.result.files[place] = file
                self._modified.discard(place)

    def states(self) -> list[PatchStatus]:
        """The patches' states once the plan is written."""
        after = self.survey._replace(modified=self._modified)
        return [PatchStatus(one.id, after.state(one), one.summary) for one in self.result.entries]

    def _companions(self, id: str) -> Collection[str]:
        return self._tested_together if id in self._tested_together else ()

    def _is_intact(self, entry: Entry) -> bool:
        return not any(layer.lost or layer.place in self._modified for layer in entry.layers)

    def _claim(self, id: str, places: Iterable[Place]) -> None:
        """Refuses to overwrite edits made since a file was patched, unless forced."""
        edited = sorted(self._modified.intersection(places))
        if edited and not self._force:
            paths = indented([place.path for place in edited])
            message = f"{id} would overwrite edits made since these files were patched:{paths}"
            hint = f"To overwrite them, and keep a copy:\n{self._command.again('--force')}"
            raise Stop(Finding("patch.modified", "error", id, message, hint))
        known = layers_by_file(self.result.entries) if edited else {}
        for place in edited:
            file = self.result.current(place)
            patched = known[place][-1][1].after
            self.result.files[place] = self.result.saved(patched, file.mode if file else READABLE)
            self._modified.remove(place)
            self.overwritten.append(place)

    def _close(self, id: str, draft: Draft, old: Entry | None, new: Entry | None) -> None:
        """Put `new` in the place of `old`, and lay the patches above it on the result."""
        result = self.result
        files = {place: draft.drafted(place) for place in [*_places(old), *draft.files]}
        entries = result.entries[: draft.position] + ([new] if new else [])
        for entry in result.entries[draft.position + bool(old) :]:
            layers = [
                self._replay(entry, layer, files, entries, id)
                if layer.place in files and not layer.lost
                else layer
                for layer in entry.layers
            ]
            entries.append(entry._replace(layers=layers))
        result.entries[:] = entries
        result.files.update(files)

    def _replay(
        self,
        entry: Entry,
        layer: Layer,
        files: dict[Place, File | None],
        below: Sequence[Entry],
        changed: str,
    ) -> Layer:
        before = files[layer.place]
        if hash_of(before) == layer.before:
            modes_from = before if layer.mode is None else self.result.current(layer.place)
            after = self.result.saved(layer.after, modes_from.mode if modes_from else READABLE)
        else:
            after = self._redo(entry, layer.place, before, below, changed)
        files[layer.place] = after
        return self.result.layer(layer.place, before, after)

    def _redo(
        self, entry: Entry, place: Place, file: File | None, below: Sequence[Entry], changed: str
    ) -> File | None:
        part, edits = self.result.edits(entry, place)
        layers = [(one, layer) for one in below for layer in one.live if layer.place == place]
        pins = part.pins(edits[0])
        hashes = [hash_of(file), *self.result.hashes_beneath(layers, self._companions(entry.id))]
        if pins and pins.isdisjoint(hashes):
            message = f"{entry.id} now lies on a {place.path} that it was not tested on."
            self.notes.append(Finding("patch.untested", "warning", entry.id, message))
        for edit in edits:
            whole = edit.kind not in ("hunks", "append") or edit.source
            if whole and hash_of(file) not in part.pins(edit):
                raise self._in_the_way(
                    entry.id, changed, place, "it replaced or moved the whole file."
                )
            try:
                file = apply_edit(edit, file, self.result.pins_on(part, edit, layers))
            except DoesNotFit as error:
                raise self._in_the_way(
                    entry.id, changed, place, error.mismatches[0].detail
                ) from None
        return file

    def _in_the_way(self, upper: str, lower: str, place: Place, reason: str) -> Stop:
        message = f"{upper} builds on what {lower} did to {place.path}, and would not fit: {reason}"
        hint = f"Revert that first:\n{self._command.target.command('revert', upper)}"
        return Stop(Finding("patch.depended-on", "error", upper, message, hint))


def _places(entry: Entry | None) -> list[Place]:
    return [layer.place for layer in entry.live] if entry else []
