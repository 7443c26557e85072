"""Finds the copies that Python imports in place of an installed package."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nxpatch.environment.interpreter import Target
from nxpatch.patching.audit.owners import Owners, system_installer
from nxpatch.patching.installs import Install, module_of, own_sites


class HidingCopy(NamedTuple):
    """A second copy of a package, or of its metadata, that stands in the way of the first."""

    package: str
    path: Path
    is_metadata: bool = False


def hiding_copies(
    target: Target, installs: Sequence[Install], owners: Owners
) -> Iterator[HidingCopy]:
    own = {site.resolve() for site in own_sites(target)}
    tops = {install.name: _importable(install) for install in installs}
    target.find({module_of(top) for names in tops.values() for top in names})  # one run for all
    for install in installs:
        first, *others = target.copies(install.name)
        # A venv may hide a package of its base Python on purpose.
        if hidden := [one for one in others if one.site.resolve() in own]:
            beside = first.site.resolve() == hidden[0].site.resolve()
            stale = hidden[0] if first == install.distribution else first
            if not (beside and system_installer(install)):
                yield HidingCopy(install.name, (stale if beside else first).metadata, beside)
            continue
        for found in filter(None, map(install.imported_instead, tops[install.name])):
            if _is_a_fault(install, found, owners):
                yield HidingCopy(install.name, found)


def _importable(install: Install) -> list[str]:
    """Its top-level modules and packages. Any number of folders may add to a namespace package."""
    own = install.name.replace("-", "_")
    return [
        top
        for top in sorted(install.top_levels)
        if module_of(top) == own or not install.editable
        if (file := install.locate(top if top.endswith(".py") else f"{top}/__init__.py"))
        if os.path.isfile(file)
    ]


def _is_a_fault(install: Install, found: Path, owners: Owners) -> bool:
    # A wheel may ship a module both as source and compiled.
    if found.parent == install.distribution.site and found.name in install.top_levels:
        return False
    # The standard library comes before its backports.
    if (found.parent / "os.py").exists():
        return False
    # Several packages may each ship a stray `tests`.
    is_namesake = found.name == install.name.replace("-", "_")
    return is_namesake or not owners.has(found.parent, found.name)
