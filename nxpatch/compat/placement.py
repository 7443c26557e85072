"""Finds the SDK releases that one installed version belongs to."""

from __future__ import annotations

from typing import Literal, NamedTuple

from nxpatch.compat.matrix import Matrix, Release
from nxpatch.compat.versions import Numbers, compare, numbers, shared_length
from nxpatch.target.environment import Package

Fit = Literal["listed", "unlisted", "newer", "older", "no-version"]


class Placement(NamedTuple):
    package: Package
    fit: Fit
    releases: list[Release]  # that list it or, if it is unlisted, that list its nearest relatives

    def within(self, release: Release) -> bool:
        return any(own.series == release.series for own in self.releases)


def place(package: Package, matrix: Matrix) -> Placement:
    have = numbers(package.version)
    known = [
        (release, numbers(version))
        for release in matrix.releases
        for version in release.accepts(package.name)
    ]
    if len(have) < 2 or not known:
        return Placement(package, "no-version", [])
    if listed := [release for release, version in known if is_version(package, version)]:
        return Placement(package, "listed", listed)
    if _is_newer(have, known):
        return Placement(package, "newer", [])
    if all(compare(have, version) < 0 for _, version in known):
        return Placement(package, "older", [])
    closest = max(shared_length(have, version) for _, version in known)
    near = [release for release, version in known if shared_length(have, version) == closest]
    return Placement(package, "unlisted", near if closest >= 2 else [])


def is_version(package: Package, listed: Numbers) -> bool:
    have = numbers(package.version)
    if compare(have, listed) == 0:
        return True
    if package.exact or not have:
        return False
    # People shorten "0.8.16251" to "0.8", and the module calls itself "0.8.0".
    typed = have[:2] if have[2:] == (0,) else have
    return typed == listed[: len(typed)]


def _is_newer(have: Numbers, known: list[tuple[Release, Numbers]]) -> bool:
    """Past every listed version, or past the end of a line that the last release still ships."""
    if all(compare(have, version) > 0 for _, version in known):
        return True
    line = [(release, version) for release, version in known if version[:2] == have[:2]]
    still_shipped = any(release is known[-1][0] for release, _ in line)
    return still_shipped and all(compare(have, version) > 0 for _, version in line)
