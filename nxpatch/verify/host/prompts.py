"""Prompts, and the rotary positions that Qwen3-VL's definition gives their tokens."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

# As in data/host_model.toml.
_VISION_START, _VISION_END, _IMAGE = 151652, 151653, 151655
_MERGE = 2

Rotary = tuple[int, int, int]  # time, height, width


@dataclass(frozen=True)
class Prompt:
    """Two words, then each image between its markers, then `words` more."""

    words: int
    images: tuple[tuple[int, int], ...] = ()  # rows and columns, in tokens

    def __str__(self) -> str:
        sizes = " and ".join(f"{rows}x{columns}" for rows, columns in self.images)
        kind = f"with image{'s' if len(self.images) > 1 else ''} {sizes}" if sizes else "of text"
        return f"{len(self.tokens)} tokens {kind}"

    @functools.cached_property
    def tokens(self) -> list[int]:
        tokens = [10, 11]
        for rows, columns in self.images:
            tokens += [_VISION_START, *[_IMAGE] * (rows * columns), _VISION_END]
        return tokens + list(range(12, 12 + self.words))

    @property
    def grids(self) -> list[list[int]]:
        """Frames, rows and columns of each image, in patches."""
        return [[1, rows * _MERGE, columns * _MERGE] for rows, columns in self.images]

    @functools.cached_property
    def image_places(self) -> list[int]:
        return [place for place, token in enumerate(self.tokens) if token == _IMAGE]

    @functools.cached_property
    def rotary(self) -> list[Rotary]:
        """A word takes the next position on all axes. An image is a grid that starts there."""
        positions: list[Rotary] = []
        images, start = iter(self.images), 0
        for is_image, run in itertools.groupby(self.tokens, _IMAGE.__eq__):
            if is_image:
                rows, columns = next(images)
                cells = itertools.product(range(rows), range(columns))
                positions += [(start, start + row, start + column) for row, column in cells]
            else:
                positions += [(at, at, at) for at, _ in enumerate(run, start)]
            start = max(positions[-1]) + 1
        return positions


SHORT_TEXT, LONG_TEXT = Prompt(4), Prompt(28)
SMALL_IMAGE, LARGE_IMAGE = Prompt(3, ((2, 3),)), Prompt(5, ((6, 8),))
PROMPTS = (
    SHORT_TEXT,
    Prompt(0),
    Prompt(11),
    LONG_TEXT,  # its answer crosses into the next decode bucket
    Prompt(70),
    SMALL_IMAGE,
    Prompt(0, ((2, 2),)),
    Prompt(9, ((5, 2),)),
    LARGE_IMAGE,
    Prompt(2, ((2, 4), (3, 3))),
    Prompt(6, ((13, 14),)),
)
BUCKET_FILLING = (Prompt(14), Prompt(6, ((2, 3),)))  # 16 tokens each
