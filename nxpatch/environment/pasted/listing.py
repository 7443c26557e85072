"""Turns a paste into a Stack, and says how much of it was understood."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nxpatch.environment.instances import family_of
from nxpatch.environment.pasted.claims import Claim, Settled, settle
from nxpatch.environment.pasted.names import FACTS, INSTANCE, LOADED_DRIVER, PYTHON, SDK, in_stack
from nxpatch.environment.pasted.own_files import locked_stack
from nxpatch.environment.pasted.reader import ListingReader
from nxpatch.environment.stack import Host, Stack, is_system_package
from nxpatch.report.model import Finding

_SHOWN = 5


@dataclass(frozen=True)
class Listing:
    """The stack in a pasted listing, and findings on how much of it was understood."""

    stack: Stack
    findings: Sequence[Finding]  # they give line numbers, and never quote a line


def read_listing(text: str, label: str) -> Listing:
    """The stack is empty if nothing was understood, or if the text describes two stacks."""
    if locked := locked_stack(text, label):
        message = (
            f"{label} is a lock of nxpatch, so a Python package that it lacks is not installed."
        )
        return Listing(locked, [Finding("listing.read", "info", label, message)])
    reader = ListingReader(text)
    claims: dict[str, list[Claim]] = {}
    for claim in reader.claims:
        claims.setdefault(claim.package.name, []).append(claim)
    settled = {name: settle(about) for name, about in claims.items()}
    if conflicts := [*_conflicts(settled), *_other_listings(reader)]:
        stack = Stack(label)
        return Listing(stack, [*_read(reader, stack), _ambiguous(conflicts, label)])
    stack = _stack(label, reader, settled)
    return Listing(stack, [*_read(reader, stack), *_unread(reader, stack)])


def _stack(label: str, reader: ListingReader, settled: Mapping[str, Settled]) -> Stack:
    def fact(name: str) -> str:
        found = settled.get(name)
        return found.claim.package.version if found and not found.rival else ""

    # Of two hints that differ, such as two compiler caches, neither can be trusted.
    claims = [one.claim for name, one in settled.items() if name not in FACTS and not one.rival]
    packages = {claim.package.name: claim.package for claim in claims if not claim.absent}
    families = {family_of(c.package.version) for c in reader.claims if c.package.name == INSTANCE}
    whole = [block for block in reader.blocks if block.whole]
    listed = whole[-1].names if whole else set()
    unread = {name for names in reader.unread.values() for name in names} - set(packages)
    return Stack(
        label,
        python=fact(PYTHON),
        packages={
            name: replace(package, exact=True) if name in listed else package
            for name, package in packages.items()
        },
        host=Host(
            instance=fact(INSTANCE) or (families.pop() if len(families) == 1 else ""),
            loaded_driver=fact(LOADED_DRIVER),
        ),
        complete=bool(whole) and all(map(is_system_package, unread)),
        # A removal may be the first half of an upgrade whose log was cut.
        absent=frozenset(c.package.name for c in claims if c.absent and c.weight != "changed"),
        sdk_hint=fact(SDK),
    )


def _conflicts(settled: Mapping[str, Settled]) -> Iterator[str]:
    for name, one in settled.items():
        if one.rival and one.rival.weight != "hinted" and in_stack(name):
            pair = sorted((one.claim, one.rival), key=lambda claim: claim.line)
            sides = [f"{c.package.version or 'not installed'} (line {c.line})" for c in pair]
            yield f"{name}: {' and '.join(sides)}"


def _other_listings(reader: ListingReader) -> Iterator[str]:
    """Two whole listings can agree on every version, and still not be of one environment."""
    whole = [block for block in reader.blocks if block.whole]
    changed = {claim.package.name for claim in reader.claims if claim.weight == "changed"}
    if whole:
        first, last = whole[0], whole[-1]
        for name in sorted(filter(in_stack, (first.names ^ last.names) - changed)):
            yield f"{name}: in only one of the listings at lines {first.line} and {last.line}"


def _ambiguous(conflicts: Sequence[str], label: str) -> Finding:
    lines = [
        f"{label} seems to hold more than one environment, so none was checked.",
        *(f"  {conflict}" for conflict in conflicts[:_SHOWN]),
        *([f"  and {len(conflicts) - _SHOWN} more"] if len(conflicts) > _SHOWN else []),
    ]
    hint = "Keep only the lines of the environment that you want checked."
    return Finding("listing.conflict", "skipped", label, "\n".join(lines), hint, undecided=True)


def _read(reader: ListingReader, stack: Stack) -> Iterator[Finding]:
    if not reader.claims:
        return
    layouts = ", ".join(f"{layout} ({count})" for layout, count in reader.layouts.items())
    total = reader.layouts.total()
    message = f"Understood {total} line{'s' * (total != 1)} of {stack.label}: {layouts}."
    if stack.complete:
        message += " It is a whole listing, so a Python package that it lacks is not installed."
    elif stack.packages:
        message += " It may be partial, so a package that it lacks may still be installed."
    yield Finding("listing.read", "info", stack.label, message)


def _unread(reader: ListingReader, stack: Stack) -> Iterator[Finding]:
    lines: dict[str, list[int]] = {}
    for number, names in reader.unread.items():
        for name in sorted(names - stack.packages.keys() - stack.absent):
            lines.setdefault(name, []).append(number)
    for name, numbers in list(lines.items())[: 4 * _SHOWN]:
        where = ", ".join(map(str, numbers[:_SHOWN])) + (", ..." if len(numbers) > _SHOWN else "")
        message = (
            f"{name} is named on line{'s' * (len(numbers) > 1)} {where}, but no installed version "
            "could be read there, so it was not checked."
        )
        hint = f"If it is installed, add a line such as {name}==VERSION."
        yield Finding("listing.not-understood", "skipped", name, message, hint)
