"""The list of a transaction's steps, from which it can be undone or finished after a crash."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from nxpatch.patching import durable
from nxpatch.patching.bytecode import bytecode_of
from nxpatch.patching.content import File, hash_on_disk
from nxpatch.patching.store import Store, encode_document


class Step(NamedTuple):
    number: int
    path: Path
    before: str | None  # SHA-256; None where there is no file
    after: str | None
    record: Path | None  # the RECORD that lists this file

    @property
    def staged(self) -> Path:
        return self.path.with_name(f".nxpatch-{self.number}.new")

    @property
    def aside(self) -> Path:
        return self.path.with_name(f".nxpatch-{self.number}.old")

    def is_done(self) -> bool:
        """Whether the file is the one that this step put there, and can be taken back."""
        if os.path.lexists(self.staged) or hash_on_disk(self.path) != self.after:
            return False
        return self.before is None or os.path.lexists(self.aside)


class Journal(NamedTuple):
    store: Store
    patches: list[str]
    steps: list[Step]
    folders: list[Path]  # made for this transaction, parents first

    @classmethod
    def read(cls, store: Store, path: Path) -> Journal:
        def convert(body: dict[str, Any]) -> Journal:
            steps = [
                Step(number, store.site / name, before, after, record and store.site / record)
                for number, (name, before, after, record) in enumerate(body["steps"])
            ]
            return cls(store, body["patches"], steps, [store.site / one for one in body["folders"]])

        return store.read_document(path, convert)

    def write(self) -> None:
        site = f"{self.store.site}/"

        def name(path: Path | None) -> str | None:
            return str(path).removeprefix(site) if path else None

        body = {
            "patches": self.patches,
            "steps": [
                [name(one.path), one.before, one.after, name(one.record)] for one in self.steps
            ],
            "folders": [name(folder) for folder in self.folders],
        }
        store = self.store
        durable.make_folder(store.folder)
        durable.create(store.journal_draft, File(encode_document(body)), store.folder)
        os.replace(store.journal_draft, store.journal)
        durable.sync_folders([store.folder, store.site])

    def roll_back(self) -> None:
        """Takes no disk space, and may be cut short and run again."""
        records = {step.record for step in self.steps}
        # If an installer has run since, the files are its own and must not be taken back.
        reinstalled = {
            step.path
            for step in self.steps
            if step.path in records
            and not step.is_done()
            and hash_on_disk(step.path) != step.before
        }
        undo = [
            step
            for step in self.steps
            if step.is_done() and (step.record not in reinstalled or _is_orphan(step))
        ]
        self._remove_bytecode(undo)
        for step in reversed(undo):
            if step.before is None:
                durable.remove(step.path)
            else:
                os.replace(step.aside, step.path)
        self._remove_bytecode([step for step in undo if step.before is None])
        self._remove_temporaries()
        for folder in reversed(self.folders):
            durable.remove_if_empty(folder / "__pycache__")
            durable.remove_if_empty(folder)
        self._close(self.store.journal)

    def finish(self) -> None:
        """After the commit: clear away the old files, and the folders that held only those."""
        self._remove_temporaries()
        for folder in sorted({step.path.parent for step in self.steps if step.after is None}):
            if folder.name != "__pycache__":
                durable.remove_if_empty(folder / "__pycache__")
            while durable.remove_if_empty(folder):
                folder = folder.parent
        self._close(self.store.committed)

    def _remove_bytecode(self, steps: list[Step]) -> None:
        for path in bytecode_of(step.path for step in steps):
            durable.remove(path)

    def _remove_temporaries(self) -> None:
        for step in self.steps:
            # In this order, because a staged file says that the one set aside may be incomplete.
            durable.remove(step.aside)
            durable.remove(step.staged)

    def _close(self, path: Path) -> None:
        durable.sync_folders(step.path.parent for step in self.steps)
        durable.remove(path)
        durable.sync_folders([self.store.folder])


def recover(store: Store) -> list[str]:
    """Undo or finish an interrupted transaction. Returns the patches that it was about."""
    patches: list[str] = []
    if path := store.open_journal():
        journal = Journal.read(store, path)
        patches = journal.patches
        if path == store.committed:
            journal.finish()
        else:
            journal.roll_back()
    durable.remove(store.journal_draft)
    durable.remove_if_empty(store.folder)
    return patches


def _is_orphan(step: Step) -> bool:
    """A file that was added, and that the release installed since then does not have."""
    if step.before is not None or step.record is None:
        return False
    site, name = step.record.parent.parent, step.record.parent.name.partition("-")[0]
    row = os.fsencode(step.path.relative_to(site))
    return not any(row in one.read_bytes() for one in site.glob(f"{name}-*.dist-info/RECORD"))
