"""Which vLLM versions a stack may have, and how each of them reaches Neuron."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nxpatch.environment.stack import PLUGIN, Stack
from nxpatch.environment.versions import numbers, satisfies
from nxpatch.launch.model import Launch
from nxpatch.matrix.identify import identify
from nxpatch.matrix.releases import Matrix

_AWS_IMAGE = re.compile(r"vllm-neuronx:(\d{1,3}\.\d{1,3}\.\d{1,3})")


@dataclass
class Era:
    """A run of vLLM versions that reach Neuron in the same way."""

    name: str
    vllm: str  # a version range
    title: str


@dataclass(frozen=True)
class VllmVersions:
    """The vLLM versions that a stack may have."""

    versions: Sequence[str]  # oldest first
    basis: str = ""  # what they were inferred from; empty where the stack names its vLLM
    guessed: bool = False  # the stack says nothing, so these are all that nxpatch knows


def era_of(version: str, eras: Sequence[Era]) -> Era:
    return next(era for era in eras if satisfies(version, era.vllm))


def possible_versions(stack: Stack, matrix: Matrix, launches: Sequence[Launch]) -> VllmVersions:
    if version := _release(stack.version("vllm")):
        return VllmVersions([version])
    pairings = [pairing for release in matrix.releases for pairing in release.vllm]
    plugin = numbers(stack.version(PLUGIN))
    paired = [p.version for p in pairings if p.plugin and numbers(p.plugin)[:2] == plugin[:2]]
    if paired:
        return VllmVersions(_ordered(paired), f"{PLUGIN} {stack.version(PLUGIN)}")
    if tags := _AWS_IMAGE.findall(" ".join(word for one in launches for word in one.prefix)):
        return VllmVersions(_ordered(tags), "AWS's image")
    sdk = identify(stack, matrix)
    hint = numbers(stack.sdk_hint)[:2]
    releases = sdk.candidates or [one for one in matrix.releases if one.series == hint]
    shipped = [pairing.version for release in releases for pairing in release.vllm]
    if shipped and not plugin:
        return VllmVersions(_ordered(shipped), f"SDK {'.'.join(map(str, releases[-1].series))}")
    return VllmVersions(_ordered([pairing.version for pairing in pairings]), guessed=True)


def _release(version: str) -> str:
    """A build from an untagged checkout calls itself 0.1.dev, which says nothing."""
    release = numbers(version)[:3]
    return ".".join(map(str, release)) if release >= (0, 2) else ""


def _ordered(versions: Sequence[str]) -> list[str]:
    return sorted(set(versions), key=numbers)
