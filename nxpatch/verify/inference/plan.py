"""Which requests are sent together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

BatchKind = Literal["full", "part-filled", "staggered"]


@dataclass(frozen=True)
class Batch:
    kind: BatchKind
    members: tuple[int, ...]  # positions in the list of requests
    width: int  # the most that are in flight at once
    lag: int = 0  # tokens that one member gets before the next is sent


def plan_batches(count: int, batch_size: int) -> list[Batch]:
    """Every request takes part in each kind. `count` is at least `batch_size`."""
    part_sizes = sorted({2, batch_size // 2 + 1, batch_size - 1} - {1, batch_size})
    forward = tuple(range(count))
    # Members join a batch that is already decoding, and take the slots that others have left.
    lag = max(1, 16 // batch_size)
    return [
        *_groups("full", forward, [batch_size]),
        *_groups("part-filled", forward[::-1], part_sizes),
        Batch("staggered", forward, batch_size, lag),
        Batch("staggered", forward[::-1], batch_size, lag),
    ]


def timing_levels(batch_size: int) -> list[int]:
    """Every concurrency up to 8, then doubling."""
    doubled = (1 << power for power in range(4, batch_size.bit_length()))
    return sorted({*range(1, min(batch_size, 8) + 1), *doubled, batch_size})


def _groups(kind: BatchKind, order: tuple[int, ...], sizes: list[int]) -> Iterator[Batch]:
    members, placed = itertools.cycle(order), 0
    for turn, size in enumerate(itertools.cycle(sizes)):
        if placed >= len(order) and turn >= len(sizes):
            return
        yield Batch(kind, tuple(itertools.islice(members, size)), size)
        placed += size
