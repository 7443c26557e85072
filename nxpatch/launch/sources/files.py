"""Reads launches, and the local files that they name."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nxpatch.environment.artifacts import Artifacts, read_artifacts
from nxpatch.files.lines import undecorated_text
from nxpatch.files.text import AnyPath, display_name, read_text
from nxpatch.launch.command import Launch
from nxpatch.launch.script import launches_in_arguments, launches_in_script
from nxpatch.launch.shell import ShellError
from nxpatch.launch.surroundings import Checkpoint
from nxpatch.launch.words import Unknown, shown, unknown_in
from nxpatch.report.errors import BadInput

MAX_BYTES = 1 << 20
MAX_LAUNCHES = 200
MAX_WORDS = 1000

_INHERITED = ("NEURON_", "VLLM_", "DISABLE_NEURON_")
_YAML_KEY = re.compile(r"^[\w-]{1,80}:(?: |$)", re.MULTILINE)
_SHELL_LAUNCH = re.compile(r"^[^#\n]{0,400}(?:vllm +serve|api_server)", re.MULTILINE)
_MOST_YAML_ALIASES = 20
_USAGE = "nxpatch lint -- vllm serve MODEL --tensor-parallel-size 2"


def inherited_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_INHERITED)}


def read_launches(
    command: Sequence[str], file: AnyPath | None, inherited: Mapping[str, str]
) -> list[Launch]:
    if bool(command) == (file is not None):
        raise BadInput("usage", "--file", "Give either a command after --, or --file.", _USAGE)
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
        raise BadInput("input.no-launch", name, message, _USAGE)
    if len(launches) > MAX_LAUNCHES or any(len(one.arguments) > MAX_WORDS for one in launches):
        limits = f"{MAX_LAUNCHES} launches, or {MAX_WORDS} arguments in one"
        raise BadInput("input.too-large", name, f"{name} is over the limit of {limits}.")
    return launches


def _launches_in_file(file: AnyPath, inherited: Mapping[str, str]) -> list[Launch]:
    name, text = display_name(file), undecorated_text(read_text(file, MAX_BYTES))
    looks_like_yaml = _YAML_KEY.search(text) and not _SHELL_LAUNCH.search(text)
    if name.lower().endswith((".yaml", ".yml")) or (looks_like_yaml and not text.startswith("#!")):
        return [
            Launch("serve", ["vllm", "serve"], [], dict(inherited), config=name, files={name: text})
        ]
    return launches_in_script(text, inherited)


def read_config(launch: Launch, beside: AnyPath | None) -> Mapping[str, Any] | Unknown | None:
    """What the launch's YAML config holds. A relative path may start from the script's folder."""
    pairs = zip(launch.arguments, launch.arguments[1:], strict=False)
    path = launch.config or next((path for flag, path in pairs if flag == "--config"), "")
    if not path:
        return None
    if path in launch.files:
        return _parse_yaml(shown(launch.files[path]), shown(path))
    if unknown := unknown_in(path):
        return unknown
    for folder in ("", os.path.dirname(beside or "")):
        local = os.path.join(folder, os.path.expanduser(path))
        if os.path.isfile(local):
            return _parse_yaml(undecorated_text(read_text(local, MAX_BYTES)), path)
    return Unknown(f"{path} is not here")


def _parse_yaml(text: str, name: str) -> Mapping[str, Any]:
    import yaml

    try:
        # A few nested aliases can stand for gigabytes.
        if (
            sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text))
            > _MOST_YAML_ALIASES
        ):
            raise ValueError(f"it has over {_MOST_YAML_ALIASES} aliases")
        config = yaml.safe_load(text)
        json.dumps(config, default=str, skipkeys=True)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else error
        raise BadInput("input.invalid", name, f"{name} is not valid YAML: {problem}.") from None
    if not isinstance(config, dict) or {"apiVersion", "services", "jobs"} & config.keys():
        message = f"{name} is not a vLLM config, which has lines such as `max-num-seqs: 4`."
        hint = f"For a Kubernetes or Compose file, give the command itself:\n{_USAGE}"
        raise BadInput("input.no-launch", name, message, hint)
    if len(config) > MAX_WORDS:
        raise BadInput("input.too-large", name, f"{name} is over the limit of {MAX_WORDS} keys.")
    return config


def read_launch_artifacts(launch: Launch, *, pasted: bool) -> Artifacts | Unknown | None:
    folder = launch.variables.get("NEURON_COMPILED_ARTIFACTS")
    if not folder:
        return launch.more_variables if folder is None else None
    if unknown := unknown_in(folder):
        return unknown
    artifacts = read_artifacts(os.path.expanduser(folder))
    if not os.path.exists(artifacts.folder) and (pasted or launch.elsewhere):
        return Unknown(f"{folder} is not here")
    return artifacts


def read_checkpoint(model: object) -> Checkpoint:
    if not isinstance(model, str):
        return Checkpoint()
    folder = Path(os.path.expanduser(model))
    try:
        config = json.loads(read_text(folder / "config.json"))
        size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        return Checkpoint(str(config["model_type"]), size / (1 << 30) or None)
    except (BadInput, OSError, ValueError, KeyError, TypeError, RecursionError):
        return Checkpoint()
