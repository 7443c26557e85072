import copy

import torch
from torch.nn.functional import pad

ROTARY = 21


class ImageToTextModelWrapper(torch.nn.Module):
    """Fits the inputs of one step to the shapes that `model`, the compiled graph, was traced at."""

    def __init__(self, config, prefill):
        super().__init__()
        self.config, self.prefill, self.model = config, prefill, None
        self.neuron_config = settings = copy.copy(config.neuron_config)
        if prefill:
            settings.batch_size = settings.ctx_batch_size
            settings.buckets = settings.context_encoding_buckets
        else:
            settings.buckets = settings.token_generation_buckets

    def forward(self, *inputs):
        inputs = [tensor.int() if tensor.dtype == torch.int64 else tensor for tensor in inputs]
        length = inputs[1].shape[1]
        bucket = next(size for size in self.neuron_config.buckets if size > length)
        for index in (0, 1, 2, ROTARY) if self.prefill else (1,):
            inputs[index] = pad(inputs[index], (0, bucket - length))
        if len(inputs[3]) == self.neuron_config.batch_size:
            return self.model(*inputs)
        return self._forward_with_pad(inputs)

    def _forward_with_pad(self, inputs):
        slots, size = inputs[3].tolist(), self.neuron_config.batch_size
        rows = [slots.index(slot) if slot in slots else 0 for slot in range(size)]
        inputs[:5] = [tensor[rows] for tensor in inputs[:5]]
        inputs[3] = torch.arange(size, dtype=torch.int32)
        inputs[ROTARY] = inputs[ROTARY][: len(slots)]  # fault 3
        inputs = inputs[:24]  # fault 1
        return self.model(*inputs)[slots]
