"""Compares versions as pip, dpkg, rpm and people write them.

Only the leading numbers count: "2.30.51.0-faafe26f0", "2.30.51.0_faafe26f0-1" and "2.30.51.0+abc"
are one version. PEP 440 cannot say that, nor that a typed "2.24" stands for any 2.24.x.
"""

from __future__ import annotations

import functools
import re

Numbers = tuple[int, ...]

_LEADING = re.compile(r"v?(\d{1,12}(?:\.\d{1,12}){0,9})")
_CLAUSE = re.compile(r"\s*(==|!=|<=|>=|<|>)\s*(\d{1,12}(?:\.\d{1,12}){0,9})(\.\*)?\s*")
_ACCEPTS = {"==": {0}, "!=": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}


@functools.lru_cache(maxsize=4096)
def numbers(version: str) -> Numbers:
    """The leading numbers; empty where there are none."""
    match = _LEADING.match(version)
    return tuple(map(int, match[1].split("."))) if match else ()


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
    for operator, bound, wildcard in clauses:
        orders = {compare(have[: len(bound)] if wildcard else have, bound)}
        if not exact and len(have) < len(bound) and have == bound[: len(have)]:
            orders |= {0, 1}
        outcomes = {order in _ACCEPTS[operator] for order in orders}
        answers.add(outcomes.pop() if len(outcomes) == 1 else None)
    return False if False in answers else None if None in answers else True


@functools.lru_cache(maxsize=1024)
def parse_specifier(specifier: str) -> tuple[tuple[str, Numbers, bool], ...]:
    """Raises ValueError for a malformed range, so rules call it when they are loaded."""
    if specifier.strip() == "*":
        return ()
    matches = [_CLAUSE.fullmatch(clause) for clause in specifier.split(",")]
    if not all(matches):
        raise ValueError(f"{specifier!r} is not a version range such as '>=0.8,<0.11' or '*'")
    return tuple((match[1], numbers(match[2]), bool(match[3])) for match in matches if match)


def shared_length(left: Numbers, right: Numbers) -> int:
    """How many leading numbers two versions have in common."""
    pairs = zip(left, right, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(left), len(right)))
