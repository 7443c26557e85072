import torch

from ..image_to_text_model_wrapper import ImageToTextModelWrapper


def blank_vision_inputs(config, length):
    """Embeddings, where they go, and deepstack embeddings; all empty for a decode step."""
    dtype = config.neuron_config.torch_dtype
    if length == 1:
        empty = torch.zeros(0, dtype=dtype)
        return empty, empty.bool(), empty
    shape = (1, length, config.text_config.hidden_size)
    return (
        torch.zeros(shape, dtype=dtype),
        torch.full((1, length, 1), length - 1, dtype=torch.int32),
        torch.zeros(len(config.vision_config.deepstack_visual_indexes), *shape, dtype=dtype),
    )


class TextWrapper(ImageToTextModelWrapper):
    def input_generator(self):
        return [self._example(bucket) for bucket in self.neuron_config.buckets]

    def _example(self, bucket):
        rows, length = self.neuron_config.batch_size, bucket if self.prefill else 1
        shapes = [(rows, length), (rows, bucket), (rows, length), (rows,)]
        return (
            *(torch.zeros(shape, dtype=torch.int32) for shape in shapes),
            torch.zeros(rows, 3),
            *[torch.empty(0)] * 16,
            torch.zeros(3, rows, length, dtype=torch.int32),
            *blank_vision_inputs(self.config, length),
        )


class VisionWrapper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = None

    def forward(self, pixel_values):
        embeddings, deepstack = self.model(pixel_values)
        return embeddings, torch.stack(deepstack)
