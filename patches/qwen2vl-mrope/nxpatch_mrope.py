"""Qwen2-VL's rotary positions. Added by `nxpatch apply qwen2vl-mrope`.

A word takes the next position on all three axes, and an image is a grid that starts there. An
image takes fewer positions than it has tokens, so the rest of its request trails its cache
position by an offset. All of this is worked out on the host, and reaches a graph as one input.
"""

import torch

AXES = 3  # time, height and width
ROTARY = 21  # the place of the rotary positions among a text graph's inputs


class Numbering:
    """The rotary positions of the requests in the KV cache."""

    def __init__(self, config):
        self._image_token = config.image_token_id
        self._merge = config.vision_config.spatial_merge_size
        self._offsets = {}  # by slot
        self.grids = []  # of the images that await their prefill

    def of_row(self, tokens, cache_positions, slot):
        """The positions, [3, tokens], of one row of a prefill or a decode."""
        positions = cache_positions.repeat(AXES, 1)
        if len(tokens) == 1:
            return positions + self._offsets.get(slot, 0)
        self._offsets[slot] = 0
        places = torch.where(tokens == self._image_token)[0]
        while len(places) and self.grids:
            frames, height, width = self.grids.pop(0)
            sides = frames, height // self._merge, width // self._merge
            cells = torch.cartesian_prod(*map(torch.arange, sides))
            start, end = int(places[0]), int(places[0]) + len(cells)
            saved = len(cells) - max(sides)
            positions[:, start:end] = cells.T + positions[0, start]
            positions[:, end:] -= saved
            self._offsets[slot] -= saved
            places = places[len(cells) :]
        return positions


class WithRotaryInput:
    """Goes before the text graphs' wrapper in a list of bases."""

    def input_generator(self):
        return [
            _with_rotary(inputs, inputs[2].repeat(AXES, 1, 1))
            for inputs in super().input_generator()
        ]

    def _forward(self, *inputs):
        # By now NxDI has padded the batch and put it in slot order.
        tokens, _, positions, slots = inputs[:4]
        rows = map(self.numbering.of_row, tokens, positions, slots.tolist())
        return super()._forward(*_with_rotary(inputs, torch.stack(list(rows), dim=1)))


class ImagePositions:
    """Goes before NeuronQwen2VLForCausalLM in a list of bases."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        settings = self.text_config.neuron_config
        if settings.cp_degree > 1 or settings.attention_dp_degree > 1:
            raise ValueError("qwen2vl-mrope needs a cp_degree and an attention_dp_degree of 1")
        self._numbering = Numbering(self.config)
        self.context_encoding_model.numbering = self._numbering
        self.token_generation_model.numbering = self._numbering

    def forward(self, *args, **named):
        grids = args[7] if len(args) > 7 else named.get("image_grid_thw")
        self._numbering.grids = [] if grids is None else grids.tolist()
        return super().forward(*args, **named)


def _with_rotary(inputs, rotary):
    return (*inputs[:ROTARY], rotary, *inputs[ROTARY + 1 :])
