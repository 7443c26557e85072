"""What nxpatch has applied to an environment, as docs/formats.md describes it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple


class Place(NamedTuple):
    """A file, named without regard to where the environment is."""

    package: str  # normalised
    path: str  # starts at the top-level import name, as in RECORD


class Layer(NamedTuple):
    """What one patch did to one file."""

    package: str
    path: str
    before: str | None  # SHA-256; None where there is no file
    after: str | None
    mode: int | None = None  # the earlier mode, if the patch changed it or deleted the file
    link: str = ""  # where the earlier file pointed, if it was a symbolic link
    lost: bool = False

    @property
    def place(self) -> Place:
        return Place(self.package, self.path)


class Entry(NamedTuple):
    """One applied patch."""

    id: str
    summary: str
    definition: str  # SHA-256 of the stored patch
    versions: dict[str, str]  # of each package, when the patch was applied
    baselines: dict[str, str]  # the baseline whose changes were used, by package
    requires: list[str]
    conflicts: list[str]
    layers: list[Layer]

    @property
    def live(self) -> list[Layer]:
        return [layer for layer in self.layers if not layer.lost]


class Stamp(NamedTuple):
    """Tells one install of a package from the next."""

    version: str
    contents: str
    record: str | None  # SHA-256 of RECORD as the installer left it


class Ledger(NamedTuple):
    entries: list[Entry]  # in the order of stacking, lowest first
    stamps: dict[str, Stamp]

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Ledger:
        entries = [
            Entry(**{**entry, "layers": [Layer(**layer) for layer in entry["layers"]]})
            for entry in document["patches"]
        ]
        return cls(entries, {name: Stamp(**stamp) for name, stamp in document["packages"].items()})

    def to_json(self) -> dict[str, Any]:
        return {
            "patches": [
                {**entry._asdict(), "layers": [layer._asdict() for layer in entry.layers]}
                for entry in self.entries
            ],
            "packages": {name: stamp._asdict() for name, stamp in sorted(self.stamps.items())},
        }

    def objects(self) -> Iterator[str]:
        """The hashes of everything that must be in the store."""
        for entry in self.entries:
            yield entry.definition
            for layer in entry.live:
                yield from filter(None, (layer.before, layer.after))
        yield from filter(None, (stamp.record for stamp in self.stamps.values()))


def stacks(entries: Iterable[Entry]) -> dict[Place, list[tuple[Entry, Layer]]]:
    """The layers that are on each file, lowest first."""
    found: dict[Place, list[tuple[Entry, Layer]]] = {}
    for entry in entries:
        for layer in entry.live:
            found.setdefault(layer.place, []).append((entry, layer))
    return found
