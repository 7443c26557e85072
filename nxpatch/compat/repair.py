"""Writes the pinned commands that bring a package back in line."""

from __future__ import annotations

import shlex

from nxpatch.compat.identify import Stack
from nxpatch.compat.matrix import Pairing
from nxpatch.compat.versions import numbers, shared_length
from nxpatch.target.environment import DRIVER, PLUGIN, is_system_package

NEURON_INDEX = "https://pip.repos.neuron.amazonaws.com"
_PLUGIN_REPOSITORY = "https://github.com/vllm-project/vllm-neuron.git"


def expected_version(stack: Stack, name: str) -> str:
    """What this SDK ships. Of several lines, the one that fits the rest of the stack."""
    if name in (PLUGIN, "vllm"):
        pairing = expected_pairing(stack)
        return "" if pairing is None else pairing.plugin if name == PLUGIN else pairing.version
    installed = stack.environment.version
    guides = [numbers(installed("torch"))[:2], numbers(installed(name))]
    if name == "libneuronxla":
        guides[0] = numbers(installed("torch-neuronx"))[:1]  # line 2 serves torch 2; 3 serves JAX
    return max(
        stack.release.ships(name) if stack.release else (),
        key=lambda v: ([shared_length(numbers(v), guide) for guide in guides], numbers(v)),
        default="",
    )


def expected_pairing(stack: Stack) -> Pairing | None:
    def agreement(pairing: Pairing) -> tuple[int, int]:
        return (
            shared_length(numbers(pairing.plugin), numbers(stack.environment.version(PLUGIN))),
            shared_length(numbers(pairing.version), numbers(stack.environment.version("vllm"))),
        )

    pairings = [pairing for release in reversed(stack.candidates) for pairing in release.vllm]
    return max(pairings, key=agreement, default=None)


def repair(stack: Stack, name: str, *, reinstall: bool = False) -> str:
    """The command that installs the SDK's version; empty where that version is not known."""
    force = ["--force-reinstall"] if reinstall else []
    if name == "transformers" and stack.release and stack.release.transformers != "*":
        return pip(stack, "install", *force, f"transformers{stack.release.transformers}")
    version = expected_version(stack, name)
    if not version:
        return ""
    if is_system_package(name):
        return _system_command(stack, name, version)
    if name == PLUGIN:
        ref = f"git+{_PLUGIN_REPOSITORY}@release-{version}"
        return pip(stack, "install", *force, "--no-deps", f"{PLUGIN} @ {ref}")
    return pinned_install(stack, f"{name}=={version}", *force)


def pinned_install(stack: Stack, requirement: str, *options: str) -> str:
    # Dependencies that are installed already must not move to another SDK.
    name = requirement.partition("=")[0]
    alone = ["--no-deps"] if name in stack.environment.packages else []
    return pip(stack, "install", *options, *alone, "--extra-index-url", NEURON_INDEX, requirement)


def pip(stack: Stack, *words: str) -> str:
    return shlex.join([stack.environment.interpreter or "python", "-m", "pip", *words])


def _system_command(stack: Stack, name: str, version: str) -> str:
    packages = stack.environment.packages.values()
    if any(_from_rpm(package.version) for package in packages if is_system_package(package.name)):
        command = shlex.join(["sudo", "dnf", "install", f"{name}-{version}*"])
    else:
        command = shlex.join(
            ["sudo", "apt-get", "install", "--allow-downgrades", f"{name}={version}*"]
        )
    return (
        f"{command}\nRun that on the host, not in a container, and reboot."
        if name == DRIVER
        else command
    )


def _from_rpm(version: str) -> bool:
    """rpm puts "_" before the build hash, and ends in a release, which AWS's debs lack."""
    release = version.partition("-")[2].partition(".")[0]
    return "_" in version or release == "dkms" or (release.isdigit() and len(release) < 3)
