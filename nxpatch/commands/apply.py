"""Applies patches, all or nothing."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from nxpatch.commands.shared.changing import Progress, Run, flags, refuse
from nxpatch.commands.shared.reporting import open_target, reporting
from nxpatch.environment.stack import NXDI, NXDI_MODULE
from nxpatch.files.text import AnyPath
from nxpatch.hook.contract import HOOK, HOOK_PATCH, check_hook, newly_broken
from nxpatch.patching import relations
from nxpatch.patching.catalogue import Catalogue
from nxpatch.patching.ledger import Place
from nxpatch.patching.model import Patch
from nxpatch.patching.plan import Plan
from nxpatch.patching.sources import Source
from nxpatch.patching.workspace import Workspace
from nxpatch.report.errors import BadInput, Stop
from nxpatch.report.model import Finding, Report, indented


@reporting("apply")
def apply(
    *patches: AnyPath,
    python: AnyPath | None = None,
    dry_run: bool = False,
    allow_untested: bool = False,
    verify: bool = False,
    force: bool = False,
    adopt: bool = False,
    package: str | None = None,
    sha256: str | None = None,
    id: str | None = None,
    patch_dirs: Iterable[AnyPath] = (),
    progress: Progress | None = None,
) -> Report:
    """Each patch is an id, a patch folder, a diff file, or a URL together with `sha256`."""
    target = open_target(python)
    names = [os.fspath(patch) for patch in patches]
    folders = [os.fspath(folder) for folder in patch_dirs]
    if not names or (len(names) > 1 and (sha256 or id)):
        message = "--sha256 and --id go with one patch." if names else "Name a patch to apply."
        raise BadInput("usage", "nxpatch apply", message, "nxpatch apply --help")
    words = ["apply", *names, *(word for folder in folders for word in ("--patches", folder))]
    words += flags(package=package, sha256=sha256, id=id, dry_run=dry_run, force=force)
    words += flags(adopt=adopt, allow_untested=allow_untested, verify=verify)
    run = Run(target, words, dry_run, progress)

    def work() -> None:
        catalogue = Catalogue(folders)
        sources = {
            name: catalogue.find(name, sha256=sha256 or "", package=package or "", id=id or "")
            for name in names
        }
        run.ids = [source.id for source in sources.values() if source]
        with run.workspace() as workspace:
            job = _Job(run, workspace, workspace.plan(force=force))
            loaded = [job.load(name, source, catalogue) for name, source in sources.items()]
            job.apply(relations.in_order(loaded), allow_untested, adopt, verify)

    return run.report(work)


@dataclass
class _Job:
    run: Run
    workspace: Workspace
    plan: Plan
    _loaded: set[Place] = field(default_factory=set)  # the files of the patches read so far

    def load(self, name: str, source: Source | None, catalogue: Catalogue) -> Patch:
        if source:
            patched = self.workspace.patched | self._loaded
            patch, notes = source.load(self.workspace.installs, patched)
            self._loaded.update(patch.places())
            self.run.findings += notes
            return patch
        # The ledger keeps each patch, so a lost one can be put back without its files.
        if stored := self.workspace.stored_patch(name):
            return stored
        raise catalogue.unknown(name, [entry.id for entry in self.workspace.survey.entries])

    def apply(self, patches: list[Patch], allow_untested: bool, adopt: bool, verify: bool) -> None:
        run, workspace, plan = self.run, self.workspace, self.plan
        run.ids = [patch.id for patch in patches]
        refuse(relations.unmet(patches, workspace.survey.entries, run.target))
        problems: list[Finding] = []
        for patch in patches:
            try:
                if adopt:
                    plan.adopt(patch)
                plan.apply(patch, allow_untested=allow_untested)
            except Stop as stop:
                problems += map(self._explained, stop.findings)
        refuse(problems)
        refuse(run.check_syntax(workspace, plan))
        notes = [*self._guard_hook(), *workspace.shadowed(plan)]
        if verify and run.dry_run:
            message = "verify was not run, because a dry run writes nothing to verify."
            notes.append(Finding("patch.not-verified", "skipped", "--verify", message))
        confirm = functools.partial(self._verify, notes) if verify else None
        run.carry_out(workspace, plan, confirm)
        run.findings += [finding for patch in patches for finding in self._outcome(patch)] + notes

    def _nxdi_folder(self) -> Path | None:
        install = self.workspace.installs.get(NXDI)
        return install.root(NXDI_MODULE) if install else None

    def _explained(self, refusal: Finding) -> Finding:
        """The hook's patch has no baseline for AWS's wheels because they do not need it."""
        if (refusal.id, refusal.subject) == ("patch.no-baseline", HOOK_PATCH):
            folder = self._nxdi_folder()
            if folder and [finding.id for finding in check_hook(folder)] == ["hook.intact"]:
                message = f"{HOOK_PATCH} is not needed: {HOOK} is intact in this NxDI."
                hint = "Leave it out. It is for NxDI installed from source."
                return Finding("patch.not-needed", "error", HOOK_PATCH, message, hint)
        return refusal

    def _guard_hook(self) -> list[Finding]:
        """Refuse what would break tensor_capture_hook, and warn if it is broken already."""
        overlay = {
            place.path: file.data if file else None
            for place, file in self.workspace.changes(self.plan).items()
            if place.package == NXDI and place.path.startswith(f"{NXDI_MODULE}/")
        }
        folder = self._nxdi_folder() if overlay else None
        if folder is None:
            return []
        findings = check_hook(folder, overlay)
        if not any(finding.level == "error" for finding in findings):
            # What could not be checked is shown as skipped, but the patch does go on.
            return [replace(one, undecided=False) for one in findings if one.id != "hook.absent"]
        if broken := newly_broken(folder, overlay):
            message = f"Applying {', '.join(self.run.ids)} would break {HOOK}. Nothing was written."
            raise Stop(Finding("patch.breaks-hook", "error", HOOK, message), *broken)
        message = f"{HOOK} was broken before and still is. The {HOOK_PATCH} patch repairs it."
        hint = self.run.target.command("apply", HOOK_PATCH)
        return [Finding("hook.still-broken", "warning", HOOK, message, hint)]

    def _verify(self, notes: list[Finding]) -> None:
        from nxpatch.commands.verify.command import verify

        target = self.run.target
        report = verify(python=target.python if target.named else None, progress=self.run.progress)
        self.run.details["verify"] = report.details
        if report.status == "pass":
            notes += report.findings
            return
        message = "verify did not pass, so whatever this run changed was taken back."
        verdict = Finding("patch.not-verified", "error", ", ".join(self.run.ids), message)
        if report.status == "unknown":
            verdict = replace(verdict, level="skipped", undecided=True)
        raise Stop(*report.findings, verdict)

    def _outcome(self, patch: Patch) -> Iterable[Finding]:
        survey = self.workspace.survey
        old = next((entry for entry in survey.entries if entry.id == patch.id), None)
        new = next(entry for entry in self.plan.stack.entries if entry.id == patch.id)
        if old and old.layers == new.layers and survey.state(old) == "applied":
            yield Finding("patch.unchanged", "ok", patch.id, f"{patch.id} is already applied.")
            return
        what = patch.id
        if old and old.live and old.definition != new.definition:
            what += ", in place of its earlier version,"
        what += " to " + ", ".join(f"{name} {version}" for name, version in new.versions.items())
        files = indented([layer.path for layer in new.layers])
        if self.run.dry_run:
            message = f"Would apply {what}. Nothing was written."
            yield Finding("patch.would-apply", "info", patch.id, message)
            return
        yield Finding("patch.applied", "ok", patch.id, f"Applied {what}:{files}")
        if patch.after_apply:
            yield Finding("patch.after-apply", "info", patch.id, patch.after_apply.strip())
