"""Says which patches are applied and whether they are intact. Read-only, and cheap."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from nxpatch.environment.interpreter import Target
from nxpatch.patching.installs import Installs
from nxpatch.patching.ledger import Entry, Ledger
from nxpatch.patching.store import Store
from nxpatch.patching.survey import Survey, take_survey
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, PatchStatus, indented


class Inspection(NamedTuple):
    findings: list[Finding]
    patches: list[PatchStatus]  # those in the ledger, lowest first
    files: dict[str, dict[str, str | None]]  # by patch and path, the SHA-256 on disk now

    @property
    def unreadable(self) -> bool:
        """Then no patch may be called not applied."""
        return bool(self.findings) and not self.patches


def inspect(target: Target) -> Inspection:
    store = Store(target)
    if not os.path.lexists(store.folder):
        return Inspection([], [], {})
    with store.locked(shared=True):
        try:
            return _inspect(target, store)
        except Stop as stop:
            return Inspection(list(stop.findings), [], {})


def _interrupted(id: str, target: Target) -> Finding:
    message = f"A run that was changing {id} was interrupted, so its files may be a mix."
    hint = "Run that command again. Any apply or revert recovers first, such as:\n"
    hint += target.command("revert", id)
    return Finding("patch.interrupted", "error", id, message, hint)


def _inspect(target: Target, store: Store) -> Inspection:
    journal = None if store.in_own_run else store.open_journal()
    unfinished = store.read_document(journal, lambda body: list(body["patches"])) if journal else []
    ledger = store.read_ledger()
    installs = Installs(target)
    survey = take_survey(ledger, installs)
    result = Inspection([], [], {})
    for entry in survey.entries:
        state = survey.state(entry)
        # Half-written files make the other patches on them look lost or modified.
        if entry.id in unfinished or (journal and state != "applied"):
            state = "interrupted"
            result.findings.append(_interrupted(entry.id, target))
        else:
            result.findings.append(_describe(entry, survey, installs))
        result.patches.append(PatchStatus(entry.id, state, entry.summary))
        result.files[entry.id] = {layer.path: survey.hashes[layer.place] for layer in entry.layers}
    for id in unfinished:
        if id not in result.files:
            result.findings.append(_interrupted(id, target))
            result.patches.append(PatchStatus(id, "interrupted"))
            result.files[id] = {}
    if not journal:
        result.findings.extend(_check_backups(store, Ledger(survey.entries, ledger.stamps)))
    return result


def _check_backups(store: Store, ledger: Ledger) -> list[Finding]:
    try:
        for digest in set(ledger.objects()):
            # The backup of a private file is private too.
            with contextlib.suppress(PermissionError):
                store.read_object(digest)
    except Stop as stop:
        return list(stop.findings)
    return []


def _describe(entry: Entry, survey: Survey, installs: Installs) -> Finding:
    command = installs.target.command
    state = survey.state(entry)
    if state == "modified":
        paths = [layer.path for layer in entry.live if layer.place in survey.modified]
        message = f"{entry.id} is modified: its files were edited since.{indented(paths)}"
        hint = "`nxpatch new` makes the edits a patch of their own. "
        hint += "To put this one back as it was, and keep a copy of the edits:\n"
        hint += command("apply", entry.id, "--force")
        return Finding("patch.modified", "error", entry.id, message, hint)
    if state == "lost":
        packages = sorted({layer.package for layer in entry.layers if layer.lost})
        causes = "; ".join(_cause(name, entry.versions[name], installs) for name in packages)
        message = f"{entry.id} is lost: {causes}."
        return Finding("patch.lost", "error", entry.id, message, command("apply", entry.id))
    return Finding("patch.applied", "ok", entry.id, f"{entry.id} is applied and intact.")


def _cause(package: str, version: str, installs: Installs) -> str:
    install = installs.get(package)
    if install is None:
        return f"{package} is no longer installed"
    if install.version != version:
        return f"{package} went from {version} to {install.version}"
    return f"{package} was reinstalled, or its files were put back"
