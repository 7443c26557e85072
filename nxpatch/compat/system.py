"""Says what is missing or half there among the driver, the runtime and the collectives library."""

from __future__ import annotations

from collections.abc import Iterator

from nxpatch.compat.identify import Stack
from nxpatch.compat.repair import repair
from nxpatch.compat.versions import compare, numbers
from nxpatch.report.model import Finding
from nxpatch.target.environment import COLLECTIVES, DRIVER, RUNTIME, Environment


def judge_system(stack: Stack, as_read: Environment) -> Iterator[Finding]:
    """`as_read` still has the driver's package, where the stack has the loaded driver."""
    for package in as_read.packages.values():
        if package.half_installed:
            message = f"{package.name} {package.version} did not finish installing."
            hint = "sudo dpkg --configure -a"
            if package.name == DRIVER:
                hint = f"A driver build fails without the running kernel's headers. Then:\n{hint}"
            yield Finding("system.half-installed", "error", package.name, message, hint)
    loaded, packaged = as_read.host.loaded_driver, as_read.version(DRIVER)
    if len(numbers(loaded)) > 1 and packaged and compare(numbers(loaded), numbers(packaged)):
        message = (
            f"{DRIVER} {packaged} is installed, but driver {loaded} is the one that is loaded."
        )
        yield Finding("driver.not-reloaded", "warning", DRIVER, message, "Reboot, and check again.")
    for name in (DRIVER, RUNTIME, COLLECTIVES):
        if name not in stack.environment.packages:
            yield _missing(stack, name)


def _missing(stack: Stack, name: str) -> Finding:
    environment = stack.environment
    # A bake host has no device and needs no runtime; a host with a device does.
    needed = bool(environment.host.devices) or name in environment.absent
    if name == RUNTIME and needed and environment.lacks(name):
        message = f"{name} is not installed, so nothing can use a Neuron device."
        hint = repair(stack, name) or "Install it from AWS's apt or yum repository."
        return Finding("runtime.missing", "error", name, message, hint)
    if environment.lacks(name):
        reason = "is not installed or loaded here" if name == DRIVER else "is not installed here"
    elif environment.interpreter:
        reason = "is unknown without dpkg or rpm"
    else:
        reason = "is not in the listing"
    return Finding("system.not-checked", "skipped", name, f"{name} {reason}.")
