"""Plans patches one after another, and gives a verdict on each: does it fit this release?"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from nxpatch.commands.shared.changing import ChangeRun
from nxpatch.commands.shared.edited_base import EditedBase
from nxpatch.commands.shared.fit import repairs_an_intact_hook
from nxpatch.hook.contract import HOOK
from nxpatch.patching.catalogue import bundled_patches, bundled_repairs
from nxpatch.patching.definition.patch import Patch
from nxpatch.patching.definition.sources import PatchFolder, PatchSource
from nxpatch.patching.plan.fitting import AlreadyPresent, NoBaseline, PartlyPresent, Untested
from nxpatch.patching.plan.plan import Plan
from nxpatch.patching.plan.relations import unmet
from nxpatch.patching.store.workspace import Workspace
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, Table

Kind = Literal["applied", "fits", "untested", "upstream", "not-needed", "conflict", "refused"]

_IN_WORDS: Mapping[Kind, str] = {
    "applied": "already applied",
    "fits": "fits as tested",
    "untested": "fits, but untested here",
    "upstream": "already upstream",
    "not-needed": "no longer needed",
    "conflict": "conflicts",
    "refused": "refused",
}
_CONFLICTS = ("patch.conflict", "patch.ambiguous")


class Verdict(NamedTuple):
    """How one patch stands to the target, and why it is refused if it is."""

    kind: Kind
    refusals: Sequence[Finding] = ()


def plan_patches(
    workspace: Workspace,
    plan: Plan,
    patches: Sequence[Patch],
    sources: Mapping[str, PatchSource | None],
    *,
    may_be_untested: Collection[str] = (),
    unneeded: Collection[str] = (),
    adopt: bool = False,
) -> dict[str, Verdict]:
    """Add each patch that fits to the plan.

    So is one that is refused only as untested, since the next may build on it: a plan with such a
    verdict must not be written.
    """
    relations = list(unmet(patches, plan.result.entries, workspace.target, unneeded))
    judge, verdicts = _Judge(workspace, plan, sources, adopt), {}
    for patch in patches:
        own = [finding for finding in relations if finding.subject == patch.id]
        allowed = patch.id in may_be_untested
        verdicts[patch.id] = Verdict("refused", own) if own else judge.verdict(patch, allowed)
    return verdicts


def all_refusals(verdicts: Mapping[str, Verdict]) -> list[Finding]:
    return list(dict.fromkeys(one for verdict in verdicts.values() for one in verdict.refusals))


def tell_verdicts(run: ChangeRun, verdicts: Mapping[str, Verdict]) -> None:
    run.details["verdicts"] = {id: verdict.kind for id, verdict in verdicts.items()}
    if run.dry_run and any(one.kind not in ("applied", "fits") for one in verdicts.values()):
        rows = [(id, _IN_WORDS[verdict.kind]) for id, verdict in verdicts.items()]
        run.sections.append(Table(("patch", "verdict"), rows))


def verifiable_patches() -> set[str]:
    """The ids of the patches for which `apply --verify` says whether they work."""
    return {one.id for one in bundled_patches() if one.manifest.proof} | vouched_for_by_host_level()


def vouched_for_by_host_level() -> set[str]:
    return {patch.id for patch in bundled_repairs("host.answers", "host.hook")}


def with_proofs(sources: Iterable[PatchSource | None]) -> list[PatchFolder]:
    return [one for one in sources if isinstance(one, PatchFolder) and one.manifest.proof]


class _Judge:
    """Tries patches on a plan, and finds out what lies behind each refusal."""

    def __init__(
        self,
        workspace: Workspace,
        plan: Plan,
        sources: Mapping[str, PatchSource | None],
        adopt: bool,
    ) -> None:
        self._workspace = workspace
        self._plan = plan
        self._sources = sources
        self._verifiable = verifiable_patches() | {one.id for one in with_proofs(sources.values())}
        self._adopt = adopt
        self._base = EditedBase(workspace)

    def verdict(self, patch: Patch, allow_untested: bool) -> Verdict:
        known = len(self._plan.notes)
        stop = self._try(patch, allow_untested)
        if stop is None:
            notes = {(note.id, note.subject) for note in self._plan.notes[known:]}
            return Verdict("untested" if ("patch.untested", patch.id) in notes else "fits")
        findings = list(stop.findings)
        if isinstance(stop, NoBaseline) and (intact := self._hook_is_intact(patch)):
            return Verdict("not-needed", [intact])
        if isinstance(stop, Untested):
            self._try(patch, allow_untested=True)
            kind: Kind = "untested"
        elif any(finding.id == "patch.no-baseline" for finding in findings):
            # Its newest variant shows what `rebase` would meet.
            patch = _newest_variant(patch)
            stop = self._try(patch, allow_untested=True, keep=False)
            kind = self._kind(patch, stop) if stop else "untested"
            findings += [one for one in stop.findings if one.id in _CONFLICTS] if stop else []
        else:
            kind = self._kind(patch, stop)
        if kind == "upstream":
            message = f"{patch.id} is already upstream: this release has all of its changes."
            hint = "Leave it out. The files match RECORD, so there is nothing to adopt."
            findings = [replace(findings[0], message=message, hint=hint)]
        elif edited := self._base.explained(patch, findings):
            findings = edited
        elif kind == "conflict" or findings[-1].id == "patch.no-baseline":
            findings[-1] = self._with_rebase(patch, findings[-1])
        return Verdict(kind, findings)

    def _try(self, patch: Patch, allow_untested: bool, *, keep: bool = True) -> Stop | None:
        verifiable = patch.id in self._verifiable
        try:
            with self._plan.attempt(keep=keep):
                if self._adopt:
                    self._plan.adopt(patch)
                self._plan.apply(patch, allow_untested=allow_untested, verifiable=verifiable)
        except Stop as stop:
            return stop
        return None

    def _kind(self, patch: Patch, stop: Stop) -> Kind:
        ids = {finding.id for finding in stop.findings}
        if isinstance(stop, AlreadyPresent) and self._is_stock(patch):
            if isinstance(stop, PartlyPresent):
                return "conflict"
            return "upstream" if self._is_in_release(patch) else "refused"
        if ids == {"patch.not-needed"}:
            return "not-needed"
        return "refused" if ids.isdisjoint(_CONFLICTS) else "conflict"

    def _is_stock(self, patch: Patch) -> bool:
        return all(self._base.is_stock(place) for place in patch.places())

    def _is_in_release(self, patch: Patch) -> bool:
        """Whether its changes are there without any other patch."""
        with contextlib.suppress(Stop), self._plan.attempt(keep=False):
            self._plan.revert_all()
            stop = self._try(patch, allow_untested=True)
            return type(stop) is AlreadyPresent
        return False

    def _with_rebase(self, patch: Patch, finding: Finding) -> Finding:
        source = self._sources.get(patch.id)
        if not source or not os.path.exists(source.name):  # bundled, or from a URL
            return finding
        command = self._workspace.target.command("rebase", source.name)
        return replace(finding, hint=f"Carry it over to this release:\n{command}")

    def _hook_is_intact(self, patch: Patch) -> Finding | None:
        folders = [one for one in bundled_patches() if one.id == patch.id]
        if not any(repairs_an_intact_hook(one, self._workspace.installs) for one in folders):
            return None
        message = f"{patch.id} is not needed: {HOOK} is intact in this NxDI."
        hint = "Leave it out. It is for NxDI installed from source."
        return Finding("patch.not-needed", "error", patch.id, message, hint)


def _newest_variant(patch: Patch) -> Patch:
    """The patch as it is on the last baseline of each package."""
    parts = []
    for part in patch.parts:
        last = part.baselines[-1:]
        edits = part.edits_on(last[0].name if last else "")
        parts.append(replace(part, edits=[replace(e, only_on=[]) for e in edits], baselines=last))
    return replace(patch, parts=parts)
