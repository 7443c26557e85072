"""Judges what goes with an SDK without being part of it: vLLM, plugin, torch, Python."""

from __future__ import annotations

from collections.abc import Iterator

from nxpatch.compat.identify import Stack, name_sdks
from nxpatch.compat.matrix import Pairing, Release
from nxpatch.compat.placement import is_version
from nxpatch.compat.repair import expected_pairing, pinned_install, repair
from nxpatch.compat.versions import numbers, satisfies
from nxpatch.report.model import Finding
from nxpatch.target.environment import NXDI, PLUGIN, TORCH_BUILDS, Package

_NEEDS_A_PLUGIN = ">=0.10.2"


def judge_serving(stack: Stack) -> Iterator[Finding]:
    packages = stack.environment.packages
    if PLUGIN in stack.placements:
        yield from _judge_plugin(stack, packages[PLUGIN], packages.get("vllm"))
    if stack.release is None:
        return
    if "vllm" in packages and PLUGIN not in packages and numbers(packages["vllm"].version):
        yield from _judge_vllm_alone(stack, packages["vllm"])
    yield from _judge_transformers(stack, stack.release)
    yield from _judge_torch(stack, stack.release)
    yield from _judge_python(stack, stack.release)


def _series_pairings(stack: Stack) -> list[Pairing]:
    series = {release.series for release in stack.candidates}
    return [
        p for release in stack.matrix.releases if release.series in series for p in release.vllm
    ]


def _judge_plugin(stack: Stack, plugin: Package, vllm: Package | None) -> Iterator[Finding]:
    placement = stack.placements[PLUGIN]
    own = [
        pairing
        for release in placement.releases
        for pairing in release.vllm
        if is_version(plugin, numbers(pairing.plugin))
    ]
    if own and vllm and numbers(vllm.version) and not _among(vllm, own):
        message = (
            f"{PLUGIN} {plugin.version} is written for vllm {own[-1].version}, and vllm "
            f"{vllm.version} is installed."
        )
        fitting = [pairing for pairing in _series_pairings(stack) if _among(vllm, [pairing])]
        if fitting and not stack.in_line(PLUGIN):
            subject, hint = PLUGIN, repair(stack, PLUGIN)
        else:
            subject, hint = "vllm", pinned_install(stack, f"vllm=={own[-1].version}")
        yield Finding("vllm.mismatch", "error", subject, message, hint, own[-1].source)
    elif stack.release and placement.fit in ("unlisted", "older"):
        yield _unlisted(stack, plugin)
    elif stack.release and own and not stack.in_line(PLUGIN):
        yield _unlisted(stack, plugin, f" It goes with SDK {name_sdks(placement.releases)}.")


def _judge_vllm_alone(stack: Stack, vllm: Package) -> Iterator[Finding]:
    built_in = [pairing for pairing in _series_pairings(stack) if not pairing.plugin]
    # AWS's forks report made-up versions, such as 2.24.0.0+neuron219.
    neuron_build = "neuron" in vllm.version
    if not neuron_build and satisfies(vllm.version, _NEEDS_A_PLUGIN):
        if stack.environment.lacks(PLUGIN) and "optimum-neuron" not in stack.environment.packages:
            message = (
                f"vllm {vllm.version} cannot use Neuron without {PLUGIN}, which is not installed."
            )
            yield Finding("vllm.no-plugin", "warning", PLUGIN, message, repair(stack, PLUGIN))
        elif not _among(vllm, _series_pairings(stack)):
            yield _unlisted(stack, vllm)
    elif not (built_in and neuron_build) and not _among(vllm, built_in):
        yield _unlisted(stack, vllm)


def _among(vllm: Package, pairings: list[Pairing]) -> bool:
    have = numbers(vllm.version)
    listed = [numbers(pairing.version) for pairing in pairings]
    return any(is_version(vllm, version) or have[: len(version)] == version for version in listed)


def _unlisted(stack: Stack, package: Package, more: str = "") -> Finding:
    message = f"{package.name} {package.version} is not listed for SDK {stack.sdk_name}.{more}"
    pairing = expected_pairing(stack)
    if pairing is None:
        return Finding("vllm.unlisted", "warning", package.name, message)
    commands = [repair(stack, PLUGIN)] if pairing.plugin else []
    vllm = stack.environment.packages.get("vllm")
    if pairing.plugin and not (vllm and _among(vllm, [pairing])):
        commands.append(repair(stack, "vllm"))
    hint = "\n".join(commands) or f"Use the Neuron build of vllm {pairing.version}."
    return Finding("vllm.unlisted", "warning", package.name, message, hint, pairing.source)


def _judge_transformers(stack: Stack, release: Release) -> Iterator[Finding]:
    package = stack.environment.packages.get("transformers")
    if package is None or NXDI not in stack.placements:
        return
    ranges = [candidate.transformers for candidate in stack.candidates]
    if all(satisfies(package.version, wanted, exact=package.exact) is False for wanted in ranges):
        message = (
            f"transformers {package.version} is outside {release.transformers}, which the NxDI of "
            f"SDK {stack.sdk_name} asks for."
        )
        hint = repair(stack, "transformers")
        yield Finding("transformers.unlisted", "warning", "transformers", message, hint)


def _judge_torch(stack: Stack, release: Release) -> Iterator[Finding]:
    have = stack.environment.version("torch")
    # Where a Neuron build of torch is in sight, a rule holds torch to that one's series.
    if any(name in stack.placements for name in TORCH_BUILDS) or len(numbers(have)) < 2:
        return
    if release.torch and numbers(have)[:2] not in map(numbers, release.torch):
        message = (
            f"torch {have} is not listed for SDK {stack.sdk_name}, which is built for "
            f"{', '.join(release.torch)}."
        )
        hint = pinned_install(stack, f"torch=={release.torch[-1]}.*")
        yield Finding("torch.unlisted", "warning", "torch", message, hint, release.source)


def _judge_python(stack: Stack, release: Release) -> Iterator[Finding]:
    have = numbers(stack.environment.python)[:2]
    listed = {numbers(version) for candidate in stack.candidates for version in candidate.python}
    if len(have) == 2 and listed and have not in listed:
        message = (
            f"Python {stack.environment.python} is not listed for SDK {stack.sdk_name}, which is "
            f"built for {', '.join(release.python)}."
        )
        hint = "Make the venv with one of those."
        yield Finding("python.unlisted", "warning", "python", message, hint, release.source)
