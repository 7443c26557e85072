"""Weighs all that a paste says about one name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nxpatch.target.environment import Package
from nxpatch.target.pasted.claims import NUMBERS, Claim

_STRENGTHS = ("listed", "said", "changed", "hinted")


@dataclass(frozen=True)
class Settled:
    claim: Claim  # the fullest of the strongest
    rival: Claim | None  # as strong, and at odds with it


def settle(claims: Sequence[Claim]) -> Settled:
    """`claims` are in the order of the paste."""
    changes = [index for index, claim in enumerate(claims) if claim.weight == "changed"]
    current = claims[max(changes, default=0) :]
    # A listing after an install is the later word; a sentence after it is not.
    order = [weight for weight in _STRENGTHS if weight != "said" or not changes]
    strongest = next(
        found for weight in order if (found := [one for one in current if one.weight == weight])
    )
    best = max(strongest, key=lambda one: (one.package.exact, len(one.package.version)))
    rival = next((one for one in strongest if not _agree(best, one)), None)
    package = best.package
    for other in current:
        if not other.absent and _agree(best, other):
            package = _merged(package, other.package)
    return Settled(replace(best, package=package), rival)


def _numbers(package: Package) -> list[str]:
    match = re.match(NUMBERS, package.version)
    return match[0].split(".") if match else package.version.split(".") if package.version else []


def _agree(one: Claim, other: Claim) -> bool:
    if one.absent or other.absent:
        return one.absent == other.absent
    pairs = zip(_numbers(one.package), _numbers(other.package), strict=False)
    builds = {claim.package.version.partition("+")[2] for claim in (one, other)} - {""}
    same_build = len(builds) < 2 or max(builds).startswith(min(builds))
    return same_build and all(left == right for left, right in pairs)


def _merged(package: Package, other: Package) -> Package:
    """A weaker claim that agrees can still fill in a shortened version, or tell the origin."""
    if other.version and (not package.version or (other.exact and not package.exact)):
        package = replace(package, version=other.version, exact=other.exact)
    if package.origin == "wheel" and other.origin != "wheel":
        package = replace(package, origin=other.origin, url=other.url)
    return replace(package, half_installed=package.half_installed or other.half_installed)
