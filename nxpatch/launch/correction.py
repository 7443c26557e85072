"""Writes the whole command again, with the mechanical fixes made."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from nxpatch.launch.model import Launch
from nxpatch.launch.rules.rule import Fix
from nxpatch.launch.vllm.options import MECHANICAL, Option, read_options, with_hyphens
from nxpatch.launch.vllm.parser import ParsedLaunch, parse_launch, switch_words
from nxpatch.launch.words import ASSIGNMENT, FENCE, quoted

_SECRET_FLAGS = ("--api-key", "--hf-token")
_SECRET_NAME = re.compile(
    r"(?i)(?:TOKEN|KEY|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(?:^|_)(?:PASS|PAT|AUTH))(?:_ID)?$"
)
_VARIABLE = re.compile(r"\$\w+|\$\{\w+\}")
_MASK = "REDACTED"


def corrected_command(parsed: ParsedLaunch, fixes: Sequence[Fix]) -> str:
    """Empty where there is nothing to fix, or where the result would still not parse."""
    launch = parsed.launch
    dropped = {name for fix in fixes for name in fix.drop}
    misspelt = any(option.complaint in MECHANICAL for option in parsed.options)
    is_command = launch.entry == "fragment" or (launch.prefix and not launch.optimum)
    if not is_command or not (misspelt or any(fix.needed for fix in fixes)):
        return ""
    options = [option for option in parsed.options if option.name not in dropped]
    for fix in fixes:
        for name, path in fix.move.items():
            options = _moved(parsed, options, name, path)
    added = [word for fix in fixes for word in fix.add]
    arguments = [word for option in options for word in _words(option)] + added
    again = parse_launch(Launch(launch.entry, [], arguments), parsed.table, None)
    if again.refusals:
        return ""
    single = {options[0].words[0]} if options else set()
    single |= {w for one in options if one.flag and not one.flag.takes_many for w in one.values}
    printed = [_printed(word, launch, is_single=word in single) for word in arguments]
    return " ".join([*_prefix(launch, dropped), *printed])


def _printed(word: str, launch: Launch, *, is_single: bool) -> str:
    """A variable that stands for the model, or for a flag's one value, is always quoted."""
    typed = launch.as_typed.get(word)
    return quoted(word) if not typed or (is_single and _VARIABLE.fullmatch(typed)) else typed


def _words(option: Option) -> list[str]:
    if option.complaint == "switch":
        return list(switch_words(option))
    if option.name in _SECRET_FLAGS:
        return [option.name, *(word if FENCE in word else _MASK for word in option.values)]
    return [with_hyphens(option.words[0]), *option.words[1:]]


def _moved(parsed: ParsedLaunch, options: list[Option], name: str, path: str) -> list[Option]:
    """Put a flag's value at a path such as "--additional-config.key", or first for "model"."""
    moving = [option for option in options if option.name == name and option.values]
    if not moving:
        return options
    if path == "model":
        return [Option("", moving[-1].values), *(one for one in options if one.name != name)]
    destination, _, key = path.partition(".")
    existing = [option for option in options if option.name == destination]
    value, others = parsed.values[name], parsed.values.get(destination) or {}
    if FENCE in "".join(word for option in moving + existing for word in option.values):
        if existing or len(moving) > 1 or moving[0].keys:
            return options
        text = f'{{"{key}": {moving[0].values[0]}}}'
    elif isinstance(value, dict) and isinstance(others, dict):
        text = json.dumps(_combined(others, key, value))
    else:
        return options
    (replacement,) = read_options([destination, text], parsed.table)
    return [
        replacement if option is moving[0] else option
        for option in options
        if option is moving[0] or option.name not in (name, destination)
    ]


def _combined(others: dict[str, Any], key: str, value: dict[str, Any]) -> dict[str, Any]:
    there = others.get(key)
    return others | {key: there | value if isinstance(there, dict) else value}


def _prefix(launch: Launch, dropped: set[str]) -> list[str]:
    printed: list[str] = []
    for word in launch.prefix:
        assignment, typed = ASSIGNMENT.fullmatch(word), launch.as_typed.get(word)
        if assignment is None:
            printed.append(typed or quoted(word))
        elif f"${assignment[1]}" not in dropped:
            secret = _SECRET_NAME.search(assignment[1]) and FENCE not in word
            value = (typed or "").partition("=")[2] or quoted(assignment[3])
            printed.append(f"{assignment[1]}={_MASK if secret else value}")
        elif printed[-1:] in (["-e"], ["--env"]):
            printed.pop()
    return printed
