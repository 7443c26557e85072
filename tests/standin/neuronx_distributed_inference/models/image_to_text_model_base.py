from types import SimpleNamespace

import torch

from .model_base import NeuronBaseForCausalLM


class NeuronBaseForImageToText(NeuronBaseForCausalLM):
    def forward(
        self,
        input_ids,
        position_ids,
        seq_ids,
        sampling_params,
        vision_inputs,
        rotary_position_ids,
        tensor_capture_hook=None,
    ):
        if self._is_prefill(position_ids):
            mask = torch.ones_like(position_ids)
        else:
            mask = (torch.arange(position_ids.max()) < position_ids).int()
        tokens, _ = self._get_model_outputs(
            input_ids,
            mask,
            position_ids,
            seq_ids,
            sampling_params,
            vision_inputs,
            rotary_position_ids=rotary_position_ids,
        )
        if tensor_capture_hook:
            tensor_capture_hook(self, [tokens])
        return SimpleNamespace(hidden_states=tokens)

    def _get_model_outputs(self, *inputs, rotary_position_ids):
        *leading, vision_inputs = inputs
        prefill = self._is_prefill(leading[2])
        wrapper = self.context_encoding_model if prefill else self.token_generation_model
        unused = [torch.empty(0)] * 16
        return wrapper(*leading, *unused, rotary_position_ids, *vision_inputs), True
