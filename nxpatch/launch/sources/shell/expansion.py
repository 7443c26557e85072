"""Expands words with the variables that a script has set. The rest is marked as unknown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from nxpatch.launch.sources.shell.syntax import (
    CONTINUATION,
    ShellCommand,
    ShellError,
    split_commands,
    units,
)
from nxpatch.launch.words import FENCE, PLACEHOLDER, fenced

Variables = Mapping[str, list[str]]  # a plain variable is an array of one

_PARAMETER = re.compile(r"\$(\w+)|\$\{(\w+)(\[[@*]\])?(?:(:?[-=?])(.*))?\}", re.DOTALL)
_WHOLE_ARRAY = re.compile(r'"\$\{(\w+)\[@\]\}"')
_LONGEST = 128 << 10


def expand(word: str, variables: Variables) -> list[str]:
    """The arguments that one typed word becomes."""
    if (array := _WHOLE_ARRAY.fullmatch(word)) and array[1] in variables:
        return variables[array[1]]
    expand_whole(word, variables)  # refuses a word that is too long, before it is split
    fields: list[str | None] = [None]
    for unit in units(word, in_quotes=False):
        text = _unquoted(unit, variables)
        splits = unit.startswith("$") and FENCE not in text
        for index, piece in enumerate(re.split(r"\s+", text) if splits else [text]):
            if index:
                fields.append(None)
            if piece or unit[0] in "'\"":
                fields[-1] = (fields[-1] or "") + piece
    return [field for field in fields if field is not None]


def expand_whole(word: str, variables: Variables) -> str:
    """The value of an assignment, which is never split."""
    return _joined(_unquoted(unit, variables) for unit in units(word, in_quotes=False))


def heredoc_text(command: ShellCommand, variables: Variables) -> str:
    body = command.heredoc or ""
    return _in_quotes(body, variables, "$`\\") if command.heredoc_expands else body


def _unquoted(unit: str, variables: Variables) -> str:
    if unit[0] == "'":
        return unit[1:-1]
    if unit[0] == '"':
        return _in_quotes(unit[1:-1], variables, '$`\\"')
    if unit[0] == "\\":
        return "" if CONTINUATION.fullmatch(unit) else unit[1:]
    return _substituted(unit, variables)


def _in_quotes(text: str, variables: Variables, escapable: str) -> str:
    return _joined(
        unit[1:] if unit[0] == "\\" and unit[1:] in escapable else _substituted(unit, variables)
        for unit in units(text, in_quotes=True)
        if not CONTINUATION.fullmatch(unit)
    )


def _substituted(unit: str, variables: Variables) -> str:
    if parameter := _PARAMETER.fullmatch(unit):
        name, operator = parameter[1] or parameter[2], parameter[4] or ""
        items = variables.get(name)
        value = " ".join(items if parameter[3] else items[:1]) if items is not None else None
        if operator.endswith(("-", "=")) and (value is None or (operator[0] == ":" and not value)):
            return expand_whole(parameter[5], variables)
        return fenced(unit) if value is None else value
    if unit.startswith("$("):
        inner = split_commands(unit[2:-1])
        if len(inner) == 1 and inner[0].words == ["cat"] and inner[0].heredoc is not None:
            return heredoc_text(inner[0], variables).rstrip("\n")
    unknown = (unit[0] in "$`" and len(unit) > 1) or PLACEHOLDER.fullmatch(unit)
    return fenced(unit) if unknown else unit


def _joined(pieces: Iterable[str]) -> str:
    text = ""
    for piece in pieces:
        text += piece
        if len(text) > _LONGEST:
            raise ShellError(f"a word grows past {_LONGEST >> 10} KiB, more than Linux allows")
    return text
