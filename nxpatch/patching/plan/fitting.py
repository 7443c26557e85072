"""Lays one patch on the files beneath it, and gives every reason if it does not fit."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from nxpatch.environment.versions import satisfies
from nxpatch.patching.command_line import CommandLine
from nxpatch.patching.content import File, Place, hash_of, same
from nxpatch.patching.definition.patch import ABSENT, Baseline, Edit, Part, Patch
from nxpatch.patching.plan.edits import apply_edit, has_git_hash
from nxpatch.patching.plan.hunks import DoesNotFit, Mismatch
from nxpatch.patching.plan.layers import Draft
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, indented


class AlreadyPresent(Stop):
    """The refusal of a patch whose changes are in the files already."""


class PartlyPresent(AlreadyPresent):
    """The refusal of a patch of whose changes only some are in the files."""


class Untested(Stop):
    """The refusal of a patch that would go on, but was not tested on these files."""


@dataclass
class Fitting:
    """One attempt to apply a patch, which leaves the new bytes in `draft`."""

    patch: Patch
    draft: Draft
    command: CommandLine
    allow_untested: bool
    verifiable: bool  # whether `verify` can tell that this patch works
    replaced: dict[Place, str | None]  # each file's hash when this patch was last applied
    companions: Collection[str]  # the patches that it is tested together with
    notes: list[Finding] = field(default_factory=list)
    baselines: dict[str, str] = field(default_factory=dict)
    _mismatches: list[tuple[str, Mismatch]] = field(default_factory=list)
    _problems: list[Stop] = field(default_factory=list)
    _some_hunks_fit: bool = False  # in a file that others do not

    def lay(self, versions: dict[str, str]) -> None:
        for part in self.patch.parts:
            baseline = self._choose_baseline(part, versions[part.package])
            if baseline is not None:
                self.baselines[part.package] = baseline
                for edit in part.edits_on(baseline):
                    self._lay_edit(part, edit)
        kinds = {mismatch.kind for _, mismatch in self._mismatches}
        if kinds == {"present"}:
            raise self._already_there()
        if self.draft.files and not self._changes_something() and not kinds:
            message = f"{self.patch.id} would change nothing: the files already have its content."
            hint = "If they were copied in by hand, reinstall the package and apply it then."
            raise AlreadyPresent(
                Finding("patch.already-present", "error", self.patch.id, message, hint)
            )
        for path, mismatch in self._mismatches:
            id = "patch.ambiguous" if mismatch.kind == "ambiguous" else "patch.conflict"
            self._refuse(id, f"does not fit {path}: {mismatch.detail}")
        if not self.draft.files and not self._problems:
            self._refuse("patch.not-needed", "has no change for this baseline.")
        if self._problems:
            refusals = {type(problem) for problem in self._problems}
            refusal = refusals.pop() if len(refusals) == 1 else Stop
            raise refusal(*(one for problem in self._problems for one in problem.findings))

    def _choose_baseline(self, part: Part, version: str) -> str | None:
        found = {
            path: self._hashes(Place(part.package, path))
            for path in {path for baseline in part.baselines for path in baseline.sha256}
        }
        nearest = _nearest_baseline(part, found)
        differing = _differences(nearest, found) if nearest else []
        in_range = satisfies(version, part.versions)
        if in_range and not differing:
            return nearest.name if nearest else ""
        reason = f"was not tested on this {part.package} {version}."
        if not in_range:
            reason += f" It is for versions {part.versions}."
        if nearest and differing:
            reason += f" These files differ from its nearest baseline, {nearest.name}:"
            causes = {path: self._changed_by(part, nearest, path) for path in differing}
            reason += indented([f"{at} ({causes[at] or found[at][0][:12]})" for at in differing])
            if all(causes.values()) and not self.patch.requires:
                reason += f"\nTry {self.patch.id} first, and the other patches on top of it."
        usable = _usable_baseline(part, found)
        if usable is None:
            reason += "\nIts changes depend on the baseline, so --allow-untested cannot help."
            self._refuse("patch.no-baseline", reason)
        else:
            self._untested(reason)
        return usable

    def _hashes(self, place: Place) -> list[str]:
        """What a baseline may pin: the file as it is, or as it was beneath other patches."""
        layers = self.draft.below.get(place, ())
        beneath = self.draft.planned.hashes_beneath(layers, self.companions)
        return [one or ABSENT for one in (hash_of(self.draft.beneath(place)), *beneath)]

    def _untested(self, reason: str) -> None:
        if self.allow_untested:
            message = f"{self.patch.id} {reason}"
            self.notes.append(Finding("patch.untested", "warning", self.patch.id, message))
            return
        hint = f"To go on all the same:\n{self.command.again('--allow-untested')}"
        if self.verifiable:
            hint = "To try it, and have it taken back unless it passes verify:\n"
            hint += self.command.again("--allow-untested", "--verify")
        self._refuse("patch.untested", reason, hint, Untested)

    def _changed_by(self, part: Part, baseline: Baseline, path: str) -> str:
        """Names the patches on a file, if it matched the baseline beneath them."""
        layers = self.draft.below.get(Place(part.package, path), ())
        if all((layer.before or ABSENT) != baseline.sha256[path] for _, layer in layers):
            return ""
        return f"changed by {', '.join(entry.id for entry, _ in layers)}"

    def _lay_edit(self, part: Part, edit: Edit) -> None:
        place = Place(part.package, edit.path)
        file = self.draft.drafted(place)
        try:
            if edit.source:
                file = self._start_of_copy(Place(part.package, edit.source), file)
            self._check_overwrite(part, edit, file)
            pins = self.draft.planned.pins_on(part, edit, self.draft.below.get(place, ()))
            result = apply_edit(edit, file, pins)
        except DoesNotFit as error:
            self._mismatches += [(edit.path, mismatch) for mismatch in error.mismatches]
            self._some_hunks_fit |= error.partly
            return
        self.draft.files[place] = result
        if result and has_git_hash(file, edit.git_before):
            self._check_git_result(edit, result)

    def _start_of_copy(self, source: Place, existing: File | None) -> File | None:
        start = self.draft.drafted(source)
        if existing and not start:
            raise DoesNotFit(Mismatch("present", f"it is already renamed from {source.path}."))
        if existing:
            raise DoesNotFit(Mismatch("conflict", f"{source.path} would replace a file."))
        return start

    def _check_overwrite(self, part: Part, edit: Edit, file: File | None) -> None:
        """Refuses to replace a whole file if that would undo another patch or a new release."""
        place = Place(part.package, edit.path)
        if edit.kind != "write" or (found := hash_of(file)) in part.pins(edit):
            return
        if self.replaced.get(place, found) != found and not part.pins(edit):
            self._untested(f"replaces {edit.path} whole, and that has changed since it last did.")
        beneath = self.draft.below.get(place, ())
        unknown = [entry.id for entry, _ in beneath if entry.id not in self.patch.requires]
        if unknown:
            reason = f"replaces {edit.path} whole, and would undo {', '.join(unknown)}."
            self._refuse("patch.overwrites", reason, "Revert that first, and apply it after this.")

    def _check_git_result(self, edit: Edit, result: File) -> None:
        if not has_git_hash(result, edit.git_after):
            message = (
                f"{self.patch.id} does not give the {edit.path} that git made it from. "
                "Unless you edited the diff, it is cut short."
            )
            self.notes.append(Finding("diff.altered", "warning", self.patch.id, message))

    def _changes_something(self) -> bool:
        return any(not same(file, self.draft.beneath(at)) for at, file in self.draft.files.items())

    def _already_there(self) -> AlreadyPresent:
        partly = self._some_hunks_fit or self._changes_something()
        lines = [f"{path}: {mismatch.detail}" for path, mismatch in self._mismatches]
        message = (
            f"{self.patch.id} is {'partly ' * partly}already applied: by hand, by another patch, "
            f"or in this release. Nothing conflicts.{indented(lines)}"
        )
        hint = (
            "--adopt cannot take files that match RECORD, or whose originals the patch "
            "does not hold. If this release has the changes, leave the patch "
            "out. If not, reinstall the package and apply it then."
        )
        refusal = PartlyPresent if partly else AlreadyPresent
        return refusal(Finding("patch.already-present", "error", self.patch.id, message, hint))

    def _refuse(self, id: str, reason: str, hint: str = "", kind: type[Stop] = Stop) -> None:
        self._problems.append(
            kind(Finding(id, "error", self.patch.id, f"{self.patch.id} {reason}", hint))
        )


def _differences(baseline: Baseline, found: Mapping[str, list[str]]) -> list[str]:
    return [path for path, digest in baseline.sha256.items() if digest not in found[path]]


def _nearest_baseline(part: Part, found: Mapping[str, list[str]]) -> Baseline | None:
    """The baseline that differs least and, among those, pins most."""
    return min(
        part.baselines,
        key=lambda baseline: (len(_differences(baseline, found)), -len(baseline.sha256)),
        default=None,
    )


def _usable_baseline(part: Part, found: Mapping[str, list[str]]) -> str | None:
    """For an untested package: the baseline whose `only_on` changes apply, or None if unclear."""
    varying = {edit.path for edit in part.edits if edit.only_on}
    if not varying:
        return ""
    names = [one.name for one in part.baselines if not varying & set(_differences(one, found))]
    if names and all(part.edits_on(name) == part.edits_on(names[0]) for name in names):
        return names[0]
    return None
