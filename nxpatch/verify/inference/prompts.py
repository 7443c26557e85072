"""Writes requests that differ from each other and have one clear continuation.

Each asks for a list of random words to be repeated. A model that copies is far from a tie, needs
its own context for every token, and gives away whose list it has if the contexts get mixed.
"""

from __future__ import annotations

import itertools
import random
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nxpatch.verify.inference.images import COLOURS, draw

# NxDI's own buckets double from 128; AWS's Qwen3-VL settings start at 1,024.
DEFAULT_EDGES = (128, 256, 1024)
LONG_PROMPT = 200
TEMPLATE_TOKENS = 30  # a guess, for a server that does not count
# At 16 pixels a patch, each fits the smallest vision bucket of those settings, 1,024 patches.
IMAGE_SIZES = ((256, 256), (512, 384), (320, 448))

_EDGE_MARGIN = 16
_LIST_LENGTHS = (24, 34, 20, 30, 26)  # answers end at different times, which leaves gaps in a batch
_FEWEST_WORDS = 6
_SMALLEST_IMAGE = 64
_FILLER = "this part is only here to make the request longer and there is no need to read it"
_WORDS = """
    apple baby ball bank bear bed bell bird boat book bottle box bread bridge button cake camera
    candle car castle cat chair cheese city clock cloud coat corn cow cup desk doctor dog door
    dragon egg engine farm fire fish flag flower forest garden glass hammer hat hill horse house
    island key king kitchen ladder lake lamp leaf lemon lion map market milk moon mountain ocean
    paper pencil piano rain rice ring river road rocket rope salt sand school sheep ship shoe snow
    star stone sugar table tiger tower train tree wall water wheel window winter wolf
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Shape:
    """A request apart from its random content."""

    words: int
    filler: int = 0
    image: tuple[int, int] | None = None

    @property
    def max_tokens(self) -> int:
        # A word and its comma are two tokens. How to end the list is often a tie, so stop short.
        return 2 * self.words - 4

    @property
    def length(self) -> int:
        """Roughly the prompt's tokens, without the chat template and the image."""
        return 20 + 2 * self.words + self.filler

    def smaller(self) -> Shape | None:
        """What to try after a server has refused this."""
        if self.filler:
            return replace(self, filler=self.filler * 2 // 3 if self.filler > 16 else 0)
        if self.image and min(self.image) >= 2 * _SMALLEST_IMAGE:
            return replace(self, image=(self.image[0] // 2, self.image[1] // 2))
        if self.words > _FEWEST_WORDS:
            return replace(self, words=max(_FEWEST_WORDS, self.words * 2 // 3))
        return None


@dataclass(frozen=True)
class Request:
    number: int
    shape: Shape
    text: str
    words: tuple[str, ...]
    colour: str = ""
    image: str = ""  # a data URL

    def answered_by(self, text: str) -> bool:
        """Whether this is the known answer, as far as it goes. Its last word may be cut."""
        expected = [self.colour, *self.words] if self.colour else list(self.words)
        given = words_of(text)[:-1]
        return len(given) >= len(expected) // 2 and given == expected[: len(given)]


def words_of(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def write_request(number: int, shape: Shape, chance: random.Random) -> Request:
    words = tuple(chance.sample(_WORDS, shape.words))
    # The random number comes first, where it ends any prefix that a cache could share.
    lines = [f"{chance.randrange(100_000, 1_000_000)}."]
    if shape.filler:
        lines.append(" ".join(itertools.islice(itertools.cycle(_FILLER.split()), shape.filler)))
    colour = image = ""
    if shape.image:
        colour = list(COLOURS)[number % len(COLOURS)]
        image = draw(shape.image, colour, chance)
        lines.append("Name the image's main colour in one word, then repeat this list exactly:")
    else:
        lines.append("Repeat this list exactly, and write nothing else:")
    return Request(number, shape, "\n".join([*lines, ", ".join(words)]), words, colour, image)


def choose_shapes(
    batch_size: int,
    *,
    vision: bool,
    buckets: Sequence[int] = (),
    max_length: int | None = None,
    template_tokens: int = TEMPLATE_TOKENS,
) -> list[Shape]:
    """At least a full batch: prompts just under and just over bucket edges, and short ones."""
    longest = min(max_length or sys.maxsize, max(buckets, default=sys.maxsize))
    room = longest - 2 * max(_LIST_LENGTHS) - _EDGE_MARGIN
    # The last bucket has no far side.
    edges = [edge for edge in sorted(set(buckets))[:-1] or DEFAULT_EDGES if edge < room][:3]
    lengths = [edge + side * _EDGE_MARGIN for edge in edges for side in (-1, 1)]
    lengths += [0] if max(lengths, default=0) > LONG_PROMPT else [0, LONG_PROMPT + _EDGE_MARGIN]
    # Neighbours in this order share a batch, so short ones alternate with long ones.
    lengths.sort()
    mixed = [lengths.pop(-(turn % 2)) for turn in range(len(lengths))]
    count = max(8, batch_size, (3 * len(mixed) + 1) // 2 if vision else 0)
    texts = itertools.chain(mixed, itertools.cycle((160, 0, 216)))
    images = itertools.cycle(IMAGE_SIZES)
    shapes = []
    for number, words in zip(range(count), itertools.cycle(_LIST_LENGTHS)):
        if vision and number % 3 == 1:
            shapes.append(Shape(words, image=next(images)))
        elif length := min(next(texts), room):
            available = length - template_tokens - Shape(0).length
            words = max(_FEWEST_WORDS, min(words, available // 2))
            shapes.append(Shape(words, filler=max(0, available - 2 * words)))
        else:
            shapes.append(Shape(words))
    return shapes
