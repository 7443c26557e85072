"""Applies patches, all or nothing."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Iterable
from dataclasses import replace

from nxpatch.commands.shared.applying import (
    guard,
    load_patches,
    plan_patches,
    vouched_for_by_host_level,
)
from nxpatch.commands.shared.changing import ChangeRun, Progress, flags, refuse
from nxpatch.commands.shared.recommending import recommended_patches
from nxpatch.commands.shared.reporting import open_target, reporting
from nxpatch.commands.shared.stack import no_stack_in
from nxpatch.environment.stack import NXDI, PLUGIN
from nxpatch.files.text import AnyPath
from nxpatch.patching.catalogue import Catalogue
from nxpatch.patching.command_line import CommandLine
from nxpatch.patching.definition.patch import Patch
from nxpatch.patching.definition.sources import PatchFolder, PatchSource
from nxpatch.patching.plan.plan import Plan
from nxpatch.patching.store.workspace import Workspace
from nxpatch.report.errors import BadInput, Stop
from nxpatch.report.model import Finding, Report, indented


@reporting("apply")
def apply(
    *patches: AnyPath,
    python: AnyPath | None = None,
    recommended: bool = False,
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
    if not (names or recommended):
        message = "Name a patch to apply, or give --recommended."
        raise BadInput("usage", "nxpatch apply", message, "nxpatch apply --help")
    if len(names) != 1 and (sha256 or id):
        message = "--sha256 and --id go with one patch."
        raise BadInput("usage", "nxpatch apply", message, "nxpatch apply --help")
    words = ["apply", *names, *flags(recommended=recommended, patches=folders)]
    words += flags(package=package, sha256=sha256, id=id, dry_run=dry_run, force=force)
    words += flags(adopt=adopt, allow_untested=allow_untested, verify=verify)
    run = ChangeRun(CommandLine(target, words), dry_run, progress)
    with run.collecting_refusals():
        # Downloads happen here, before the environment is locked.
        catalogue = Catalogue(folders)
        sources = {
            name: catalogue.find(name, sha256=sha256 or "", package=package or "", id=id or "")
            for name in names
        }
        run.ids = [source.id for source in sources.values() if source]
        with run.workspace() as workspace:
            taken, left_out = (
                _recommended(workspace, catalogue, run.ids) if recommended else ([], [])
            )
            sources |= {patch.id: patch for patch in taken}
            loaded = load_patches(workspace, catalogue, sources, run.findings)
            run.ids = [patch.id for patch in loaded]

            plan = workspace.plan(force=force)
            refusals = plan_patches(
                workspace, plan, loaded, allow_untested=allow_untested, adopt=adopt
            )
            refuse(finding for findings in refusals.values() for finding in findings)

            notes = guard(workspace, plan, run.ids)
            if verify and dry_run:
                message = "verify was not run, because a dry run writes nothing to verify."
                notes.append(Finding("patch.not-verified", "skipped", "--verify", message))

            confirm = functools.partial(_verify, run, sources.values(), notes)
            run.write(workspace, plan, confirm if verify and loaded else None)

            outcomes = [
                one for patch in loaded for one in _outcome(patch, plan, catalogue, dry_run)
            ]
            run.findings += _said_once(outcomes) if recommended else outcomes
            run.findings += notes + left_out
    return run.report()


def _recommended(
    workspace: Workspace, catalogue: Catalogue, named: Collection[str]
) -> tuple[list[PatchFolder], list[Finding]]:
    if not any(map(workspace.installs.get, (NXDI, PLUGIN))):
        raise Stop(no_stack_in("apply", "--recommended"))
    states = {entry.id: workspace.survey.state(entry) for entry in workspace.survey.entries}
    return recommended_patches(workspace.target, catalogue, named, states)


def _verify(run: ChangeRun, sources: Iterable[PatchSource | None], notes: list[Finding]) -> None:
    """Run the patches' proofs, and the host level for those that no proof speaks for."""
    from nxpatch.commands.verify.command import verify

    target = run.command.target
    python = target.python if target.named else None
    proofs = [one for one in sources if isinstance(one, PatchFolder) and one.manifest.proof]
    findings: list[Finding] = []
    details = run.details["verify"] = {}
    unproven = set(run.ids) - {patch.id for patch in proofs}
    if proofs:
        report = verify(python=python, patch=[one.name for one in proofs], progress=run.progress)
        findings += report.findings
        details |= report.details
        outcomes = details.get("proofs", {})
        undecided = {id for id, outcome in outcomes.items() if outcome == "unknown"}
        if report.status == "unknown" and undecided and undecided <= vouched_for_by_host_level():
            findings = [replace(one, undecided=False) for one in findings]
            unproven |= undecided
    if unproven and Report("verify", findings=findings).status == "pass":
        report = verify(python=python, progress=run.progress)
        findings += report.findings
        details |= report.details
    status = Report("verify", findings=findings).status
    if status == "pass":
        notes += findings
        return
    message = "verify did not pass, so whatever this run changed was taken back."
    verdict = Finding("patch.not-verified", "error", ", ".join(run.ids), message)
    if status == "unknown":
        verdict = replace(verdict, level="skipped", undecided=True)
    raise Stop(*findings, verdict)


def _said_once(findings: Iterable[Finding]) -> Iterable[Finding]:
    """Most patches end with the same advice, to restart the server."""
    said = set()
    for finding in findings:
        if finding.id != "patch.after-apply" or finding.message not in said:
            yield finding
        said.add(finding.message)


def _outcome(patch: Patch, plan: Plan, catalogue: Catalogue, dry_run: bool) -> Iterable[Finding]:
    survey = plan.survey
    old = next((entry for entry in survey.entries if entry.id == patch.id), None)
    new = next(entry for entry in plan.result.entries if entry.id == patch.id)
    if old and old.layers == new.layers and survey.state(old) == "applied":
        yield Finding("patch.unchanged", "ok", patch.id, f"{patch.id} is already applied.")
        return
    what = patch.id
    if old and old.live and old.definition != new.definition:
        what += ", in place of its earlier version,"
    what += " to " + ", ".join(f"{name} {version}" for name, version in new.versions.items())
    files = indented([layer.path for layer in new.layers])
    if dry_run:
        message = f"Would apply {what}. Nothing was written."
        yield Finding("patch.would-apply", "info", patch.id, message)
    else:
        yield Finding("patch.applied", "ok", patch.id, f"Applied {what}:{files}")
    if patch.graph:
        yield _graph_warning(patch.id, catalogue)
    if patch.after_apply and not dry_run:
        yield Finding("patch.after-apply", "info", patch.id, patch.after_apply.strip())


def _graph_warning(id: str, catalogue: Catalogue) -> Finding:
    message = f"{id} changes what is compiled, so artifacts must be compiled again."
    hint = (
        "Compile into an empty folder, and check the answers with `nxpatch verify --level serve`."
    )
    source = catalogue.sources.get(id)
    if isinstance(source, PatchFolder):
        message += " It was proven on a CPU, and has never met AWS's compiler." * source.is_bundled
        hint = f"{hint}\n{source.avoidance}".rstrip()
    return Finding("patch.changes-graph", "warning", id, message, hint)
