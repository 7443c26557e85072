"""Finds the copies that Python imports in place of an installed package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nxpatch.environment.interpreter import Target
from nxpatch.patching.audit.owners import Owners, system_installer
from nxpatch.patching.installs import Install, own_sites


class HidingCopy(NamedTuple):
    """A second copy of a package, or of its metadata, that stands in the way of the first."""

    package: str
    path: Path
    is_metadata: bool = False


def hiding_copies(
    target: Target, installs: Sequence[Install], owners: Owners
) -> Iterator[HidingCopy]:
    own = {site.resolve() for site in own_sites(target)}
    modules = {install.name: _modules(install) for install in installs}
    located = target.locate(sorted({name for names in modules.values() for name in names}))
    for install in installs:
        first, *others = target.copies(install.name)
        # A venv may hide a package of its base Python on purpose.
        if hidden := [one for one in others if one.site.resolve() in own]:
            beside = first.site.resolve() == hidden[0].site.resolve()
            stale = hidden[0] if first == install.distribution else first
            if not (beside and system_installer(install)):
                yield HidingCopy(install.name, (stale if beside else first).metadata, beside)
            continue
        for module in modules[install.name]:
            found = located[module]
            if found and _hides(install, found, owners):
                yield HidingCopy(install.name, found)


def _modules(install: Install) -> list[str]:
    """Its top-level modules and packages. Any number of folders may add to a namespace package."""
    if install.editable:
        return [name for name in [install.name.replace("-", "_")] if name in install.top_levels]
    record = install.record or ()
    tops = (
        top for top in install.top_levels if top.endswith(".py") or f"{top}/__init__.py" in record
    )
    return sorted(filter(str.isidentifier, (top.removesuffix(".py") for top in tops)))


def _hides(install: Install, found: Path, owners: Owners) -> bool:
    if (root := install.root(found.name)) and root.resolve() == found.resolve():
        return False
    # Without RECORD, a module's file may have any suffix.
    if (
        install.record is None
        and not install.editable
        and found.parent == install.distribution.site
    ):
        return False
    # The standard library comes before its backports.
    if (found.parent / "os.py").exists():
        return False
    # Several packages may each ship a stray `tests`.
    is_namesake = found.name == install.name.replace("-", "_")
    return is_namesake or not owners.has(found.parent, found.name)
