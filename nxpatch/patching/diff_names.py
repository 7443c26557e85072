"""Reads the file names in a diff's headers."""

from __future__ import annotations

import re

from nxpatch.patching.content import to_bytes, to_text

_GIT = "diff --git "
_EXTENDED = ("old mode", "new ", "deleted file", "similarity", "dissim", "rename", "copy", "index ")
_QUOTED = r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"'
_EPOCH = re.compile(r"1970-01-01 |1969-12-31 ")


def take_git_names(lines: list[str]) -> dict[int, tuple[str, str]]:
    """The old and new name by the line number of each git header, which gets stand-in names.

    unidiff splits a header at the wrong space unless its prefixes are a/ and b/.
    """
    names = {}
    for index, line in enumerate(lines):
        if not line.startswith(_GIT):
            continue
        old, new = _halves(line[len(_GIT) : -1])
        lines[index] = f"{_GIT}a/_ b/_\n"
        at = index + 1
        while at < len(lines) and lines[at].startswith(_EXTENDED):
            at += 1
        if [one[:4] for one in lines[at : at + 2]] == ["--- ", "+++ "]:
            old, new = (one[4:-1].partition("\t")[0] for one in lines[at : at + 2])
            deleted = any(one.startswith("deleted file") for one in lines[index:at])
            lines[at : at + 2] = ["--- a/_\n", "+++ /dev/null\n" if deleted else "+++ b/_\n"]
        names[index + 1] = old, new
    return names


def plain_name(name: str, timestamp: str | None, *, has_lines: bool) -> str:
    """Empty for no file, which `diff -N` marks with the time 0."""
    # Copying from a terminal turns the tab before the time into spaces.
    name, *pasted = re.split(r"(?<! ) +(?=\d{4}-\d\d-\d\d \d\d:\d\d)", name.rstrip(), maxsplit=1)
    absent = not has_lines and _EPOCH.match(timestamp or "".join(pasted))
    return "" if name == "/dev/null" or absent else unquoted(name)


def without_prefixes(old: str, new: str) -> tuple[str, str]:
    """Less a/ and b/, or the c/ i/ o/ w/ 1/ 2/ that git can be set to write."""
    if all(re.match("[abciow12]/", name) for name in (old, new) if name) and old[:1] != new[:1]:
        return old[2:], new[2:]
    return old, new


def unquoted(name: str) -> str:
    if not re.fullmatch(_QUOTED, name):
        return name
    return to_text(to_bytes(name[1:-1]).decode("unicode_escape").encode("latin-1"))


def _halves(text: str) -> tuple[str, str]:
    middle = len(text) // 2
    if text[middle : middle + 1] == " " and text[:middle][2:] == text[middle + 1 :][2:]:
        return text[:middle], text[middle + 1 :]
    second = re.search(r' (?="?b/)', text) or re.search(" ", text)
    if second is None:
        raise ValueError(f"this header names no two files: {_GIT}{text}")
    return text[: second.start()], text[second.end() :]
