"""What the lines of a listing say about a package, and which of them to believe."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import unquote

from nxpatch.environment.distributions import Origin, normalise
from nxpatch.environment.pasted.names import is_neuron
from nxpatch.environment.stack import Package, is_system_package

# Every repeat in a pattern is bounded, so that none backtracks on a long line.
NAME = r"[A-Za-z0-9][\w.-]{0,99}"
NUMBERS = r"\d{1,12}(?:\.\d{1,12}){0,9}"
SUFFIXES = r"(?:\.?(?:a|b|rc|post|dev)\d{1,14}|\.dev){0,3}(?:\+[a-z0-9](?:\.?[a-z0-9]){0,60})?"
VERSION = NUMBERS + SUFFIXES
GAP = r"[ \t]{1,200}"

# "changed" is an install or a removal, which outdates all before it. Then, from strong to weak:
# "listed" by a tool or in a typed list, "said" in prose, "hinted" at by a log.
Weight = Literal["changed", "listed", "said", "hinted"]

_WHEEL = re.compile(rf"/\w{{1,100}}-({VERSION})-[\w.-]{{1,200}}\.whl")
_BUILD = re.compile(r"\+|\d[-_]\w|post|dev")


@dataclass(frozen=True)
class Claim:
    """What one line says about one package: its version, or that it is not installed."""

    package: Package
    weight: Weight = "listed"
    absent: bool = False
    line: int = 0


@dataclass(frozen=True)
class UnderstoodLine:
    """A line that was understood. It may claim nothing, as a header does."""

    layout: str
    claims: tuple[Claim, ...] = ()


def printed(name: str, version: str, weight: Weight = "listed") -> Claim:
    """A claim from a tool's output, whose version is exact."""
    return Claim(Package(normalise(name), version), weight)


def perhaps_typed(name: str, version: str, weight: Weight = "listed") -> Claim:
    """A claim that a person may have typed. Its version is exact only if it looks whole."""
    name = normalise(name)
    if is_system_package(name):
        whole = version.count(".") >= 3
    else:
        whole = version.count(".") >= 2 and not is_neuron(name)
    return Claim(Package(name, version, exact=whole or bool(_BUILD.search(version))), weight)


def not_installed(name: str, weight: Weight = "listed") -> Claim:
    return Claim(Package(normalise(name), ""), weight, absent=True)


def located(claim: Claim, url: str, *, editable: bool = False) -> Claim:
    """The same claim, with the place that the package was installed from."""
    package, wheel = claim.package, _WHEEL.search(unquote(url))
    # Conda's builds of ordinary packages show the folder that they were built in.
    ordinary = url.startswith("file:") and not is_neuron(package.name) and package.name != "vllm"
    origin: Origin = "editable" if editable else "wheel" if wheel or ordinary else "source"
    version = package.version or (wheel[1] if wheel else "")
    return replace(claim, package=replace(package, version=version, origin=origin, url=url))


_STRENGTHS = ("listed", "said", "changed", "hinted")


@dataclass(frozen=True)
class Settled:
    """The claim about a package that is believed, once all of them are weighed."""

    claim: Claim  # of those with most weight, the one with the fullest version
    rival: Claim | None  # one with the same weight that contradicts it


def settle(claims: Sequence[Claim]) -> Settled:
    """`claims` are in the order of the paste."""
    changes = [index for index, claim in enumerate(claims) if claim.weight == "changed"]
    current = claims[max(changes, default=0) :]
    # A listing that follows an install overrules it. A sentence that follows it does not.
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
