"""Writes the pinned commands that bring a package back in line."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from nxpatch.environment.stack import DRIVER, PLUGIN, is_system_package
from nxpatch.environment.versions import numbers, shared_length
from nxpatch.matrix.identify import SdkMatch
from nxpatch.matrix.releases import Pairing
from nxpatch.report.model import Finding

NEURON_INDEX = "https://pip.repos.neuron.amazonaws.com"
_PLUGIN_REPOSITORY = "https://github.com/vllm-project/vllm-neuron.git"


def expected_version(sdk: SdkMatch, name: str) -> str:
    """The version that this SDK ships. Where it ships several, the one that fits the stack."""
    if name in (PLUGIN, "vllm"):
        pairing = expected_pairing(sdk)
        return "" if pairing is None else pairing.plugin if name == PLUGIN else pairing.version
    installed = sdk.stack.version
    guides = [numbers(installed("torch"))[:2], numbers(installed(name))]
    if name == "libneuronxla":
        guides[0] = numbers(installed("torch-neuronx"))[:1]  # line 2 serves torch 2; 3 serves JAX
    return max(
        sdk.release.ships(name) if sdk.release else (),
        key=lambda v: ([shared_length(numbers(v), guide) for guide in guides], numbers(v)),
        default="",
    )


def expected_pairing(sdk: SdkMatch) -> Pairing | None:
    def agreement(pairing: Pairing) -> tuple[int, int]:
        return (
            shared_length(numbers(pairing.plugin), numbers(sdk.stack.version(PLUGIN))),
            shared_length(numbers(pairing.version), numbers(sdk.stack.version("vllm"))),
        )

    pairings = [pairing for release in reversed(sdk.candidates) for pairing in release.vllm]
    return max(pairings, key=agreement, default=None)


def repair(sdk: SdkMatch, name: str, *, reinstall: bool = False) -> str:
    """The command that installs the SDK's version; empty where that version is not known."""
    force = ["--force-reinstall"] if reinstall else []
    if name == "transformers" and sdk.release and sdk.release.transformers != "*":
        return pip(sdk, "install", *force, f"transformers{sdk.release.transformers}")
    version = expected_version(sdk, name)
    if not version:
        return ""
    if is_system_package(name):
        return _system_command(sdk, name, version)
    if name == PLUGIN:
        ref = f"git+{_PLUGIN_REPOSITORY}@release-{version}"
        return pip(sdk, "install", *force, "--no-deps", f"{PLUGIN} @ {ref}")
    return pinned_install(sdk, f"{name}=={version}", *force)


def pinned_install(sdk: SdkMatch, requirement: str, *options: str) -> str:
    # Dependencies that are installed already must not move to another SDK.
    name = requirement.partition("=")[0]
    alone = ["--no-deps"] if name in sdk.stack.packages else []
    return pip(sdk, "install", *options, *alone, "--extra-index-url", NEURON_INDEX, requirement)


def repair_all(sdk: SdkMatch, findings: Sequence[Finding]) -> list[Finding]:
    """Where several packages are off, one command line that makes all of their repairs."""
    installers = (pip(sdk, "install"), "sudo apt-get install", "sudo dnf install")
    requirements: dict[str, dict[str, None]] = {}  # by the command that installs them
    for finding in findings:
        # The driver is repaired on the host, and needs a reboot.
        if finding.level in ("warning", "error") and finding.subject != DRIVER:
            for line in finding.hint.splitlines():
                if line.startswith(installers):
                    *command, requirement = shlex.split(line)
                    requirements.setdefault(shlex.join(command), {})[requirement] = None
    count = sum(map(len, requirements.values()))
    if count < 2:
        return []
    # An install with dependencies may move other packages, so it goes before the exact ones.
    commands = sorted(requirements, key=lambda command: "--no-deps" in command)
    hint = " && ".join(f"{command} {shlex.join(requirements[command])}" for command in commands)
    return [Finding("sdk.repair", "info", "sdk", f"This repairs all {count} packages.", hint)]


def pip(sdk: SdkMatch, *words: str) -> str:
    return shlex.join([sdk.stack.interpreter or "python", "-m", "pip", *words])


def _system_command(sdk: SdkMatch, name: str, version: str) -> str:
    packages = sdk.stack.packages.values()
    if any(_from_rpm(package.version) for package in packages if is_system_package(package.name)):
        command = shlex.join(["sudo", "dnf", "install", f"{name}-{version}*"])
    else:
        command = shlex.join(
            ["sudo", "apt-get", "install", "--allow-downgrades", f"{name}={version}*"]
        )
    if name == DRIVER:
        command += "\nRun that on the host, not in a container, and reboot."
    return command


def _from_rpm(version: str) -> bool:
    """rpm puts "_" before the build hash, and ends in a release, which AWS's debs lack."""
    release = version.partition("-")[2].partition(".")[0]
    return "_" in version or release == "dkms" or (release.isdigit() and len(release) < 3)
