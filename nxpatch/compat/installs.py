"""Judges how packages are installed, as opposed to which versions they are."""

from __future__ import annotations

from collections.abc import Iterator

from nxpatch.compat.identify import Stack
from nxpatch.compat.repair import pip, repair
from nxpatch.compat.versions import numbers, satisfies
from nxpatch.report.model import Finding, Level
from nxpatch.target.environment import NXDI, PLUGIN, Package

# From these versions on, AWS's wheels carry a build number, and GitHub's source has 0 in its place.
_BUILD_NUMBERS_SINCE = {NXDI: ">=0.3", "neuronx-distributed": ">=0.12"}


def built_from_source(package: Package) -> bool:
    numbered = satisfies(package.version, _BUILD_NUMBERS_SINCE.get(package.name, "<0"))
    without_build = bool(numbered) and package.exact and numbers(package.version)[2:] == (0,)
    return package.origin != "wheel" or "dev" in package.version or without_build


def judge_installs(stack: Stack) -> Iterator[Finding]:
    for name, package in stack.environment.packages.items():
        yield from _judge_location(stack, package)
        # AWS's own images install the plugin from a checkout.
        if name in stack.placements and name != PLUGIN and built_from_source(package):
            message = (
                f"{name} {package.version}".rstrip()
                + " is installed from source or a fork, not from AWS's wheel, and the two differ."
                + (f"\n  {package.url}" if package.url else "")
            )
            hint = repair(stack, name, reinstall=True)
            yield Finding("package.from-source", "warning", name, message, hint)


def _judge_location(stack: Stack, package: Package) -> Iterator[Finding]:
    name = package.name
    if package.copies:
        message = "\n  ".join(
            [f"{name} is installed {len(package.copies)} times:", *package.copies]
        )
        hint = (
            f"Run this until none is left, then install it once:\n{pip(stack, 'uninstall', name)}"
        )
        # A venv may deliberately hide a package of its base Python; within one folder, files mix.
        folders = {copy.partition(" in ")[2] for copy in package.copies}
        harmless = len(folders) == len(package.copies) and name not in stack.placements
        if harmless:
            yield Finding("package.duplicate", "warning", name, f"{message}\nThe first is used.")
        else:
            yield Finding("package.duplicate", "error", name, message, hint)
    elif package.shadowed_by:
        message = (
            f"{name} {package.version} is installed, but Python imports another copy:\n"
            f"  {package.shadowed_by}"
        )
        hint = "Remove that copy, or take its folder off PYTHONPATH and out of any .pth file."
        yield Finding("package.shadowed", "error", name, message, hint)
    elif package.hollow:
        message = (
            f"{name} {package.version} is recorded as installed, but Python cannot find its code."
        )
        hint = repair(stack, name, reinstall=True) or "Install it again."
        # An editable install's checkout may be a volume that is mounted later.
        level: Level = "warning" if package.origin == "editable" else "error"
        yield Finding("package.no-code", level, name, message, hint)
