"""Holds the ledger against the files on disk."""

from __future__ import annotations

from typing import NamedTuple

from nxpatch.patching.installs import Install, Installs
from nxpatch.patching.ledger import Entry, Layer, Ledger, Place, stacks
from nxpatch.report.model import PatchState


class Survey(NamedTuple):
    entries: list[Entry]  # the ledger's, with each layer that is gone marked as lost
    modified: set[Place]
    reinstalled: set[str]
    hashes: dict[Place, str | None]

    def state(self, entry: Entry) -> PatchState:
        if any(layer.place in self.modified for layer in entry.live):
            return "modified"
        return "lost" if any(layer.lost for layer in entry.layers) else "applied"


def take_survey(ledger: Ledger, installs: Installs) -> Survey:
    places = {layer.place for entry in ledger.entries for layer in entry.layers}
    hashes = {place: installs.hash(place) for place in places}
    # An editable install's checkout may be gone.
    reinstalled = {place.package for place in places if installs.locate(place) is None}
    for name, stamp in ledger.stamps.items():
        install = installs.get(name)
        if not install or (install.version, install.contents) != (stamp.version, stamp.contents):
            reinstalled.add(name)
    lost: set[tuple[str, Place]] = set()
    modified = set()
    for place, stack in stacks(ledger.entries).items():
        layers = [layer for _, layer in stack]
        present = _layers_present(layers, hashes[place])
        if place.package in reinstalled:
            survives = _survives(installs.get(place.package), layers[0], hashes[place])
            present = (present or 0) if survives else 0
        if present is None:
            modified.add(place)
        else:
            lost.update((entry.id, place) for entry, _ in stack[present:])
    entries = [
        entry._replace(
            layers=[
                layer._replace(lost=True) if (entry.id, layer.place) in lost else layer
                for layer in entry.layers
            ]
        )
        for entry in ledger.entries
    ]
    return Survey(entries, modified, reinstalled, hashes)


def _layers_present(layers: list[Layer], on_disk: str | None) -> int | None:
    """How many layers, from the lowest, make up the file. None if no number of them does."""
    history = [layers[0].before, *(layer.after for layer in layers)]
    return max((count for count, known in enumerate(history) if known == on_disk), default=None)


def _survives(install: Install | None, lowest: Layer, on_disk: str | None) -> bool:
    """Whether a file can still be ours after an installer has run.

    A new release may have the very bytes that a patch made, and then they are the release's.
    """
    if install is None:
        return False
    if install.editable:
        return on_disk is not None or install.locate(lowest.path) is not None
    return (
        lowest.before is None and install.record is not None and lowest.path not in install.record
    )
