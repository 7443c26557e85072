"""Reads what people type: bullets, tables and prose."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from nxpatch.environment.distributions import normalise
from nxpatch.environment.pasted.claims import (
    SUFFIXES,
    Claim,
    UnderstoodLine,
    Weight,
    not_installed,
    perhaps_typed,
)
from nxpatch.environment.pasted.names import COMPONENTS, FACTS, SDK, is_neuron, typed_name

_MARKUP = re.compile(r"[*`\"']|(?<!\w)__?|__?(?!\w)|</?(?:b|code|strong|li)>|\]\(\S{1,500}\)|\[")
_BULLET = re.compile(r"(?:[-+*•]|\d{1,2}[.)])[ \t]")
_VERSION = re.compile(
    rf"(?<![\w.+])v?(\d{{1,12}}(?:\.\d{{1,12}}){{1,9}}{SUFFIXES}(?:[-_][0-9a-f]{{7,12}}\b)?)"
    r"(?!\.?\d|[a-zA-Z/]| ?[GMK]i?B|\+|-neuronx?-py| ?(?:->|→)"
    r"| or (?:later|newer|higher|above))"
)
_MISSING = re.compile(r"(?i)\bnot installed\b|(?<=version: )NA$")
_TOKEN = re.compile(r"[A-Za-z][\w./-]{0,99}|\d[\w.+-]{0,99}|,(?!$)|[;<>~!]")
_PARENTHESIS = re.compile(r"\([^()]{1,60}\)(?=[ :=]{0,9}$)")
_WISH = re.compile(
    r"(?i)\b(?:requires?|required|needs?|expected|depends on|try|should|"
    r"(?:up|down)grade|(?:up|down)grading|compiled with|latest is)\b"
)
_OTHER_COLUMN = re.compile(r"(?i)requir|expect|latest|minimum|recommend|available|note|comment")
_LINKS = ("version", "ver", "v", "is", "at", "package")
_JOINERS = (",", ";", "and", "with", "has", "the", "on", "host", "kernel")
_LOOK_BACK = 120
_LONGEST_TYPED = 10_000  # characters in a line


def cells_of(line: str) -> list[str]:
    """Empty unless the line is a row of a table."""
    if "|" not in line or len(line) > _LONGEST_TYPED:
        return []
    return [cell.strip() for cell in _MARKUP.sub("", line).strip("|").split("|")]


def read_table_row(cells: Sequence[str], header: Sequence[str]) -> UnderstoodLine | None:
    """Names may run down the first columns or across the header."""
    titles = header if len(header) == len(cells) else [""] * len(cells)
    claims: list[Claim] = []
    label = ""
    for title, cell in zip(titles, cells, strict=True):
        if not cell or _OTHER_COLUMN.search(title):
            continue
        value = _VERSION.match(cell) or _MISSING.match(cell)
        if found := list(_claims(f"{label or title} {cell}" if value else cell, "listed")):
            claims += found
        elif _name_at_end(cell, "2."):
            label = cell
    return UnderstoodLine("table", tuple(claims)) if claims else None


def read_typed(line: str) -> UnderstoodLine | None:
    if len(line) > _LONGEST_TYPED:
        return None
    bullet = _BULLET.match(line)
    text = _MARKUP.sub("", line[bullet.end() :] if bullet else line).strip()
    label, colon, _ = text.partition(":")
    listed = bullet or (colon and len(label.split()) <= 4 and _name_at_end(label, "2."))
    claims = tuple(_claims(text, "listed" if listed else "said"))
    return UnderstoodLine("typed list" if listed else "prose", claims) if claims else None


def neuron_names(line: str) -> set[str]:
    """The Neuron packages on a line that seems to give a version, or that is only a name."""
    text = _MARKUP.sub("", line)
    tokens = _TOKEN.findall(text)
    if len(tokens) > 2 and not re.search(r"\d\.[\dx]", text):
        return set()
    # As in "name/suite", "name.noarch" and "name-1.0", but not in a path.
    starts = re.findall(r"(?<![\w./-])[A-Za-z]{1,30}(?:[-_][A-Za-z]{1,30}){0,5}", text)
    return {name for name in map(typed_name, starts) if is_neuron(name)}


def _claims(text: str, weight: Weight) -> Iterator[Claim]:
    wish = _WISH.search(text)
    end = wish.start() if wish else len(text)  # what follows is not what is installed
    for match in _VERSION.finditer(text, 0, end):
        if name := _name_at_end(text[max(0, match.start() - _LOOK_BACK) : match.start()], match[1]):
            yield perhaps_typed(name, match[1], weight)
    for match in _MISSING.finditer(text, 0, end):
        name = _name_at_end(text[max(0, match.start() - _LOOK_BACK) : match.start()], "")
        if name and name not in FACTS:
            yield not_installed(name, weight)


def _name_at_end(before: str, version: str) -> str:
    """The name that a version belongs to: "NxDI (wheel): " or "Neuron driver version "."""
    return _last_name(before, version) or _last_name(_PARENTHESIS.sub("", before), version)


def _last_name(before: str, version: str) -> str:
    words = [word.rstrip("-_").lower() for word in _TOKEN.findall(before)]
    while words and words[-1] in _LINKS:
        words.pop()
    for count in (3, 2, 1):
        if name := typed_name("-".join(words[-count:])):
            return name if name != SDK or version.startswith("2.") else ""
    standing_alone = len(words) == 1 or (
        words and (words[-2] in _JOINERS or words[-2][0].isdigit())
    )
    if words and version.startswith("2.") and (standing_alone or words[-1] == SDK):
        return COMPONENTS.get(normalise(words[-1]), "")
    return ""
