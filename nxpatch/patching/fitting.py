"""Lays one patch on the files beneath it, and gives every reason if it does not fit."""

from __future__ import annotations

from dataclasses import dataclass, field

from nxpatch.environment.versions import satisfies
from nxpatch.patching import baselines
from nxpatch.patching.content import File, hash_of, same
from nxpatch.patching.edits import apply_edit, has_git_hash
from nxpatch.patching.hunks import DoesNotFit, Mismatch
from nxpatch.patching.ledger import Place
from nxpatch.patching.model import ABSENT, Edit, Part, Patch
from nxpatch.patching.stack import Cut
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, indented


@dataclass
class Fitting:
    """Leaves the new bytes in the cut's draft."""

    patch: Patch
    cut: Cut
    allow_untested: bool
    replaced: dict[Place, str | None]  # the hashes that it was laid on before it was lost
    notes: list[Finding] = field(default_factory=list)
    baselines: dict[str, str] = field(default_factory=dict)
    _mismatches: list[tuple[str, Mismatch]] = field(default_factory=list)
    _problems: list[Finding] = field(default_factory=list)

    def lay(self, versions: dict[str, str]) -> None:
        for part in self.patch.parts:
            baseline = self._choose_baseline(part, versions[part.package])
            if baseline is not None:
                self.baselines[part.package] = baseline
                for edit in part.edits_on(baseline):
                    self._lay_edit(part, edit)
        kinds = {mismatch.kind for _, mismatch in self._mismatches}
        if kinds == {"present"}:
            raise Stop(self._already_there())
        if self.cut.draft and not self._changes_something() and not kinds:
            message = f"{self.patch.id} would change nothing: the files already have its content."
            hint = "If they were copied in by hand, reinstall the package and apply it then."
            raise Stop(Finding("patch.already-present", "error", self.patch.id, message, hint))
        for path, mismatch in self._mismatches:
            id = "patch.ambiguous" if mismatch.kind == "ambiguous" else "patch.conflict"
            self._refuse(id, f"does not fit {path}: {mismatch.detail}")
        if not self.cut.draft and not self._problems:
            self._refuse("patch.not-needed", "has no change for this baseline.")
        if self._problems:
            raise Stop(*self._problems)

    def _choose_baseline(self, part: Part, version: str) -> str | None:
        found = {
            path: hash_of(self.cut.beneath(Place(part.package, path))) or ABSENT
            for path in {path for baseline in part.baselines for path in baseline.sha256}
        }
        nearest = baselines.nearest(part, found)
        differing = baselines.differences(nearest, found) if nearest else []
        in_range = satisfies(version, part.versions)
        if in_range and not differing:
            return nearest.name if nearest else ""
        reason = f"was not tested on this {part.package} {version}."
        if not in_range:
            reason += f" It is for versions {part.versions}."
        if nearest and differing:
            reason += f" These files differ from its nearest baseline, {nearest.name}:"
            reason += indented([self._difference(part, path, found[path]) for path in differing])
            patched = all(Place(part.package, path) in self.cut.below for path in differing)
            if patched and not self.patch.requires:
                reason += f"\nTry {self.patch.id} first, and the other patches on top of it."
        usable = baselines.usable(part, found)
        if usable is None:
            reason += "\nIts changes depend on the baseline, so --allow-untested cannot help."
            self._refuse("patch.no-baseline", reason)
        else:
            self._untested(reason)
        return usable

    def _untested(self, reason: str) -> None:
        if self.allow_untested:
            message = f"{self.patch.id} {reason}"
            self.notes.append(Finding("patch.untested", "warning", self.patch.id, message))
        else:
            self._refuse("patch.untested", reason)

    def _difference(self, part: Part, path: str, found: str) -> str:
        ids = [entry.id for entry, _ in self.cut.below.get(Place(part.package, path), ())]
        cause = f"changed by {', '.join(ids)}" if ids else found[:12]
        return f"{path} ({cause})"

    def _lay_edit(self, part: Part, edit: Edit) -> None:
        place = Place(part.package, edit.path)
        file = self.cut.drafted(place)
        try:
            if edit.source:
                file = self._start_of_copy(Place(part.package, edit.source), file)
            self._check_overwrite(part, edit, file)
            result = apply_edit(edit, file, part.pins(edit))
        except DoesNotFit as error:
            self._mismatches += [(edit.path, mismatch) for mismatch in error.mismatches]
            return
        self.cut.draft[place] = result
        if result and has_git_hash(file, edit.git_before):
            self._check_git_result(edit, result)

    def _start_of_copy(self, source: Place, existing: File | None) -> File | None:
        start = self.cut.drafted(source)
        if existing and not start:
            raise DoesNotFit(Mismatch("present", f"it is already renamed from {source.path}."))
        if existing:
            raise DoesNotFit(Mismatch("conflict", f"{source.path} would replace a file."))
        return start

    def _check_overwrite(self, part: Part, edit: Edit, file: File | None) -> None:
        """A whole file would silently undo the patches beneath it, or a new release."""
        place = Place(part.package, edit.path)
        if edit.kind != "write" or (found := hash_of(file)) in part.pins(edit):
            return
        if self.replaced.get(place, found) != found and not part.pins(edit):
            self._untested(f"replaces {edit.path} whole, and that has changed since it last did.")
        beneath = self.cut.below.get(place, ())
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
        return any(not same(file, self.cut.beneath(at)) for at, file in self.cut.draft.items())

    def _already_there(self) -> Finding:
        partly = self._changes_something()
        lines = [f"{path}: {mismatch.detail}" for path, mismatch in self._mismatches]
        message = (
            f"{self.patch.id} is {'partly ' * partly}already applied: by hand, by another patch, "
            f"or in this release. Nothing conflicts.{indented(lines)}"
        )
        return Finding("patch.already-present", "error", self.patch.id, message)

    def _refuse(self, id: str, reason: str, hint: str = "") -> None:
        self._problems.append(
            Finding(id, "error", self.patch.id, f"{self.patch.id} {reason}", hint)
        )
