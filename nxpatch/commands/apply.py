"""Applies patches, all or nothing."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from dataclasses import replace

from nxpatch.commands.shared.applying import guard, load_patches, plan_patches
from nxpatch.commands.shared.changing import ChangeRun, Progress, flags, refuse
from nxpatch.commands.shared.reporting import open_target, reporting
from nxpatch.files.text import AnyPath
from nxpatch.patching.catalogue import Catalogue
from nxpatch.patching.command_line import CommandLine
from nxpatch.patching.definition.patch import Patch
from nxpatch.patching.plan.plan import Plan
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
    words = ["apply", *names, *flags(patches=folders)]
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

            run.write(workspace, plan, functools.partial(_verify, run, notes) if verify else None)

            for patch in loaded:
                run.findings += _outcome(patch, plan, dry_run)
            run.findings += notes
    return run.report()


def _verify(run: ChangeRun, notes: list[Finding]) -> None:
    from nxpatch.commands.verify.command import verify

    target = run.command.target
    report = verify(python=target.python if target.named else None, progress=run.progress)
    run.details["verify"] = report.details
    if report.status == "pass":
        notes += report.findings
        return
    message = "verify did not pass, so whatever this run changed was taken back."
    verdict = Finding("patch.not-verified", "error", ", ".join(run.ids), message)
    if report.status == "unknown":
        verdict = replace(verdict, level="skipped", undecided=True)
    raise Stop(*report.findings, verdict)


def _outcome(patch: Patch, plan: Plan, dry_run: bool) -> Iterable[Finding]:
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
        return
    yield Finding("patch.applied", "ok", patch.id, f"Applied {what}:{files}")
    if patch.after_apply:
        yield Finding("patch.after-apply", "info", patch.id, patch.after_apply.strip())
