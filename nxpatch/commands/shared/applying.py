"""The steps that come before patches are written: load, plan and guard."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nxpatch.commands.shared.changing import refuse
from nxpatch.commands.shared.fit import repairs_an_intact_hook
from nxpatch.environment.stack import NXDI, NXDI_MODULE
from nxpatch.hook.contract import HOOK, check_hook, newly_broken
from nxpatch.patching.catalogue import Catalogue, bundled_patches, bundled_repairs
from nxpatch.patching.definition.patch import Patch
from nxpatch.patching.definition.sources import PatchSource
from nxpatch.patching.guards import patched_syntax_errors, shadowed
from nxpatch.patching.plan.fitting import NoBaseline
from nxpatch.patching.plan.plan import Plan
from nxpatch.patching.plan.relations import in_order, unmet
from nxpatch.patching.store.workspace import Workspace
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding


def load_patches(
    workspace: Workspace,
    catalogue: Catalogue,
    sources: Mapping[str, PatchSource | None],
    notes: list[Finding],
) -> list[Patch]:
    """Read each name's patch, in the order to apply them. What loading notices goes in `notes`."""
    patches = []
    patched = set(workspace.patched)
    for name, source in sources.items():
        if source:
            patch, noticed = source.load(workspace.installs, patched)
            patched.update(patch.places())
            notes += noticed
        # The ledger keeps each patch, so a lost one can be put back without its files.
        elif stored := workspace.stored_patch(name):
            patch = stored
        else:
            raise catalogue.unknown(name, [entry.id for entry in workspace.survey.entries])
        patches.append(patch)
    return in_order(patches)


def plan_patches(
    workspace: Workspace,
    plan: Plan,
    patches: Sequence[Patch],
    *,
    allow_untested: bool = False,
    adopt: bool = False,
) -> dict[str, Sequence[Finding]]:
    """Add each patch that fits to the plan. Returns, by id, why each of the others does not."""
    refuse(unmet(patches, plan.result.entries, workspace.target))
    refusals: dict[str, Sequence[Finding]] = {}
    verifiable = verifiable_patches()
    for patch in patches:
        try:
            if adopt:
                plan.adopt(patch)
            plan.apply(patch, allow_untested=allow_untested, verifiable=patch.id in verifiable)
        except NoBaseline as stop:
            refusals[patch.id] = _not_needed(workspace, patch) or stop.findings
        except Stop as stop:
            refusals[patch.id] = stop.findings
    return refusals


def guard(workspace: Workspace, plan: Plan, ids: Sequence[str]) -> list[Finding]:
    """Refuse a plan that would break the install. Returns the warnings about any other."""
    refuse(patched_syntax_errors(workspace, plan))
    return [*_guard_hook(workspace, plan, ids), *shadowed(workspace, plan)]


def verifiable_patches() -> set[str]:
    """The ids of the patches for which `apply --verify` says whether they work."""
    return {one.id for one in bundled_patches() if one.manifest.proof} | vouched_for_by_host_level()


def vouched_for_by_host_level() -> set[str]:
    return {patch.id for patch in bundled_repairs("host.answers", "host.hook")}


def _not_needed(workspace: Workspace, patch: Patch) -> list[Finding]:
    folders = [one for one in bundled_patches() if one.id == patch.id]
    if not any(repairs_an_intact_hook(one, workspace.installs) for one in folders):
        return []
    message = f"{patch.id} is not needed: {HOOK} is intact in this NxDI."
    hint = "Leave it out. It is for NxDI installed from source."
    return [Finding("patch.not-needed", "error", patch.id, message, hint)]


def _guard_hook(workspace: Workspace, plan: Plan, ids: Sequence[str]) -> list[Finding]:
    """Refuse what would break tensor_capture_hook, and warn if it is broken already."""
    overlay = {
        place.path: file.data if file else None
        for place, file in workspace.changes(plan).items()
        if place.package == NXDI and place.path.startswith(f"{NXDI_MODULE}/")
    }
    folder = _nxdi_folder(workspace) if overlay else None
    if folder is None:
        return []
    findings = check_hook(folder, overlay)
    errors = [finding.id for finding in findings if finding.level == "error"]
    if not errors:
        # What could not be checked is shown as skipped, but the patch does go on.
        return [replace(one, undecided=False) for one in findings if one.id != "hook.absent"]
    if broken := newly_broken(folder, overlay):
        message = f"Applying {', '.join(ids)} would break {HOOK}. Nothing was written."
        raise Stop(Finding("patch.breaks-hook", "error", HOOK, message), *broken)
    message, hint = f"{HOOK} was broken before and still is.", ""
    if repairs := bundled_repairs(*errors):
        message += f" The {repairs[0].id} patch repairs it."
        hint = workspace.target.command("apply", repairs[0].id)
    return [Finding("hook.still-broken", "warning", HOOK, message, hint)]


def _nxdi_folder(workspace: Workspace) -> Path | None:
    install = workspace.installs.get(NXDI)
    return install.root(NXDI_MODULE) if install else None
