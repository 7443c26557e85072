"""Finds the vLLM launch in a command's words, behind any wrappers."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence

from nxpatch.launch.model import EntryPoint, Launch
from nxpatch.launch.words import ASSIGNMENT, FENCE, Unknown

_SERVER_MODULE = re.compile(r"(?:-m)?vllm\.entrypoints\.(?:openai\.)?api_server|.*/api_server\.py")
_QUOTES = "'\""
_ONLY_MENTIONS = ("echo", "printf", "grep", "pgrep", "pkill", ":")
_NO_ENV = ("env", "-i")
_CONTAINERS = ("docker", "podman", "nerdctl", "kubectl", "ssh")


def find_launch(words: Sequence[str], exported: Mapping[str, str]) -> Launch | None:
    if not words or words[0] in _ONLY_MENTIONS:
        return None
    for index, word in enumerate(words):
        is_vllm = posixpath.basename(word) in ("vllm", "vllm.entrypoints.cli.main")
        names_vllm = word.endswith(FENCE) and "vllm" in word.lower()
        if (is_vllm or names_vllm) and words[index + 1 : index + 2] == ["serve"]:
            return wrapped("serve", words[: index + 2], words[index + 2 :], exported)
        if _SERVER_MODULE.fullmatch(word):
            return wrapped("api_server", words[: index + 1], words[index + 1 :], exported)
    return None


def wrapped(
    entry: EntryPoint, prefix: Sequence[str], arguments: Sequence[str], exported: Mapping[str, str]
) -> Launch:
    """A launch with the environment that its wrappers give it."""
    launch = Launch(entry, list(prefix), list(arguments))
    outer = launch.variables = dict(exported)
    for before, word, after in zip(["", *prefix], prefix, [*prefix[1:], ""], strict=False):
        program = posixpath.basename(word)
        keeps = after == "-E" or after.startswith("--preserve-env")
        if program in _CONTAINERS or (program == "sudo" and not keeps) or (word, after) == _NO_ENV:
            launch.variables = {}
            launch.elsewhere |= program in _CONTAINERS
        elif word.startswith("--env-file"):
            launch.more_variables = Unknown("the variables in --env-file are not read")
        elif assignment := ASSIGNMENT.fullmatch(word.removeprefix("--env=")):
            launch.variables[assignment[1]] = assignment[3]
        elif before in ("-e", "--env") and word in outer:
            launch.variables[word] = outer[word]
        elif before in ("-u", "--unset"):
            launch.variables.pop(word, None)
    return launch


def find_fragment(words: Sequence[str], exported: Mapping[str, str]) -> Launch | None:
    """Part of a launch: flags, variables, or settings such as `tensor_parallel_size=4`."""
    variables: list[str] = []
    arguments: list[str] = []
    for index, word in enumerate(words):
        setting = ASSIGNMENT.fullmatch(word.removesuffix(","))
        if word.startswith("-") and word.strip("-")[:1].isalpha():
            arguments += words[index:]
            break
        if setting is None:
            if word == ",":
                continue
            return None
        if setting[1].isupper():
            variables.append(word)
        else:
            arguments.append(f"{setting[1]}={setting[3].strip(_QUOTES)}")
    about_neuron = any("NEURON" in word or word.startswith("VLLM_") for word in variables)
    return (
        wrapped("fragment", variables, arguments, exported) if arguments or about_neuron else None
    )
