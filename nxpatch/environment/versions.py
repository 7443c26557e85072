"""Compares versions as pip, dpkg, rpm and people write them.

Only the leading numbers count: "2.30.51.0-faafe26f0", "2.30.51.0_faafe26f0-1" and "2.30.51.0+abc"
are one version. PEP 440 cannot say that, nor that a typed "2.24" stands for any 2.24.x.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

Numbers = tuple[int, ...]

_DOTTED = r"v?(?:\d{1,12}!)?(?P<numbers>\d{1,12}(?:\.\d{1,12}){0,9})"
_LEADING = re.compile(_DOTTED)
_CLAUSE = re.compile(
    rf"\s*(?P<operator>===?|~=|!=|<=?|>=?)\s*{_DOTTED}"
    r"(?:(?P<wildcard>\.\*)|(?P<stage>(?:[-_.]?(?:a|b|c|rc|alpha|beta|pre|preview|dev|post|rev|r)"
    r"[-_.]?\d{0,14}|-\d{1,12}){0,3})(?:\+[\w.-]{1,64})?)\s*",
    re.IGNORECASE,
)
_BEFORE_RELEASE = re.compile(r"[-_.]?(?:a|b|c|rc|pre|dev)", re.IGNORECASE)
_ACCEPTS = {"==": {0}, "!=": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}


class _Clause(NamedTuple):
    operator: str
    bound: Numbers
    wildcard: bool = False
    tie: int = 0  # how a version with the bound's numbers compares to it: 1.0 is after 1.0rc1


@functools.lru_cache(maxsize=4096)
def numbers(version: str) -> Numbers:
    """The leading numbers; empty where there are none."""
    match = _LEADING.match(version)
    return tuple(map(int, match["numbers"].split("."))) if match else ()


def compare(left: Numbers, right: Numbers) -> int:
    length = max(len(left), len(right))
    left, right = left + (0,) * (length - len(left)), right + (0,) * (length - len(right))
    return (left > right) - (left < right)


def satisfies(version: str, specifier: str, *, exact: bool = True) -> bool | None:
    """Whether the version is within a range such as ">=0.8,<0.11", "==4.57.*" or "*".

    None where that cannot be told: there is no version, or it may be shortened (`exact` is
    False) and the missing numbers would decide.
    """
    clauses = parse_specifier(specifier)
    have = numbers(version)
    if clauses and not have:
        return None
    answers: set[bool | None] = set()
    for operator, bound, wildcard, tie in clauses:
        orders = {compare(have[: len(bound)] if wildcard else have, bound) or tie}
        if not exact and len(have) < len(bound) and have == bound[: len(have)]:
            orders |= {0, 1}
        outcomes = {order in _ACCEPTS[operator] for order in orders}
        answers.add(outcomes.pop() if len(outcomes) == 1 else None)
    return False if False in answers else None if None in answers else True


@functools.lru_cache(maxsize=1024)
def parse_specifier(specifier: str) -> tuple[_Clause, ...]:
    """Raises ValueError for a malformed range, so rules call it when they are loaded."""
    if specifier.strip() == "*":
        return ()
    matches = [_CLAUSE.fullmatch(clause) for clause in specifier.split(",")]
    if not all(matches):
        raise ValueError(f"{specifier!r} is not a version range such as '>=0.8,<0.11' or '*'")
    return tuple(clause for match in matches if match for clause in _clauses(match))


def _clauses(match: re.Match[str]) -> Iterator[_Clause]:
    operator, bound, stage = match["operator"][:2], numbers(match["numbers"]), match["stage"]
    tie = 0 if not stage else 1 if _BEFORE_RELEASE.match(stage) else -1
    if operator != "~=":
        yield _Clause(operator, bound, bool(match["wildcard"]), tie)
    elif len(bound) > 1:
        yield _Clause(">=", bound, tie=tie)
        yield _Clause("==", bound[:-1], wildcard=True)
    else:
        raise ValueError(f"{match[0]!r} is not a version range: ~= needs two numbers or more")


def shared_length(left: Numbers, right: Numbers) -> int:
    """How many leading numbers two versions have in common."""
    pairs = zip(left, right, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(left), len(right)))
