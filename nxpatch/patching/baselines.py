"""Decides whether a package is in a state that a patch was tested on."""

from __future__ import annotations

from collections.abc import Mapping

from nxpatch.patching.model import Baseline, Part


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
