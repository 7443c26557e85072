"""Judges each Neuron component against the SDK that the stack as a whole is."""

from __future__ import annotations

from collections.abc import Iterator

from nxpatch.compat.identify import Stack, name_sdks
from nxpatch.compat.installs import built_from_source
from nxpatch.compat.matrix import Release
from nxpatch.compat.placement import Placement
from nxpatch.compat.repair import expected_version, repair
from nxpatch.compat.versions import compare, numbers
from nxpatch.report.model import Finding, Level
from nxpatch.target.environment import COLLECTIVES, DRIVER, NXDI, PLUGIN, RUNTIME, is_system_package

# Any other package that an SDK does not ship may be an idle leftover from an upgrade.
_BUILT_ON_THE_COMPILER = (NXDI, "neuronx-distributed")


def judge_components(stack: Stack) -> Iterator[Finding]:
    for name, placement in stack.placements.items():
        if placement.fit == "newer":
            yield _outside(stack, placement, "newer")
        elif placement.fit == "no-version":
            message = f"{name} has no readable version, so it was not checked against the SDK."
            yield Finding("package.no-version", "skipped", name, message)
        elif stack.release is None:
            if placement.fit == "older":
                yield _outside(stack, placement, "older")
        elif is_system_package(name):
            yield from _judge_system(stack, stack.release, placement)
        elif name != PLUGIN:
            yield from _judge_python(stack, stack.release, placement)


def _outside(stack: Stack, placement: Placement, direction: str) -> Finding:
    package, releases = placement.package, stack.matrix.releases
    message = (
        f"{package.name} {package.version} is {direction} than anything in the matrix (SDK "
        f"{releases[0].sdk} to {releases[-1].sdk}, as of {stack.matrix.date}), so nothing is known "
        "about it."
    )
    hint = "Upgrade nxpatch, or" if direction == "newer" else "Move to a current SDK, or"
    hint += " describe this release in a file for --matrix."
    return Finding(f"sdk.{direction}", "warning", package.name, message, hint, undecided=True)


def _judge_python(stack: Stack, release: Release, placement: Placement) -> Iterator[Finding]:
    name = placement.package.name
    if not any(own.accepts(name) for own in stack.matrix.releases if own.series == release.series):
        message = f"{_described(placement)}. SDK {stack.sdk_name} does not ship it."
        level: Level = "error" if name in _BUILT_ON_THE_COMPILER else "warning"
        hint = "Use the SDK that it came with, or uninstall it if nothing needs it."
        yield Finding("sdk.not-shipped", level, name, message, hint, release.source)
    elif _from_another_sdk(stack, placement):
        yield _out_of_line(stack, release, placement, "sdk.mixed", "error")
    elif not _listed_for(stack, placement) and not built_from_source(placement.package):
        yield _out_of_line(stack, release, placement, "sdk.unlisted", "warning")


def _judge_system(stack: Stack, release: Release, placement: Placement) -> Iterator[Finding]:
    name = placement.package.name
    if not release.ships(name) or (stack.in_line(name) and placement.fit == "listed"):
        return
    if not _from_another_sdk(stack, placement):
        yield _out_of_line(stack, release, placement, "sdk.unlisted", "warning")
        return
    ahead = compare(numbers(placement.package.version), numbers(expected_version(stack, name))) > 0
    if name == DRIVER:
        # A newer driver serves an older runtime, except where a rule says otherwise.
        if not ahead:
            why = "A newer runtime may need a newer driver."
            yield _out_of_line(stack, release, placement, "driver.older", "warning", why)
    elif name not in (RUNTIME, COLLECTIVES):
        yield _out_of_line(stack, release, placement, "sdk.unlisted", "warning")
    elif not _runtime_and_collectives_agree(stack):
        why = "The runtime and the collectives library are built together."
        yield _out_of_line(stack, release, placement, "sdk.mixed", "error", why)
    elif name == RUNTIME or RUNTIME not in stack.placements:
        if ahead:
            why = "A newer runtime should load what this compiler makes."
            yield _out_of_line(stack, release, placement, "runtime.newer", "warning", why)
        else:
            why = "An older runtime refuses compiled models that use newer features."
            yield _out_of_line(stack, release, placement, "sdk.mixed", "error", why)


def _runtime_and_collectives_agree(stack: Stack) -> bool:
    runtime, collectives = stack.placements.get(RUNTIME), stack.placements.get(COLLECTIVES)
    if runtime is None or collectives is None or not (runtime.releases and collectives.releases):
        return True
    return any(runtime.within(release) for release in collectives.releases)


def _from_another_sdk(stack: Stack, placement: Placement) -> bool:
    elsewhere = bool(placement.releases) and not stack.in_line(placement.package.name)
    return elsewhere or placement.fit == "older"


def _listed_for(stack: Stack, placement: Placement) -> bool:
    own = {release.sdk for release in placement.releases}
    return placement.fit == "listed" and any(release.sdk in own for release in stack.candidates)


def _described(placement: Placement) -> str:
    package = f"{placement.package.name} {placement.package.version}"
    if placement.fit == "listed":
        return f"{package} is from SDK {name_sdks(placement.releases)}"
    if placement.fit == "older":
        return f"{package} is older than any SDK in the matrix"
    if placement.releases and built_from_source(placement.package):
        return f"{package} is the source of SDK {name_sdks(placement.releases)}"
    return f"{package} is not a version that the matrix lists"


def _out_of_line(
    stack: Stack, release: Release, placement: Placement, id: str, level: Level, why: str = ""
) -> Finding:
    name = placement.package.name
    message = (
        f"{_described(placement)}, but the rest of the stack is SDK {stack.sdk_name}, which ships "
        f"{expected_version(stack, name) or 'none'}. {why}"
    )
    hint = repair(stack, name)
    if name == RUNTIME and COLLECTIVES in stack.placements and not stack.in_line(COLLECTIVES):
        hint += "\n" + repair(stack, COLLECTIVES)
    return Finding(id, level, name, message.rstrip(), hint, release.source)
