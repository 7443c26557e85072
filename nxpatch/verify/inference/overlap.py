"""Shows from the token streams which requests a server really worked on together.

Requests that are sent together may still be served one by one, and then they prove nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nxpatch.verify.inference.answer import Answer

# Two streams that were served in turn swap once or twice, as the reading threads are scheduled.
MIN_SWAPS = 6
# Text that was waiting in a buffer comes in a burst, which counts as one arrival.
_BURST_SECONDS = 0.002


def company(answers: Sequence[Answer]) -> list[int]:
    """For each answer, the most that were streaming at once while it was, itself included."""
    streams = [_paced(answer.arrivals) for answer in answers]
    partners: list[list[list[float]]] = [[] for _ in streams]
    for one, other in itertools.combinations(range(len(streams)), 2):
        if _swaps(streams[one], streams[other]) >= MIN_SWAPS:
            partners[one].append(streams[other])
            partners[other].append(streams[one])
    return [
        1 + max((sum(other[0] <= now <= other[-1] for other in others) for now in own), default=0)
        for own, others in zip(streams, partners, strict=True)
    ]


def can_interleave(answer: Answer) -> bool:
    """Whether it came in enough pieces for `company` to see another stream beside it."""
    return 2 * len(_paced(answer.arrivals)) > MIN_SWAPS


def _paced(arrivals: Sequence[float]) -> list[float]:
    kept = list(arrivals[:1])
    for now in arrivals:
        if now - kept[-1] >= _BURST_SECONDS:
            kept.append(now)
    return kept


def _swaps(one: Sequence[float], other: Sequence[float]) -> int:
    merged = sorted([*((now, 0) for now in one), *((now, 1) for now in other)])
    return sum(before[1] != after[1] for before, after in itertools.pairwise(merged))
