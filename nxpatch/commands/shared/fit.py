"""Says which patches of the catalogue concern a target, without planning them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from nxpatch.environment.distributions import normalise
from nxpatch.environment.interpreter import Target
from nxpatch.environment.stack import NXDI, NXDI_MODULE
from nxpatch.environment.versions import satisfies
from nxpatch.hook.contract import HOOK, HOOK_ERRORS, check_hook
from nxpatch.patching.catalogue import bundled_ids, bundled_patches
from nxpatch.patching.command_line import CommandLine
from nxpatch.patching.content import Place
from nxpatch.patching.definition.manifest import PackageTable
from nxpatch.patching.definition.patch import ABSENT, without_empty_clauses
from nxpatch.patching.definition.sources import PatchFolder
from nxpatch.patching.installs import Installs
from nxpatch.patching.plan.layers import layers_by_file
from nxpatch.patching.store.ledger import Store
from nxpatch.report.errors import Stop

_INTACT = f"{HOOK} is intact in this NxDI."


class Fit(NamedTuple):
    """How one patch stands to a target's files."""

    kind: Literal["tested", "untested", "not-needed"]
    reason: str = ""  # a sentence, for any but "tested"


class InstalledHashes:
    """A target's files as baselines see them: on disk, and beneath the patches on them."""

    def __init__(self, target: Target, planned: Mapping[Place, str | None] | None = None) -> None:
        """With `planned`, those hashes stand in for the disk's, and the ledger is not asked."""
        self.installs = Installs(target)
        self._on_disk = functools.cache(self.installs.hash)
        self._planned = planned or {}
        self._beneath = _hashes_beneath_patches(target) if planned is None else {}

    def is_tested(self, patch: PatchFolder) -> bool:
        return not any(self._misfit(patch, package) for package in patch.manifest.package)

    def fit(self, patch: PatchFolder) -> Fit:
        misfits = (self._misfit(patch, package) for package in patch.manifest.package)
        found = min(filter(None, misfits), default=Fit("tested"))  # "not-needed" sorts first
        if found.kind == "untested" and _repairs_an_intact_hook(patch, self.installs):
            return Fit("not-needed", _INTACT)
        return found

    def _misfit(self, patch: PatchFolder, package: PackageTable) -> Fit | None:
        name, versions = normalise(package.name), without_empty_clauses(package.versions)
        install = self.installs.get(name)
        if install is None:
            return Fit("not-needed", f"{name} is not installed.")
        in_range = satisfies(install.version, versions)
        if in_range is False:
            return Fit("not-needed", f"It is for {name} {versions}, not {install.version}.")
        matches = (
            all(self._was(Place(name, path), digest, patch) for path, digest in one.sha256.items())
            for one in package.baseline
        )
        if not in_range or (package.baseline and not any(matches)):
            return Fit("untested", f"It was not tested on the files of {name} {install.version}.")
        return None

    def _was(self, place: Place, digest: str, patch: PatchFolder) -> bool:
        hashes = [self._planned[place] if place in self._planned else self._on_disk(place)]
        if place in self._beneath:
            appends, bundled = self._beneath[place]
            hashes += bundled if patch.is_bundled else appends
        return digest in (one or ABSENT for one in hashes)


def lacks_the_fault(patch: PatchFolder, installs: Installs) -> str:
    """Why this release surely does not need a bundled patch. Empty if it may need it.

    Outside the range that most of the catalogue has, a patch's range only says what was looked at.
    """
    if _repairs_the_hook(patch):
        return _INTACT * _repairs_an_intact_hook(patch, installs)
    tables = [package for one in bundled_patches() for package in one.manifest.package]
    for package in patch.manifest.package:
        usual = Counter(one.versions for one in tables if one.name == package.name).most_common(1)
        version = installs.require(normalise(package.name)).version
        if satisfies(version, usual[0][0]) and satisfies(version, package.versions) is False:
            return f"It is for {package.name} {package.versions}, not {version}."
    return ""


def _repairs_the_hook(patch: PatchFolder) -> bool:
    return not set(HOOK_ERRORS).isdisjoint(patch.manifest.repairs)


def _repairs_an_intact_hook(patch: PatchFolder, installs: Installs) -> bool:
    """A repair of the hook has no baseline for AWS's wheels, because their hook is intact."""
    install = installs.get(NXDI) if _repairs_the_hook(patch) else None
    folder = install.root(NXDI_MODULE) if install else None
    return folder is not None and [finding.level for finding in check_hook(folder)] == ["ok"]


def _hashes_beneath_patches(
    target: Target,
) -> dict[Place, tuple[Collection[str | None], Collection[str | None]]]:
    """For each patched file, its hashes beneath appends, and beneath bundled patches too."""
    if not os.path.lexists(Store(target).folder):
        return {}
    # `check` on a stock image must not pay for importing the planner.
    from nxpatch.patching.store.workspace import open_workspace

    # Whoever asks also reports a store that cannot be read.
    with (
        contextlib.suppress(Stop, PermissionError),
        open_workspace(CommandLine(target), read_only=True) as workspace,
    ):
        files, bundled = workspace.plan().result, bundled_ids()
        return {
            place: (files.hashes_beneath(layers), files.hashes_beneath(layers, bundled))
            for place, layers in layers_by_file(files.entries).items()
            if place not in workspace.survey.modified
        }
    return {}
