"""Hands a command or a file to the reader for its format."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from nxpatch.files.lines import undecorated_text
from nxpatch.files.text import AnyPath, display_name, read_text
from nxpatch.launch.model import Launch
from nxpatch.launch.sources.limits import MAX_BYTES, MAX_LAUNCHES, MAX_WORDS, USAGE
from nxpatch.launch.sources.shell.script import launches_in_arguments, launches_in_script
from nxpatch.launch.sources.shell.syntax import ShellError
from nxpatch.launch.sources.vllm_config import is_vllm_config, launches_in_config
from nxpatch.report.errors import BadInput

_INHERITED = ("NEURON_", "VLLM_", "DISABLE_NEURON_")


@dataclass(frozen=True)
class LaunchFormat:
    """One kind of file that can hold launches."""

    recognises: Callable[[str, str], bool]  # by the file's name and text
    read: Callable[[str, str, Mapping[str, str]], list[Launch]]  # name, text, inherited variables


# The first format that recognises a file reads it. Shell takes whatever is left.
FORMATS = (
    LaunchFormat(is_vllm_config, launches_in_config),
    LaunchFormat(lambda name, text: True, lambda name, text, env: launches_in_script(text, env)),
)


def inherited_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_INHERITED)}


def read_launches(
    command: Sequence[str], file: AnyPath | None, inherited: Mapping[str, str]
) -> list[Launch]:
    if bool(command) == (file is not None):
        raise BadInput("usage", "--file", "Give either a command after --, or --file.", USAGE)
    name = "The command" if file is None else display_name(file)
    try:
        if file is None:
            launches = launches_in_arguments(command, inherited)
        else:
            launches = _launches_in_file(file, inherited)
    except ShellError as error:
        raise BadInput("input.invalid", name, f"{name} is not valid shell: {error}.") from None
    except RecursionError:
        raise BadInput("input.invalid", name, f"{name} is nested too deeply.") from None
    if not launches:
        message = (
            f"{name} holds no vLLM launch. lint reads `vllm serve` and `python -m "
            "vllm.entrypoints.openai.api_server` commands and vLLM's YAML config, but not Python."
        )
        raise BadInput("input.no-launch", name, message, USAGE)
    if len(launches) > MAX_LAUNCHES or any(len(one.arguments) > MAX_WORDS for one in launches):
        limits = f"{MAX_LAUNCHES} launches, or {MAX_WORDS} arguments in one"
        raise BadInput("input.too-large", name, f"{name} is over the limit of {limits}.")
    return launches


def _launches_in_file(file: AnyPath, inherited: Mapping[str, str]) -> list[Launch]:
    name, text = display_name(file), undecorated_text(read_text(file, MAX_BYTES))
    reader = next(one for one in FORMATS if one.recognises(name, text))
    launches = reader.read(name, text, inherited)
    return [replace(launch, folder=os.path.dirname(file)) for launch in launches]
