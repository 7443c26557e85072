"""Turns a plan into all that must be written: code, bytecode, RECORD, backups and ledger."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nxpatch.patching.boundary import installed, outside
from nxpatch.patching.bytecode import bytecode_of
from nxpatch.patching.content import READABLE, File, hash_on_disk, read_file, sha256
from nxpatch.patching.installs import Install
from nxpatch.patching.ledger import Ledger, Place, Stamp, stacks
from nxpatch.patching.plan import Plan
from nxpatch.patching.record import Record
from nxpatch.patching.store import encode_document
from nxpatch.patching.transaction import Write

if TYPE_CHECKING:
    from nxpatch.patching.workspace import Workspace


class Writes:
    def __init__(self, workspace: Workspace, plan: Plan) -> None:
        self._workspace = workspace
        self._stack = plan.stack
        self._patched = stacks(plan.stack.entries)
        self.kept: dict[Place, Path] = {}
        self.all: list[Write] = []
        if not plan.stack.files and plan.stack.entries == workspace.survey.entries:
            return
        # A file that was put back by hand still has the patch's row in RECORD.
        for place, stack in stacks(workspace.ledger.entries).items():
            same_install = place.package not in workspace.survey.reinstalled
            put_back = stack[-1][1].after != workspace.survey.hashes[place]
            if same_install and put_back and place not in workspace.survey.modified:
                plan.stack.files.setdefault(place, workspace.file(place))
        code = [self._code(place, file) for place, file in workspace.changes(plan).items()]
        self._check_nesting(code)
        self.all += self._copies(plan.overwritten)
        self.all += self._bytecode()
        self.all += code
        touched = {place.package for place in self._stack.files}
        in_use = {place.package for place in self._patched}
        stamps = {name: self._stamp(name, name in touched) for name in sorted(touched | in_use)}
        self.all += self._store(
            Ledger(self._stack.entries, {name: stamps[name] for name in in_use})
        )

    def _record_path(self, place: Place) -> Path | None:
        install = installed(self._workspace.installs, place.package)
        return install.record_path if install.record else None

    def _code(self, place: Place, file: File | None) -> Write:
        path = self._workspace.path(place)
        # A link comes back only if it still leads to the same bytes: a cache may be gone by now.
        if file and file.link:
            behind = path.parent / file.link
            if hash_on_disk(behind) != sha256(file.data):
                file = file._replace(link="")
        return Write(path, file, self._record_path(place))

    def _check_nesting(self, code: list[Write]) -> None:
        files = {write.path for write in code if write.file}
        for path in files:
            if clash := files.intersection(path.parents):
                raise outside(str(path), "the package", f", under the file {min(clash)}")

    def _bytecode(self) -> Iterator[Write]:
        for package in sorted({place.package for place in self._stack.files}):
            places = [place for place in self._stack.files if place.package == package]
            record = self._record_path(places[0])
            for path in bytecode_of(map(self._workspace.path, places)):
                if path.parent.name == "__pycache__" and path.parent.is_symlink():
                    raise outside(str(path), package, f", behind the link {path.parent}")
                yield Write(path, None, record)

    def _copies(self, overwritten: list[Place]) -> Iterator[Write]:
        for place in overwritten:
            if file := self._workspace.file(place):
                self.kept[place] = self._workspace.store.kept / sha256(file.data)[:12] / place.path
                yield Write(self.kept[place], File(file.data, file.mode))

    def _stamp(self, package: str, touched: bool) -> Stamp:
        """Also adds the package's new RECORD to the writes."""
        install = self._workspace.installs.get(package)
        assert install is not None
        if install.record is None:
            return Stamp(install.version, install.contents, None)
        old = self._workspace.ledger.stamps.get(package)
        same_install = package not in self._workspace.survey.reinstalled
        digest = old.record if old and old.record and same_install else None
        digest = digest or self._stack.save(install.record.data)
        record = self._new_record(install, install.record, digest) if touched else install.record
        return Stamp(install.version, record.fingerprint(), digest)

    def _new_record(self, install: Install, record: Record, original_digest: str) -> Record:
        files = {at: file for at, file in self._stack.files.items() if at.package == install.name}
        patched = {at.path: file and file.data for at, file in files.items() if at in self._patched}
        restored = [at.path for at in files if at not in self._patched]
        original, now = self._stack.saved(original_digest), read_file(install.record_path)
        assert original is not None and now is not None
        if install.record_path.parent.is_symlink():
            raise outside(str(install.record_path), install.name, ", behind a link")
        record = record.updated(patched, restored, Record(original.data))
        self.all.append(
            Write(install.record_path, File(record.data, now.mode), install.record_path)
        )
        return record

    def _store(self, ledger: Ledger) -> Iterator[Write]:
        store = self._workspace.store
        needed = set(ledger.objects())
        present = {path.name for path in store.objects.glob("[0-9a-f]*")}
        private = self._private_hashes()
        for digest in sorted(needed & set(self._stack.objects)):
            if digest not in present or hash_on_disk(store.objects / digest) != digest:
                mode = 0o600 if digest in private else READABLE
                yield Write(store.objects / digest, File(self._stack.objects[digest], mode))
        yield Write(
            store.ledger, File(encode_document(ledger.to_json())) if ledger.entries else None
        )
        for digest in sorted(present - needed):
            yield Write(store.objects / digest, None)

    def _private_hashes(self) -> set[str | None]:
        """The backups of files that not everyone may read."""
        return {
            digest
            for place in self._stack.files
            if (file := self._workspace.file(place)) and not file.mode & 0o004
            for _, layer in self._patched.get(place, ())
            for digest in (layer.before, layer.after)
        }
