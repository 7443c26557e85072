"""Draws the images that vision models are asked about."""

from __future__ import annotations

import base64
import io
import random

COLOURS = {
    "red": (220, 20, 20),
    "green": (20, 170, 40),
    "blue": (20, 50, 220),
    "yellow": (250, 230, 20),
}


def draw(size: tuple[int, int], colour: str, chance: random.Random) -> str:
    """A PNG data URL: a plain colour with a small square of noise, so that no cache has it."""
    import png

    width, height = size
    side = min(size) // 8
    left, top = chance.randrange(width - side), chance.randrange(height - side)
    rows = [bytearray(bytes(COLOURS[colour]) * width) for _ in range(height)]
    for row in rows[top : top + side]:
        row[3 * left : 3 * (left + side)] = chance.randbytes(3 * side)
    file = io.BytesIO()
    png.Writer(width, height, greyscale=False).write(file, rows)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
