"""Serves the tiny Qwen3-VL on loopback, and writes its URL to the file named."""

import sys
import zlib
from pathlib import Path

from . import qwen  # isort: skip

import png

from tests.support.openai_server import Decoder, Server

SLOTS = 4
BUCKETS = (128, 256, 512)
_PIXELS_A_TOKEN = 64


class NxdiDecoder(Decoder):
    """A word is hashed to a token, and an image to noise of its own size."""

    def __init__(self):
        self.nxdi = qwen.Decoder(qwen.neuron_model(qwen.reference_model(), SLOTS, BUCKETS))

    def prefill(self, slot, prompt):
        return f" t{self.nxdi.prefill(slot, self.inputs(prompt))}"

    def decode(self, slots):
        return [f" t{token}" for token in self.nxdi.decode(slots)]

    def count(self, prompt):
        return self.inputs(prompt)["input_ids"].shape[1]

    def inputs(self, prompt):
        words = [zlib.crc32(word.encode()) % qwen.WORDS for word in prompt.text.split()]
        images = []
        for data in prompt.images:
            width, height, *_ = png.Reader(bytes=data).read()
            sides = [max(2, side // _PIXELS_A_TOKEN) for side in (height, width)]
            images.append((*sides, zlib.crc32(data)))
        return qwen.prompt([1, 2, *words], images)


if __name__ == "__main__":
    with Server(NxdiDecoder(), SLOTS, vision=True, max_model_len=BUCKETS[-1]) as server:
        Path(sys.argv[1]).write_text(server.url + "\n")
        server.wait()
