"""Rewrites a terminal session, a systemd unit or a Dockerfile as shell, on the same lines."""

from __future__ import annotations

import re

_REST_OF_LINE = r"(?:[^\n\\]|\\[\s\S])*"
_PROMPT = re.compile(r"(?m)^(?:\([\w.-]{1,80}\) )?(?:[\w.-]{1,64}@[^\s$#]{1,200}[$#]|[$%]) ")
_IS_UNIT = re.compile(r"\A(?:[ \t]*(?:[#;].*)?\n)*\[(?:Unit|Service)\]")
_UNIT_LINE = re.compile(rf"(?m)^[ \t]*(?:(\w+)[ \t]*=[ \t]*({_REST_OF_LINE})|.*)")
_UNIT_VARIABLES = {"Environment": "export", "EnvironmentFile": "source"}
_EXEC_START = re.compile(r"(?m)^ExecStart=")
_ENV_WITHOUT_EQUALS = re.compile(r"(?m)^ENV +(\w+) +(?=[^\s=\\])")
_SETS_VARIABLES = re.compile(r"(?m)^(?:ENV |Environment=)")
_EXEC_FORM = re.compile(rf"(?m)^(CMD|ENTRYPOINT) +\[({_REST_OF_LINE})")


def as_shell(text: str) -> str:
    if _IS_UNIT.match(text):
        return _from_unit(text)
    if _PROMPT.search(text):
        text = _PROMPT.sub("", text.replace("\\\n> ", "\\\n"))
    # A few lines of a unit may be pasted without their section.
    text = _ENV_WITHOUT_EQUALS.sub(r"export \1=", _EXEC_START.sub("", text))
    return _from_exec_forms(_SETS_VARIABLES.sub("export ", text))


def _from_unit(text: str) -> str:
    """A unit's variables hold wherever they stand, so they move to the first line."""
    settings = [
        f"{_UNIT_VARIABLES[key]} {value.removeprefix('-')}; ".replace("\\\n", " ")
        for key, value in _UNIT_LINE.findall(text)
        if key in _UNIT_VARIABLES and value.strip()
    ]
    return "".join(settings) + _UNIT_LINE.sub(
        lambda line: line[2] if line[1] == "ExecStart" else _blank(line[0]), text
    )


def _from_exec_forms(text: str) -> str:
    """Docker runs the last ENTRYPOINT, with the last CMD as its arguments."""
    last = {match[1]: match for match in _EXEC_FORM.finditer(text)}
    used = [last[keyword] for keyword in ("ENTRYPOINT", "CMD") if keyword in last]
    arrays = (match[2].replace("\\\n", " ").rstrip().removesuffix("]") for match in used)
    command = " ".join(re.sub(r'"\s*,', '" ', array) for array in arrays)
    place = max((match.start() for match in used), default=0)
    return _EXEC_FORM.sub(
        lambda match: (command if match.start() == place else "") + _blank(match[0]), text
    )


def _blank(text: str) -> str:
    return "\n" * text.count("\n")
