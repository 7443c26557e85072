"""Turns vLLM's YAML config into options, as `--config` does."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from nxpatch.environment.versions import satisfies
from nxpatch.launch.flags import FlagTable
from nxpatch.launch.options import Option, read_options
from nxpatch.launch.words import with_fences
from nxpatch.report.model import Finding

_READS_TABLES = ">=0.16"
_READS_FALSE = ">=0.29"
_ON_BY_DEFAULT = ("--enable-prefix-caching", "--enable-chunked-prefill")


def config_options(
    config: Mapping[str, Any], table: FlagTable
) -> tuple[list[Option], list[Finding]]:
    options, findings = [], []
    source = f"vLLM {table.version}, load_config_file"
    for key, value in config.items():
        read = read_options([f"--{key}", *_words(value)], table)
        option = read[0]
        if value is False and option.flag and option.flag.takes == "toggle":
            if satisfies(table.version, _READS_FALSE):
                options += read_options([f"--no-{option.name[2:]}"], table)
            elif option.name in _ON_BY_DEFAULT:
                message = f"vLLM drops `{key}: false` from a config, so {option.name} stays on."
                hint = f"no-{option.name[2:]}: true"
                findings.append(
                    Finding("launch.config-false", "warning", option.name, message, hint, source)
                )
        elif value is not False and value != []:
            options += read
        if isinstance(value, dict) and option.flag and not satisfies(table.version, _READS_TABLES):
            option.complaint = option.complaint or "nested"
    return options, findings


def _words(value: Any) -> list[str]:
    if isinstance(value, bool):
        return []
    if isinstance(value, dict):
        return [with_fences(json.dumps(value, default=str, skipkeys=True))]
    return [with_fences(str(item)) for item in (value if isinstance(value, list) else [value])]
