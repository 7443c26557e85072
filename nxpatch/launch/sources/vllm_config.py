"""Reads vLLM's YAML config, given alone or named by a launch's --config."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from nxpatch.files.lines import undecorated_text
from nxpatch.files.text import read_text
from nxpatch.launch.model import Launch
from nxpatch.launch.sources.limits import MAX_BYTES, MAX_WORDS, USAGE
from nxpatch.launch.words import Unknown, shown, unknown_in
from nxpatch.report.errors import BadInput

_YAML_KEY = re.compile(r"^[\w-]{1,80}:(?: |$)", re.MULTILINE)
_SHELL_LAUNCH = re.compile(r"^[^#\n]{0,400}(?:vllm +serve|api_server)", re.MULTILINE)
_MOST_YAML_ALIASES = 20


def is_vllm_config(name: str, text: str) -> bool:
    if name.lower().endswith((".yaml", ".yml")):
        return True
    return bool(_YAML_KEY.search(text)) and not (
        text.startswith("#!") or _SHELL_LAUNCH.search(text)
    )


def launches_in_config(name: str, text: str, inherited: Mapping[str, str]) -> list[Launch]:
    return [
        Launch("serve", ["vllm", "serve"], [], dict(inherited), config=name, files={name: text})
    ]


def read_config(launch: Launch) -> Mapping[str, Any] | Unknown | None:
    """What the launch's YAML config holds. A relative path may start from the script's folder."""
    pairs = zip(launch.arguments, launch.arguments[1:], strict=False)
    path = launch.config or next((path for flag, path in pairs if flag == "--config"), "")
    if not path:
        return None
    if path in launch.files:
        return _parse_yaml(shown(launch.files[path]), shown(path))
    if unknown := unknown_in(path):
        return unknown
    for folder in ("", launch.folder):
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
        hint = f"For a Kubernetes or Compose file, give the command itself:\n{USAGE}"
        raise BadInput("input.no-launch", name, message, hint)
    if len(config) > MAX_WORDS:
        raise BadInput("input.too-large", name, f"{name} is over the limit of {MAX_WORDS} keys.")
    return config
