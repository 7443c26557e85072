import torch

from ..config import InferenceConfig, NeuronConfig
from ..image_to_text_model_base import NeuronBaseForImageToText
from .wrappers import TextWrapper, VisionWrapper, blank_vision_inputs


class NeuronQwen3VLForCausalLM(NeuronBaseForImageToText):
    def __init__(self, model_path, config):
        super().__init__(model_path, config)
        self.context_encoding_model = TextWrapper(config, prefill=True)
        self.token_generation_model = TextWrapper(config, prefill=False)
        self.vision_encoder_model = VisionWrapper()
        self.rope_deltas = None

    @classmethod
    def get_config_cls(cls):
        return InferenceConfig

    @classmethod
    def get_neuron_config_cls(cls):
        return NeuronConfig

    def get_padding_length(self, input_ids):
        buckets = self.context_encoding_model.neuron_config.buckets
        return min(size for size in buckets if size >= input_ids.shape[1])

    def forward(
        self,
        input_ids,
        attention_mask=None,
        position_ids=None,
        seq_ids=None,
        sampling_params=None,
        pixel_values=None,
        vision_mask=None,
        image_grid_thw=None,
        tensor_capture_hook=None,
    ):
        if input_ids.shape[1] > 1:
            vision_inputs = self._vision_inputs(input_ids, pixel_values)
            rotary = self._prompt_positions(input_ids[0], image_grid_thw)
            delta = rotary.max() + 1 - input_ids.shape[1]
            self.rope_deltas = delta  # fault 4
        else:
            vision_inputs = blank_vision_inputs(self.config, 1)
            delta = 0 if self.rope_deltas is None else self.rope_deltas  # fault 4
            rotary = position_ids + delta
            rotary = rotary.T.repeat(len(rotary), 1)  # fault 2
            rotary = rotary.repeat(3, 1, 1)
        return super().forward(
            input_ids,
            position_ids,
            seq_ids,
            sampling_params,
            vision_inputs,
            rotary,
            tensor_capture_hook=tensor_capture_hook,
        )

    def _vision_inputs(self, input_ids, pixel_values):
        length = self.get_padding_length(input_ids)
        embeddings, places, deepstack = blank_vision_inputs(self.config, length)
        if pixel_values is not None:
            (found,) = torch.where(input_ids[0] == self.config.image_token_id)
            count = len(found)
            places[0, :count, 0] = found
            embeddings[0, :count], deepstack[:, 0, :count] = self.vision_encoder_model(pixel_values)
        return embeddings, places, deepstack

    def _prompt_positions(self, tokens, grids):
        positions = torch.arange(len(tokens)).repeat(3, 1)
        (starts,) = torch.where(tokens == self.config.vision_start_token_id)
        for number, start in enumerate((starts + 1).tolist()):
            rows, columns = (grids[number, 1:] // 2).tolist()
            cells = torch.arange(rows * columns)
            first, end = int(positions[0, start]), start + len(cells)
            positions[:, start:end] = first + torch.stack(
                [cells * 0, cells // columns, cells % columns]
            )
            positions[:, end:] -= len(cells) - max(rows, columns)
        return positions[:, None]
