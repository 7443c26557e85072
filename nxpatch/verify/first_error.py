"""Picks the line to quote from a log in which no known signature shows a cause."""

from __future__ import annotations

import re
from pathlib import Path

from nxpatch.files.lines import undecorated

_LONGEST_QUOTE = 400
_ERROR_LINE = re.compile(r"\berror:", re.IGNORECASE)


def first_error(log: Path) -> str:
    """The end of the first traceback; else the first line that says "error:"; else the last."""
    in_traceback, said_error, last = False, "", ""
    with log.open(encoding="utf-8", errors="replace") as lines:
        for raw in lines:
            line = undecorated(raw.rstrip())[:_LONGEST_QUOTE]
            if line.endswith("Traceback (most recent call last):"):
                in_traceback = True
            elif in_traceback and line[:1].isalpha():
                return line
            elif not said_error and _ERROR_LINE.search(line):
                said_error = line
            last = line.strip() or last
    return said_error or last
