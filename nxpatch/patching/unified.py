"""Writes unified diffs."""

from __future__ import annotations

import difflib

from nxpatch.patching.content import File, to_text
from nxpatch.patching.hunks import split_lines

_NO_NEWLINE = "\n\\ No newline at end of file\n"


def is_binary(file: File | None) -> bool:
    return file is not None and b"\0" in file.data


def unified_diff(path: str, before: File | None, after: File | None) -> str:
    names = f"a/{path}" if before else "/dev/null", f"b/{path}" if after else "/dev/null"
    if is_binary(before) or is_binary(after):
        return f"Binary files {names[0]} and {names[1]} differ\n"
    old, new = (split_lines(to_text(file.data)) if file else [] for file in (before, after))
    lines = difflib.unified_diff(old, new, *names)
    text = "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)
    return text or f"--- {names[0]}\n+++ {names[1]}\n"
