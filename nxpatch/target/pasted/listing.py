"""Turns a paste into an Environment."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nxpatch.files.lines import undecorated
from nxpatch.report.model import Finding
from nxpatch.target.distributions import normalise
from nxpatch.target.environment import Environment, Package

_ROW = re.compile(r"([A-Za-z][\w.-]{0,80})(?:==| {1,200})(\d[\w.+!-]{0,80})(?: |$)")


@dataclass(frozen=True)
class Listing:
    environment: Environment
    findings: Sequence[Finding]


def read_listing(text: str, label: str) -> Listing:
    rows = [row for line in text.splitlines() if (row := _ROW.match(undecorated(line).strip()))]
    packages = {normalise(row[1]): Package(normalise(row[1]), row[2]) for row in rows}
    understood = Finding("listing.read", "info", label, f"Understood {len(rows)} lines of {label}.")
    return Listing(Environment(label, packages=packages), [understood] if rows else [])
