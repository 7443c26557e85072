"""Reads the Neuron packages that dpkg or rpm installed."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

from nxpatch.target.environment import Package

_DPKG_STANZA = re.compile(rb"\nPackage: (aws-neuron[^\n]*)\n((?:[^\n]+\n)*)")
_REMOVED = ("not-installed", "config-files")
_WHOLE = ("installed", "triggers-awaited", "triggers-pending")


def read_system_packages(root: Path = Path("/")) -> dict[str, Package] | None:
    """None where there is no package database to ask."""
    answers = [found for found in (_dpkg(root), _rpm(root)) if found is not None]
    return {package.name: package for found in answers for package in found} if answers else None


def _dpkg(root: Path) -> list[Package] | None:
    try:
        database = (root / "var/lib/dpkg/status").read_bytes()
    except OSError:
        return None
    packages = []
    for name, stanza in _DPKG_STANZA.findall(b"\n" + database):
        fields = dict(re.findall(r"(?m)^(\w+): (.*)", stanza.decode(errors="replace")))
        state = fields.get("Status", "").rpartition(" ")[2]
        if state not in _REMOVED:
            version = fields.get("Version", "")
            packages.append(Package(name.decode(), version, half_installed=state not in _WHOLE))
    return packages


def _rpm(root: Path) -> list[Package] | None:
    if not any(os.path.isdir(root / name) for name in ("var/lib/rpm", "usr/lib/sysimage/rpm")):
        return None
    query = ["-qa", "--queryformat", r"%{NAME} %{VERSION}-%{RELEASE}\n", "aws-neuron*"]
    try:
        listing = subprocess.run(
            ["rpm", "--root", root, *query], capture_output=True, text=True, timeout=30, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return [Package(name, version) for name, version in re.findall(r"(?m)^(\S+) (\S+)$", listing)]
