"""Turns edits to an installed package into a patch folder."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nxpatch.commands.shared.changing import ChangeRun, Progress, flags, refuse
from nxpatch.commands.shared.reporting import open_target, reporting
from nxpatch.environment.distributions import normalise
from nxpatch.files.text import AnyPath
from nxpatch.patching.authoring.edited import (
    edited_paths,
    is_candidate,
    is_under,
    present_files,
    write_folder,
)
from nxpatch.patching.authoring.originals import Originals, write_snapshot
from nxpatch.patching.command_line import CommandLine
from nxpatch.patching.content import READABLE, File, Place, hash_of
from nxpatch.patching.definition.manifest import FILE_NAME, check_id
from nxpatch.patching.definition.sources import PatchFolder
from nxpatch.patching.guards import syntax_errors
from nxpatch.patching.installs import Install, top_level
from nxpatch.patching.plan.layers import layers_by_file
from nxpatch.patching.plan.plan import Plan
from nxpatch.patching.record import RecordFile
from nxpatch.patching.store.workspace import Workspace
from nxpatch.report.errors import BadInput, Stop
from nxpatch.report.model import Finding, Report, indented

_SNAPSHOT = "originals.zip"


@reporting("new")
def new(
    id: str,
    *,
    package: str,
    python: AnyPath | None = None,
    into: AnyPath | None = None,
    originals: Iterable[AnyPath] = (),
    only: Iterable[str] = (),
    summary: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """With no edits yet, this saves the package's files, so that a second call can compare."""
    target = open_target(python)
    try:
        check_id(id)
    except ValueError as error:
        raise BadInput("usage", id, f"{error}.") from None
    folder = Path(into or ".", id)
    sources, chosen = [Path(one) for one in originals], list(only)
    words = ["new", id, *flags(package=package, into=into, summary=summary)]
    words += flags(original=sources, only=chosen)
    run = ChangeRun(CommandLine(target, words), progress=progress, ids=[id])
    with run.collecting_refusals(), run.workspace() as workspace:
        _check_unused(id, folder, workspace)
        install = workspace.installs.require(normalise(package))
        snapshot = [folder / _SNAPSHOT] if (folder / _SNAPSHOT).exists() else []
        with contextlib.closing(Originals([*snapshot, *sources])) as found:
            patch = _NewPatch(run, workspace, install, folder, found)
            patch.check_only(chosen)
            patch.warn_of_covered_edits(chosen)
            if paths := patch.edited(chosen, compare=bool(snapshot or sources)):
                patch.finish(paths, summary or f"Local changes to {install.name}")
            elif snapshot or sources:
                message = f"No file of {install.name} has been edited, so there is no patch."
                raise Stop(Finding("new.no-edits", "error", install.name, message))
            else:
                patch.start()
    return run.report()


def _check_unused(id: str, folder: Path, workspace: Workspace) -> None:
    if folder.exists() and {one.name for one in folder.iterdir()} - {_SNAPSHOT, "originals.part"}:
        message = f"{folder} is there already, and is not empty."
        raise Stop(Finding("new.exists", "error", id, message, "Choose another id, or --into."))
    if any(entry.id == id and entry.live for entry in workspace.survey.entries):
        message = f"A patch with the id {id} is applied already."
        raise Stop(Finding("new.exists", "error", id, message, "Choose another id."))


def _check_same(workspace: Workspace, plan: Plan) -> None:
    for place, file in workspace.changes(plan).items():
        if hash_of(file) != hash_of(workspace.file(place)):
            message = f"It does not give exactly your {place.path}."
            raise Stop(Finding("new.not-recorded", "error", place.path, message))


@dataclass
class _NewPatch:
    """The patch that `new` is making from the edits to one package."""

    run: ChangeRun
    workspace: Workspace
    install: Install
    folder: Path
    originals: Originals

    def __post_init__(self) -> None:
        self._present = present_files(self.workspace.installs, self.install)
        self._beneath = {
            place.path: layers
            for place, layers in layers_by_file(self.workspace.survey.entries).items()
            if place.package == self.install.name
        }
        self._expected: dict[str, str] = {}

    def check_only(self, only: list[str]) -> None:
        record = self.install.record
        paths = [*self._present, *self._beneath, *(record.code_paths() if record else ())]
        for one in only:
            # Without RECORD, a deleted file is not listed anywhere.
            deleted = record is None and self.install.root(top_level(one))
            if not deleted and not any(is_under(path, one) for path in paths):
                message = f"{self.install.name} has no file or folder {one}."
                hint = "Give a path that starts at the import name, as pkg/module.py does."
                raise BadInput("usage", "--only", message, hint)

    def warn_of_covered_edits(self, only: list[str]) -> None:
        """Edits made before a file was patched count as its original from then on."""
        stamp = self.workspace.ledger.stamps.get(self.install.name)
        if not (self._beneath and stamp and stamp.record):
            return
        shipped = RecordFile(self.workspace.saved(stamp.record))
        covered = {
            path: [entry.id for entry, _ in layers]
            for path, layers in self._beneath.items()
            if layers[0][1].before != shipped.sha256(path) and is_candidate(path, only)
        }
        if covered:
            ids = dict.fromkeys(id for ids in covered.values() for id in ids)
            message = (
                "These files were edited before they were patched, and those edits are left out:"
                + indented(sorted(covered))
            )
            hint = "To take them in, run this first:\n"
            hint += self.workspace.target.command("revert", *ids)
            self.run.findings.append(
                Finding("new.left-out", "warning", self.install.name, message, hint)
            )

    def edited(self, only: list[str], *, compare: bool) -> list[str]:
        """Where RECORD does not list the code, only originals can say what was edited."""
        if record := self.install.record:
            known = {path: record.sha256(path) for path in record.code_paths()}
        elif compare:
            tops = {top_level(path) for path in self._present}
            known = dict(self.originals.hashes(sorted(tops)))
            if not known:
                message = f"The originals that were named hold no file of {self.install.name}."
                raise BadInput("input.invalid", "--original", message)
        else:
            return []
        known |= {path: layers[-1][1].after for path, layers in self._beneath.items()}
        self._expected = {path: digest for path, digest in known.items() if digest}
        return edited_paths(self.install, self._present, self._expected, only)

    def start(self) -> None:
        install, run = self.install, self.run
        self.folder.mkdir(parents=True, exist_ok=True)
        write_snapshot(self.folder / _SNAPSHOT, self._present)
        roots = sorted({str(install.root(top_level(path))) for path in self._present})
        message = f"Saved {install.name} as it is now. Make your edits in:{indented(roots)}"
        hint = f"Then run this again, to write the patch:\n{run.command.again()}"
        run.findings.append(Finding("new.started", "ok", run.ids[0], message, hint))
        if install.record is None:
            message = f"RECORD cannot say whether {install.name} has been edited already."
            hint = "If it has, remove the new folder and name a clean copy with --original."
            run.findings.append(Finding("new.no-record", "info", install.name, message, hint))
        elif any(one.is_symlink() or one.stat().st_nlink > 1 for one in self._present.values()):
            message = (
                f"The files of {install.name} are links, as uv and conda make them. An editor that "
                "writes in place changes their cache and other environments too."
            )
            hint = "Reinstall the package first, with uv's --link-mode copy or conda's --copy."
            run.findings.append(Finding("new.linked", "warning", install.name, message, hint))

    def finish(self, paths: list[str], summary: str) -> None:
        install, id = self.install, self.run.ids[0]
        before = self._before(paths)
        edits = {place.path: (file, self.workspace.file(place)) for place, file in before.items()}
        sources = {path: new.data for path, (_, new) in edits.items() if new}
        refuse(syntax_errors(self.workspace.target, sources))
        requires = {entry.id: None for path in paths for entry, _ in self._beneath.get(path, ())}
        origin = f"Edits to an installed {install.name} {install.version}"
        head = {"id": id, "summary": summary, "origin": origin, "requires": list(requires)}
        write_folder(self.folder, head, install, edits)
        (self.folder / _SNAPSHOT).unlink(missing_ok=True)
        message = f"Wrote {self.folder / FILE_NAME}, which changes:{indented(paths)}"
        hint = "Fill in its summary and origin. In another environment, run:\nnxpatch apply "
        hint += shlex.quote(os.path.join(".", self.folder))
        self.run.findings.append(Finding("new.written", "ok", id, message, hint))
        self._record(before)
        self.run.details.update(folder=str(self.folder), files=paths)

    def _before(self, paths: list[str]) -> dict[Place, File | None]:
        found: dict[Place, File | None] = {}
        for place in (Place(self.install.name, path) for path in paths):
            digest, now = self._expected.get(place.path), self.workspace.file(place)
            if digest is None:
                found[place] = None
            elif (data := self._original(place, digest)) is not None:
                found[place] = File(data, now.mode if now else READABLE)
        if missing := [path for path in paths if Place(self.install.name, path) not in found]:
            pin = f"{self.install.name}=={self.install.version}"
            message = (
                f"These files were edited, but their originals are not at hand:{indented(missing)}"
            )
            hint = (
                "Name the wheel, or a folder or file with backups, with --original. "
                "Or leave files out with --only. Get the wheel from the index that it came from:\n"
                + shlex.join(["pip", "download", "--no-deps", pin])
            )
            raise Stop(Finding("new.no-original", "error", self.install.name, message, hint))
        return found

    def _original(self, place: Place, digest: str) -> bytes | None:
        if place.path in self._beneath:
            return self.workspace.saved(digest)
        return self.originals.find(place.path, digest, self.workspace.path(place))

    def _record(self, before: dict[Place, File | None]) -> None:
        """Enter the edits in the ledger, which also proves that the new folder gives them."""
        workspace, id = self.workspace, self.run.ids[0]
        plan = workspace.plan()
        try:
            source = PatchFolder.read(self.folder)
            patch, _ = source.load(workspace.installs, {*workspace.patched, *before})
            plan.assume(before)
            plan.apply(patch)
            _check_same(workspace, plan)
            self.run.write(workspace, plan)
        except Stop as stop:
            message = f"{id} is not recorded as applied here. {stop}"
            self.run.findings.append(Finding("new.not-recorded", "warning", id, message))
            return
        message = f"{id} is recorded as applied here, so revert takes your edits out."
        self.run.findings.append(Finding("patch.applied", "ok", id, message))
