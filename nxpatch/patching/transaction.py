"""Writes a set of files, all or nothing: journal, stage, fsync, rename, commit."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nxpatch.patching import durable
from nxpatch.patching.bytecode import bytecode_of
from nxpatch.patching.content import File, hash_of, hash_on_disk, read_file
from nxpatch.patching.journal import Journal, Step, recover
from nxpatch.patching.store import Store

_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK, errno.EXDEV)


class Write(NamedTuple):
    path: Path
    file: File | None  # None deletes it
    record: Path | None = None  # the RECORD that lists it


def transact(
    store: Store, patches: list[str], writes: Sequence[Write], confirm: Callable[[], None] | None
) -> None:
    """Call with the store locked. `confirm` sees the new files, and raises to have them undone."""
    steps = [
        Step(number, write.path, hash_on_disk(write.path), hash_of(write.file), write.record)
        for number, write in enumerate(writes)
    ]
    parents = {write.path.parent for write in writes if write.file}
    missing = {one for parent in parents for one in (parent, *parent.parents) if not one.exists()}
    journal = Journal(store, patches, steps, sorted(missing - {store.folder}))
    with _signals(signal.SIG_BLOCK):
        try:
            journal.write()
            _stage(journal, writes)
            _swap(journal)
            if confirm:
                with _signals(signal.SIG_UNBLOCK):
                    confirm()
            _heed_signals()
            os.replace(store.journal, store.committed)
        except BaseException:
            with contextlib.suppress(OSError):
                recover(store)
            raise
        # The change is made, so neither a fault in tidying up nor Ctrl-C may report it undone.
        for _ in range(2):
            with contextlib.suppress(OSError):
                durable.sync_folders([store.folder])
                recover(store)
        if signal.SIGINT in signal.sigpending():
            signal.sigwait({signal.SIGINT})


def _stage(journal: Journal, writes: Sequence[Write]) -> None:
    for folder in journal.folders:
        durable.make_folder(folder)
    for step, write in zip(journal.steps, writes, strict=True):
        _heed_signals()
        if write.file:
            replaces = step.before is not None
            durable.create(step.staged, write.file, step.path if replaces else step.path.parent)
            if replaces:
                _set_aside(step)
    durable.sync_folders(
        path.parent for path in (*journal.folders, *(write.path for write in writes))
    )


def _set_aside(step: Step) -> None:
    """A second name for the old file, so that its first is never missing."""
    try:
        os.link(step.path, step.aside, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        if old := read_file(step.path):
            durable.create(step.aside, old, step.path)


def _swap(journal: Journal) -> None:
    for step in journal.steps:
        if step.after is None:
            os.replace(step.path, step.aside)
        else:
            os.replace(step.staged, step.path)
    # A server that started meanwhile may have compiled an old file again.
    for path in bytecode_of(step.path for step in journal.steps):
        durable.remove(path)
    durable.sync_folders(step.path.parent for step in journal.steps)


@contextlib.contextmanager
def _signals(how: int) -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(how, _STOPPING)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _heed_signals() -> None:
    """The signal itself is delivered once the files are back as they were."""
    if any(signal.getsignal(one) != signal.SIG_IGN for one in signal.sigpending() & _STOPPING):
        raise KeyboardInterrupt
