"""Takes patches out again, back to the exact bytes."""

from __future__ import annotations

import os
from collections.abc import Iterable

from nxpatch.commands.shared.changing import NONE_APPLIED, Progress, Run, flags, refuse
from nxpatch.commands.shared.reporting import open_target, reporting
from nxpatch.files.text import AnyPath
from nxpatch.patching import relations
from nxpatch.patching.catalogue import Catalogue, diff_id
from nxpatch.patching.ledger import Entry
from nxpatch.patching.workspace import Workspace
from nxpatch.report.errors import BadInput
from nxpatch.report.model import Finding, Report, indented


@reporting("revert")
def revert(
    *patches: AnyPath,
    python: AnyPath | None = None,
    all: bool = False,
    force: bool = False,
    dry_run: bool = False,
    patch_dirs: Iterable[AnyPath] = (),
    progress: Progress | None = None,
) -> Report:
    """Each patch is an id, or the folder, diff file or URL that it was applied from."""
    target = open_target(python)
    names = [os.fspath(patch) for patch in patches]
    if all == bool(names):
        message = "Name the patches to revert, or give --all."
        raise BadInput("usage", "nxpatch revert", message, target.command("status"))
    words = ["revert", *names, *flags(all=all, force=force, dry_run=dry_run)]
    run = Run(target, words, dry_run, progress)

    def work() -> None:
        with run.workspace() as workspace:
            ids = (_id_of(name, workspace, patch_dirs) for name in names)
            everything = (entry.id for entry in workspace.survey.entries)
            run.ids = list(dict.fromkeys(everything if all else ids))
            _revert(run, workspace, force)

    return run.report(work)


def _id_of(name: str, workspace: Workspace, patch_dirs: Iterable[AnyPath]) -> str:
    applied = [entry.id for entry in workspace.survey.entries]
    if name in (*applied, *workspace.recovered):
        return name
    catalogue = Catalogue(patch_dirs)
    if name in catalogue.sources or (os.path.exists(name) and name != "-"):
        source = catalogue.find(name)
        return source.id if source else name
    if diff_id(name) in applied and ("/" in name or name.endswith((".diff", ".patch"))):
        return diff_id(name)
    # With nothing applied, even a mistyped name leaves the environment as the user wants it.
    if applied:
        unknown = catalogue.unknown(name, applied).findings[0]
        raise BadInput(unknown.id, name, unknown.message, workspace.target.command("status"))
    return name


def _revert(run: Run, workspace: Workspace, force: bool) -> None:
    entries = {entry.id: entry for entry in reversed(workspace.survey.entries)}
    plan = workspace.plan(force=force)
    refuse(relations.dependants(run.ids, workspace.survey.entries, run.target))
    for id in entries:
        if id in run.ids:
            plan.revert(id)
    refuse(run.check_syntax(workspace, plan))
    run.carry_out(workspace, plan)
    for id in run.ids:
        if id in entries:
            run.findings.append(_outcome(entries[id], run.dry_run))
        else:
            run.findings.append(Finding("patch.not-applied", "info", id, f"{id} is not applied."))
    if not run.ids:
        run.findings.append(NONE_APPLIED)


def _outcome(entry: Entry, dry_run: bool) -> Finding:
    id = entry.id
    if dry_run:
        return Finding("patch.would-revert", "info", id, f"Would revert {id}. Nothing was written.")
    if not entry.live:
        message = f"Cleared the record of {id}, which was lost. No installed file was changed."
        return Finding("patch.forgotten", "ok", id, message)
    message = f"Reverted {id}:{indented([layer.path for layer in entry.live])}"
    return Finding("patch.reverted", "ok", id, message)
