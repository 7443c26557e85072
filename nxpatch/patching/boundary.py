"""Keeps every change inside the package that it is meant for."""

from __future__ import annotations

import os
import re
from pathlib import Path

from nxpatch.patching.installs import Install, Installs, top_level
from nxpatch.patching.ledger import Place
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding

_ODD = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")


def outside(path: str, package: str, reason: str = "") -> Stop:
    message = f"{path} is outside {package}{reason}, so nxpatch will not touch it."
    return Stop(Finding("patch.outside-package", "error", path, message))


def installed(installs: Installs, name: str) -> Install:
    install = installs.get(name)
    if install is None:
        import difflib

        near = difflib.get_close_matches(name, installs.target.distribution_names(), 1, 0.85)
        module = name.replace("-", "_")
        near = near or [one.name for one in installs.all() if module in one.top_levels]
        message = f"{name} is not installed in this environment."
        message += f" Did you mean {near[0]}?" if near else ""
        hint = "Name the environment that has it with --python."
        raise Stop(Finding("patch.package-missing", "error", name, message, hint))
    if install.borrowed:
        site = install.distribution.site
        message = f"{name} is borrowed from outside this environment:\n  {site}"
        hint = "Install it in this environment, or name the one that owns it with --python."
        raise Stop(Finding("patch.outside-target", "error", name, message, hint))
    return install


def checked_path(installs: Installs, place: Place, *, patched: bool) -> Path:
    """Where that file is, if it is the package's own and no link to a folder leads there."""
    install = installed(installs, place.package)
    parts = place.path.split("/")
    if {"", ".", "..", "__pycache__"}.intersection(parts) or _ODD.search(place.path):
        raise outside(place.path, place.package)
    path = install.locate(place.path)
    # A patch may have deleted the last file under a top-level name.
    if path is None or not (patched or install.root(top_level(place.path))):
        tops = ", ".join(sorted(top for top in install.top_levels if "." not in top))
        raise outside(place.path, place.package, f" (its paths start with {tops})" if tops else "")
    for folder in path.parents[: len(parts) - 1]:
        if folder.is_symlink():
            raise outside(place.path, place.package, f", behind the link {folder}")
    unlisted = install.record and place.path not in install.record and os.path.lexists(path)
    if unlisted and (owner := installs.listed_by(place.path)):
        raise outside(place.path, place.package, f" and belongs to {owner.name}")
    return path
