"""Says which patches are applied, and what to do about those that are not intact."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nxpatch.commands.shared.changing import NONE_APPLIED, flags
from nxpatch.commands.shared.reporting import open_target, reporting
from nxpatch.environment.interpreter import Target
from nxpatch.files.text import AnyPath
from nxpatch.patching.catalogue import Catalogue
from nxpatch.patching.state import Inspection, inspect
from nxpatch.patching.workspace import open_workspace
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, PatchStatus, Report, Table
from nxpatch.verify import BATCH_PATCH


@reporting("status")
def status(*, python: AnyPath | None = None, patch_dirs: Iterable[AnyPath] = ()) -> Report:
    target = open_target(python)
    catalogue = Catalogue(patch_dirs)
    inspection = inspect(target)
    findings = [
        _with_outlook(finding, target, catalogue) if finding.id == "patch.lost" else finding
        for finding in inspection.findings
    ]
    if not findings:
        findings.append(NONE_APPLIED)
    patches = states(inspection, catalogue)
    details = {"files": inspection.files}
    return Report("status", "", findings, patches, details, [table(patches)] if patches else [])


def states(inspection: Inspection, catalogue: Catalogue) -> list[PatchStatus]:
    """The ledger's patches and then the catalogue's. None if the ledger cannot be read."""
    if inspection.unreadable:
        return []
    known = {patch.id for patch in inspection.patches}
    return inspection.patches + [
        PatchStatus(id, "not-applied", source.summary)
        for id, source in sorted(catalogue.sources.items())
        if id not in known
    ]


def table(patches: Iterable[PatchStatus]) -> Table:
    rows = [(patch.id, patch.state, patch.summary) for patch in patches]
    return Table(("patch", "state", "summary"), rows)


def _with_outlook(lost: Finding, target: Target, catalogue: Catalogue) -> Finding:
    """Adds whether the lost patch would go back on, which is tried in memory."""
    id = lost.subject
    problems = _obstacles(id, target, catalogue)
    kinds = {problem.id for problem in problems}
    forget = target.command("revert", id)
    if not problems:
        return replace(lost, message=f"{lost.message} It still fits.")
    if kinds == {"patch.already-present"}:
        outlook = "The installed code already has its changes."
        hint = f"Clear the record:\n{forget}"
    elif kinds == {"patch.untested"}:
        outlook = "It no longer fits a tested baseline, though its changes would go on."
        attempt = target.command("apply", id, "--allow-untested", *flags(verify=id == BATCH_PATCH))
        hint = f"Try it all the same:\n{attempt}\nOr clear the record:\n{forget}"
    else:
        outlook = "It no longer fits."
        reasons = target.command("apply", id, "--dry-run")
        hint = f"See why, and update the patch or go back to the earlier release:\n{reasons}"
        hint += f"\nOr clear the record:\n{forget}"
    return replace(lost, message=f"{lost.message} {outlook}", hint=hint)


def _obstacles(id: str, target: Target, catalogue: Catalogue) -> tuple[Finding, ...]:
    try:
        with open_workspace(target, read_only=True) as workspace:
            plan = workspace.plan()
            lost = [one.id for one in workspace.survey.entries if one.live != one.layers]
            # It may need the lost patches beneath it.
            for other in lost[: lost.index(id) + 1]:
                source = catalogue.sources.get(other)
                try:
                    if source and not source.downloads:
                        plan.apply(source.load(workspace.installs, workspace.patched)[0])
                    elif stored := workspace.stored_patch(other):
                        plan.apply(stored)
                except Stop:
                    if other == id:
                        raise
    except Stop as stop:
        return stop.findings
    return ()
