"""Removes what terminals and log collectors add to a line."""

from __future__ import annotations

import re

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_PREFIX = re.compile(
    r"""(?:
        \d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]{0,12}(?:Z|[+-]\d\d:?\d\d)?
      | \(\w{1,64}[ ]pid=\d{1,10}\)
      | (?:==>[ ]|[ ]{4})amazon-ebs[\w.-]{0,64}:
      | >
    )(?:[ ]|$)""",
    re.VERBOSE,
)


def undecorated(line: str) -> str:
    """The line without colour codes and per-line prefixes. Its own indentation is kept."""
    line = _COLOUR.sub("", line)
    start = 0
    while match := _PREFIX.match(line, start):
        start = match.end()
    return line[start:]
