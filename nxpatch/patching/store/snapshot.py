"""Saves an environment's files before a user's command runs, and puts them back afterwards."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nxpatch.files.cache import cache_folder
from nxpatch.patching.content import MAX_FILE_BYTES, File
from nxpatch.patching.record import RecordFile
from nxpatch.patching.store import disk
from nxpatch.patching.store.ledger import Store, encode_document

_SECOND = 10**9
_BLOCK = 1 << 20
_ROOM_FOR_LARGE_FILES = 1 << 30
# The copy is stored inverted, so that a script's `grep -rl TEXT | xargs sed -i` passes over it.
_INVERTED = bytes(reversed(range(256)))


class SavedFile(NamedTuple):
    """A file, folder or symbolic link as it was when the snapshot was taken."""

    mode: int
    owner: int
    group: int
    size: int
    inode: int
    modified_at: int
    changed_at: int
    link: str = ""
    offset: int = -1  # of its bytes in the snapshot's copy; -1 if it is too large to copy
    held: str = ""  # the name of the snapshot's hard link to it

    @classmethod
    def of(cls, path: str) -> SavedFile:
        s = os.lstat(path)
        link = os.readlink(path) if stat.S_ISLNK(s.st_mode) else ""
        times = (s.st_mtime_ns, s.st_ctime_ns)
        return cls(s.st_mode, s.st_uid, s.st_gid, s.st_size, s.st_ino, *times, link)


class Snapshot:
    """The saved state of some folders. While its index exists, a command may have changed them."""

    def __init__(
        self, store: Store, id: str, roots: list[str], saved: dict[str, SavedFile]
    ) -> None:
        self.id = id
        self._store, self._roots, self._saved = store, roots, saved
        self._folder = store.snapshot.parent
        self._copy = self._folder / "copy"

    @classmethod
    def take(cls, store: Store, id: str, roots: Iterable[Path]) -> Snapshot:
        """Call with the store locked."""
        snapshot = cls(store, id, [str(root) for root in roots], {})
        try:
            snapshot._save()
        except BaseException:
            with contextlib.suppress(OSError):
                discard(store)
                disk.remove_if_empty(store.folder)
            raise
        return snapshot

    @classmethod
    def read(cls, store: Store) -> Snapshot:
        def whole(name: str) -> str:
            return os.path.normpath(os.path.join(store.site, name))

        def convert(body: dict[str, Any]) -> Snapshot:
            saved = {whole(name): SavedFile(*row) for name, row in body["files"].items()}
            return cls(store, body["patches"][0], [whole(one) for one in body["roots"]], saved)

        return store.read_document(store.snapshot, convert)

    def changed(self) -> list[Path]:
        """The files and links that were changed, added or deleted, also behind a link."""
        touched = {path for path in self._touched() if self._differs(path)}
        links = (path for path, old in self._saved.items() if old.link)
        behind = {path: os.path.realpath(path) for path in links}
        through = {path for path, real in behind.items() if real in touched}
        # What a link leads to is named by the link, unless it is the environment's own file.
        foreign = {behind[path] for path in through}.intersection(self._roots)
        return [Path(path) for path in sorted((touched | through) - foreign)]

    def put_back(self, spared: Collection[str] = ()) -> list[Path]:
        """May be cut short and run again. Returns the files of which it had no copy."""
        self._regain_access(spared)
        touched = [path for path in self._touched() if path not in spared]
        touched = [path for path in touched if path != str(self._store.folder)]
        sources = [Path(path) for path in touched if self._differs(path)]
        lost = []
        # Deletions come first, since they make room on a full disk.
        for path in reversed(touched):
            if path not in self._saved:
                _remove(path)
        for path in touched:
            if path in self._saved and not self._restore(path, self._saved[path]):
                lost.append(Path(path))
        for bytecode in disk.bytecode_of(sources):
            if str(bytecode) not in self._saved:
                disk.remove(bytecode)
        # Folders get their modes last, since one may have been read-only.
        for path in reversed(touched):
            if path in self._saved and stat.S_ISDIR(self._saved[path].mode):
                _restore_status(path, self._saved[path])
        disk.sync_folders(Path(path).parent for path in touched)
        discard(self._store)
        return lost

    def put_back_after_crash(self) -> None:
        """Much may have happened since: an installer's work stays, and other edits are copied."""
        spared = self._installed_since()
        # An nxpatch that knows no snapshots may have applied a patch since.
        spared.update(path for path in self._touched() if path.startswith(f"{self._store.folder}/"))
        for path in self.changed():
            if str(path) not in spared:
                copy = kept_after_crash(self.id) / path.relative_to(path.anchor)
                with contextlib.suppress(OSError):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, copy)
        self.put_back(spared)

    def _regain_access(self, spared: Collection[str]) -> None:
        """The command may have shut its own user out, as `cp -r` from a read-only source does."""
        for path in self._paths() if os.geteuid() != 0 else ():
            for one in (path, f"{path}/__pycache__") if path not in spared else ():
                with contextlib.suppress(OSError):
                    mode = os.lstat(one).st_mode
                    needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
                    if mode & needed != needed:
                        os.chmod(one, stat.S_IMODE(mode) | needed)

    def _save(self) -> None:
        discard(self._store)
        disk.make_folder(self._store.folder)
        disk.make_folder(self._folder)
        statuses = {path: os.lstat(path) for path in self._paths(follow_links=True)}
        files = {path: s.st_size for path, s in statuses.items() if stat.S_ISREG(s.st_mode)}
        too_large = self._too_large(files)
        with open(self._copy, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
            for path, status in statuses.items():
                offset, held = -1, ""
                if path in files and path not in too_large:
                    offset = copy.tell()
                    with open(path, "rb") as file:
                        while block := file.read(_BLOCK):
                            copy.write(block.translate(_INVERTED))
                # Through this link, a write in place is undone in uv's cache as well.
                if path in too_large or (path in files and status.st_nlink > 1):
                    with contextlib.suppress(OSError):
                        os.link(path, self._folder / str(len(self._saved)))
                        held = str(len(self._saved))
                self._saved[path] = SavedFile.of(path)._replace(offset=offset, held=held)
            copy.flush()
            os.fsync(copy.fileno())
        self._write_index()

    def _too_large(self, sizes: dict[str, int]) -> set[str]:
        """Of the files that no patch could hold, the smallest are copied while there is room."""
        large = {path: size for path, size in sizes.items() if size > MAX_FILE_BYTES}
        free = shutil.disk_usage(self._folder).free - sum(sizes.values()) + sum(large.values())
        room = min(_ROOM_FOR_LARGE_FILES, free // 2)
        return {
            path
            for path in sorted(large, key=large.__getitem__)
            if (room := room - large[path]) < 0
        }

    def _write_index(self) -> None:
        site, prefix = str(self._store.site), str(self._store.prefix)

        def name(path: str) -> str:
            """Relative within the environment, so that the environment may be moved."""
            if path.startswith(f"{site}/"):
                return path[len(site) + 1 :]
            return os.path.relpath(path, site) if path.startswith(f"{prefix}/") else path

        files = {name(path): saved for path, saved in self._saved.items()}
        body = {"patches": [self.id], "roots": [name(one) for one in self._roots], "files": files}
        draft = self._folder / "index.new"
        disk.create(draft, File(encode_document(body)), self._folder)
        os.replace(draft, self._store.snapshot)
        disk.sync_folders([self._folder, self._store.folder, self._store.site])

    def _paths(self, *, follow_links: bool = False) -> Iterator[str]:
        """With `follow_links`, the modules and packages behind links become roots too."""
        seen = {str(self._folder)}
        for root in self._roots:
            waiting = [root] if os.path.lexists(root) else []
            while waiting:
                if (path := waiting.pop()) in seen:
                    continue
                seen.add(path)
                yield path
                if os.path.islink(path):
                    if follow_links and _leads_to_code(path):
                        self._add_root(os.path.realpath(path))
                elif os.path.isdir(path):
                    waiting += [f"{path}/{one}" for one in os.listdir(path) if one != "__pycache__"]

    def _add_root(self, path: str) -> None:
        if path not in self._saved and not path.startswith(f"{self._store.site.resolve()}/"):
            self._roots.append(path)

    def _touched(self) -> list[str]:
        """Every path whose status is not the saved one, parents first."""
        now = {path: SavedFile.of(path)[:8] for path in self._paths()}
        gone_or_changed = (path for path, old in self._saved.items() if now.get(path) != old[:8])
        return sorted({*gone_or_changed, *(now.keys() - self._saved.keys())})

    def _differs(self, path: str) -> bool:
        old = self._saved.get(path)
        now = SavedFile.of(path) if os.path.lexists(path) else None
        if all(one is None or stat.S_ISDIR(one.mode) for one in (old, now)):
            return False
        if (
            old is None
            or now is None
            or (old.link, old.mode & 0o100) != (now.link, now.mode & 0o100)
        ):
            return True
        return stat.S_ISREG(old.mode) and not self._has_old_bytes(path, old)

    def _has_old_bytes(self, path: str, old: SavedFile) -> bool:
        if not os.path.isfile(path) or os.path.getsize(path) != old.size:
            return False
        if old.offset < 0:
            # An image's layer keeps whole seconds only.
            times = (old.modified_at, old.modified_at // _SECOND * _SECOND)
            return os.stat(path).st_mtime_ns in times
        with open(path, "rb") as file:
            return all(block == file.read(len(block)) for block in self._blocks(old))

    def _blocks(self, old: SavedFile) -> Iterator[bytes]:
        with open(self._copy, "rb") as copy:
            copy.seek(old.offset)
            for start in range(0, old.size, _BLOCK):
                yield copy.read(min(_BLOCK, old.size - start)).translate(_INVERTED)

    def _restore(self, path: str, old: SavedFile) -> bool:
        now = SavedFile.of(path) if os.path.lexists(path) else None
        if now and (stat.S_IFMT(now.mode), now.link) != (stat.S_IFMT(old.mode), old.link):
            _remove(path)
            now = None
        if stat.S_ISREG(old.mode):
            return self._restore_file(path, old, now)
        if stat.S_ISDIR(old.mode):
            if now is None:
                os.mkdir(path)
            return True
        if now is None and old.link:
            os.symlink(old.link, path)
        elif now is None:
            return False
        _restore_status(path, old)
        return True

    def _restore_file(self, path: str, old: SavedFile, now: SavedFile | None) -> bool:
        held = str(self._folder / old.held) if old.held else ""
        # The script may have replaced the snapshot's link, as `sed -i` does.
        held = held if held and (old.offset >= 0 or self._has_old_bytes(held, old)) else ""
        original = held or path
        if not self._has_old_bytes(original, old):
            if old.offset < 0:
                return False
            # Another file that was put here may have other names, which must keep its bytes.
            if now and now.inode != old.inode:
                os.unlink(path)
            _write_in_place(original, self._blocks(old))
        _restore_status(original, old)
        if held and not (os.path.exists(path) and os.path.samefile(path, original)):
            _remove(path)
            os.link(original, path)
        return True

    def _installed_since(self) -> set[str]:
        """The files of each package whose RECORD has changed, as it was and as it is."""
        spared: set[str] = set()
        for path in self._touched():
            if path.endswith(".dist-info/RECORD") and self._differs(path):
                site, old = Path(path).parents[1], self._saved.get(path)
                data = b"".join([*self._blocks(old), b"\n"]) if old and old.offset >= 0 else b""
                data += Path(path).read_bytes() if os.path.isfile(path) else b""
                for row in RecordFile(data):
                    file = Path(os.path.normpath(site / row))
                    spared.update(map(str, (file, *file.parents)))
        return spared


def kept_after_crash(id: str) -> Path:
    """The folder for copies of the files that recovery overwrites."""
    return cache_folder() / "interrupted" / id


def recover(store: Store) -> list[str]:
    """Undo what the command of an interrupted `new` did. Returns the id of its patch."""
    if not store.snapshot.exists():
        discard(store)
        return []
    snapshot = Snapshot.read(store)
    snapshot.put_back_after_crash()
    return [snapshot.id]


def discard(store: Store) -> None:
    if store.snapshot.parent.exists():
        disk.remove(store.snapshot)
        disk.sync_folders([store.snapshot.parent])
        shutil.rmtree(store.snapshot.parent)
        disk.remove_if_empty(store.folder)


def _leads_to_code(link: str) -> bool:
    if os.path.isdir(link):
        return os.path.isfile(f"{link}/__init__.py")
    return os.path.isfile(link) and os.path.basename(os.path.dirname(link)) != "bin"


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        disk.remove(Path(path))


def _write_in_place(path: str, blocks: Iterable[bytes]) -> None:
    if os.path.exists(path) and not os.access(path, os.W_OK):
        os.chmod(path, 0o600)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.writelines(blocks)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def _restore_status(path: str, old: SavedFile) -> None:
    now = SavedFile.of(path)
    # Only the owner may set these, and another user's file cannot be given back to them.
    with contextlib.suppress(PermissionError):
        if (now.owner, now.group) != (old.owner, old.group):
            os.lchown(path, old.owner, old.group)
    with contextlib.suppress(PermissionError):
        if now.mode != old.mode and not old.link:
            os.chmod(path, stat.S_IMODE(old.mode))
        if now.modified_at != old.modified_at and stat.S_ISREG(old.mode):
            os.utime(path, ns=(old.modified_at, old.modified_at))
