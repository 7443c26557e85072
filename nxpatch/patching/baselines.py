"""Decides whether a package is in a state that a patch was tested on."""

from __future__ import annotations

import re
from collections.abc import Mapping

from nxpatch.patching.model import Baseline, Part


def release_of(version: str) -> str:
    """The leading numbers, so that 0.8.0+dev and 0.8.0rc1 are 0.8.0."""
    match = re.match(r"(\d+!)?\d+(\.\d+)*", version)
    return match[0] if match else ""


def within(version: str, versions: str) -> bool:
    """Judged on the release numbers alone. Raises ValueError for a malformed range."""
    if versions.strip() == "*":
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(re.sub(r"\+[\w.]+", "", versions))
    except InvalidSpecifier:
        raise ValueError(f"{versions!r} is not a range such as '>=0.8,<0.11' or '*'") from None
    release = release_of(version)
    return bool(release) and allowed.contains(release)


def differences(baseline: Baseline, found: Mapping[str, str]) -> list[str]:
    return [path for path, digest in baseline.sha256.items() if found[path] != digest]


def nearest(part: Part, found: Mapping[str, str]) -> Baseline | None:
    """The baseline that differs least and, among those, pins most."""
    return min(
        part.baselines,
        key=lambda baseline: (len(differences(baseline, found)), -len(baseline.sha256)),
        default=None,
    )


def usable(part: Part, found: Mapping[str, str]) -> str | None:
    """On an untested package: the baseline whose `only_on` changes are the right ones, if any."""
    varying = {edit.path for edit in part.edits if edit.only_on}
    if not varying:
        return ""
    names = [one.name for one in part.baselines if not varying & set(differences(one, found))]
    if names and all(part.edits_on(name) == part.edits_on(names[0]) for name in names):
        return names[0]
    return None
