"""An environment under lock: it feeds a plan with files, and carries the plan out."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from nxpatch.environment.interpreter import Target
from nxpatch.patching import permissions
from nxpatch.patching.boundary import checked_path, installed
from nxpatch.patching.bytecode import extensions_of
from nxpatch.patching.content import File, hash_of, read_file, same
from nxpatch.patching.installs import Installs, module_of
from nxpatch.patching.journal import recover
from nxpatch.patching.ledger import Place
from nxpatch.patching.model import Patch
from nxpatch.patching.plan import Plan
from nxpatch.patching.state import inspect
from nxpatch.patching.store import Store
from nxpatch.patching.survey import take_survey
from nxpatch.patching.transaction import transact
from nxpatch.patching.writes import Writes
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, indented

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def open_workspace(
    target: Target, *, read_only: bool, on_wait: Callable[[], None] | None = None
) -> Iterator[Workspace]:
    """Unless `read_only`, an interrupted run is recovered first."""
    store = Store(target)
    with store.locked(shared=read_only, on_wait=on_wait):
        recovered: list[str] = []
        if store.open_journal() and read_only:
            raise Stop(*(one for one in inspect(target).findings if one.level == "error"))
        if store.open_journal():
            permissions.check_folders([store.folder])
        if not read_only and os.access(store.folder, os.W_OK):
            recovered = recover(store)
        yield Workspace(target, store, recovered)


class Workspace:
    def __init__(self, target: Target, store: Store, recovered: list[str]) -> None:
        self.target = target
        self.store = store
        self.recovered = recovered
        self.installs = Installs(target)
        self.ledger = store.read_ledger()
        self.survey = take_survey(self.ledger, self.installs)
        self.patched = {layer.place for entry in self.survey.entries for layer in entry.live}
        self._paths: dict[Place, Path] = {}
        self._files: dict[Place, File | None] = {}

    def path(self, place: Place) -> Path:
        if place not in self._paths:
            self._paths[place] = checked_path(self.installs, place, patched=place in self.patched)
        return self._paths[place]

    def file(self, place: Place) -> File | None:
        if place not in self._files:
            self._files[place] = read_file(self.path(place))
        return self._files[place]

    def saved(self, digest: str) -> bytes:
        return self.store.read_object(digest)

    def is_as_shipped(self, place: Place) -> bool:
        record = installed(self.installs, place.package).record
        return record is not None and record.sha256(place.path) == hash_of(self.file(place))

    def is_unlisted(self, place: Place) -> bool:
        record = installed(self.installs, place.package).record
        return record is not None and place.path not in record

    def version(self, package: str) -> str:
        return installed(self.installs, package).version

    def plan(self, *, force: bool = False) -> Plan:
        return Plan(self.survey, self, force=force)

    def stored_patch(self, id: str) -> Patch | None:
        found = [entry.definition for entry in self.ledger.entries if entry.id == id]
        return Patch.decode(self.saved(found[0])) if found else None

    def changes(self, plan: Plan) -> dict[Place, File | None]:
        """The files whose bytes or mode the plan would change."""
        return {
            place: file
            for place, file in plan.stack.files.items()
            if not same(file, self.file(place))
        }

    def shadowed(self, plan: Plan) -> Iterator[Finding]:
        """What the plan changes, but `import` would find somewhere else."""
        modules = {module_of(place.path): place for place in plan.stack.files}
        for module, found in self.target.locate(modules).items():
            install = installed(self.installs, modules[module].package)
            site = install.distribution.site.resolve()
            if found and not install.editable and found.parent.resolve() != site:
                message = f"The patched {install.name} is not the one that is imported:\n  {found}"
                yield Finding("patch.shadowed", "warning", install.name, message)
        places = {self.path(place): place for place in plan.stack.files}
        if stale := [path for path in extensions_of(places) if path not in places]:
            package = places[stale[0].with_name(f"{module_of(stale[0].name)}.py")].package
            message = (
                "Python imports these compiled modules in place of the patched source, so that "
                f"part of the patch has no effect:{indented(stale)}"
            )
            hint = "Have the patch delete them too, or build the package from patched source."
            yield Finding("patch.shadowed", "warning", package, message, hint)

    def commit(
        self, plan: Plan, ids: list[str], confirm: Callable[[], None] | None = None
    ) -> dict[Place, Path]:
        """Returns where the copies of overwritten edits are."""
        writes = Writes(self, plan)
        permissions.check_writes(writes.all)
        try:
            if writes.all:
                transact(self.store, ids, writes.all, confirm)
            elif confirm:
                confirm()
        except OSError as error:
            raise self._failed(error) from None
        return writes.kept

    def _failed(self, error: OSError) -> Stop:
        subject = str(error.filename or self.store.site)
        outcome = "Everything is as it was."
        if self.store.open_journal():
            outcome = "Undoing it failed too; the next apply or revert will finish that."
        message = f"Writing failed: {error.strerror or error}. {outcome}\n  {subject}"
        id = "write.permission" if isinstance(error, PermissionError) else "write.failed"
        hint = "Free some space, and run it again." if error.errno in _NO_SPACE else ""
        return Stop(Finding(id, "error", subject, message, hint))
