"""What one line of a paste says about one package."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import unquote

from nxpatch.target.distributions import Origin, normalise
from nxpatch.target.environment import Package, is_system_package
from nxpatch.target.pasted.names import is_neuron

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
    package: Package
    weight: Weight = "listed"
    absent: bool = False
    line: int = 0


@dataclass(frozen=True)
class Reading:
    """A line that was understood. It may claim nothing, as a header does."""

    layout: str
    claims: tuple[Claim, ...] = ()


def printed(name: str, version: str, weight: Weight = "listed") -> Claim:
    """In a layout that only a tool writes."""
    return Claim(Package(normalise(name), version), weight)


def perhaps_typed(name: str, version: str, weight: Weight = "listed") -> Claim:
    """In a layout that people write too: the version is exact only if it looks whole."""
    name = normalise(name)
    if is_system_package(name):
        whole = version.count(".") >= 3
    else:
        whole = version.count(".") >= 2 and not is_neuron(name)
    return Claim(Package(name, version, exact=whole or bool(_BUILD.search(version))), weight)


def not_installed(name: str, weight: Weight = "listed") -> Claim:
    return Claim(Package(normalise(name), ""), weight, absent=True)


def located(claim: Claim, url: str, *, editable: bool = False) -> Claim:
    """With the place that it was installed from."""
    package, wheel = claim.package, _WHEEL.search(unquote(url))
    # Conda's builds of ordinary packages show the folder that they were built in.
    ordinary = url.startswith("file:") and not is_neuron(package.name) and package.name != "vllm"
    origin: Origin = "editable" if editable else "wheel" if wheel or ordinary else "source"
    version = package.version or (wheel[1] if wheel else "")
    return replace(claim, package=replace(package, version=version, origin=origin, url=url))
