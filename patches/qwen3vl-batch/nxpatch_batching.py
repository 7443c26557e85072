"""Qwen3-VL under a server's traffic. Added by `nxpatch apply qwen3vl-batch`.

The decode graph has one row for each KV cache slot, and row N reads slot N. An image takes
fewer rotary positions than it has tokens, so each request's rotary position trails its cache
position by an offset of its own. This module keeps that offset for each slot and lays every
decode step out as a full batch. NxDI's padding, which mishandles Qwen3-VL's rotary and deepstack
inputs, then has nothing to do. It also sees to the prompts that NxDI's prefill gets wrong.
The graphs and their inputs stay as they were traced.
"""

import torch

ROTARY_AXES = 3  # time, height and width


class BalancedPixels(torch.Tensor):
    """An image whose pixels happen to sum to 0, which NxDI takes for "no image"."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # results are plain tensors

    def sum(self, *args, **kwargs):
        return super().sum(*args, **kwargs) if args or kwargs else self.count_nonzero()


class DecodeBySlot:
    """Goes before NeuronQwen3VLForCausalLM in a list of bases."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._rotary_offsets = {}  # by slot

    @property
    def _slot_count(self):
        return self.token_generation_model.neuron_config.batch_size

    @property
    def _decodes_by_slot(self):
        return self._slot_count > 1 and not self.async_mode

    @property
    def rope_deltas(self):
        """The offsets of the newest prefill, which NxDI would add to every row of a decode."""
        return None if self._decodes_by_slot else self._newest_rope_deltas

    @rope_deltas.setter
    def rope_deltas(self, deltas):
        self._newest_rope_deltas = deltas

    def get_padding_length(self, input_ids):
        # NxDI sends a prompt that exactly fills a bucket to the next one, so its vision inputs
        # must be padded to that one too.
        larger = [
            bucket
            for bucket in self.context_encoding_model.neuron_config.buckets
            if bucket > input_ids.shape[1]
        ]
        return larger[0] if larger else super().get_padding_length(input_ids)

    def forward(
        self,
        input_ids,
        attention_mask=None,
        position_ids=None,
        seq_ids=None,
        sampling_params=None,
        pixel_values=None,
        *rest,
        **named,
    ):
        original = super().forward

        def run(part, mask, pixels):
            ids, positions = input_ids[:, part], position_ids[:, part]
            return original(ids, mask, positions, seq_ids, sampling_params, pixels, *rest, **named)

        rows, length = input_ids.shape
        if length > 1 and pixel_values is not None and pixel_values.sum() == 0:
            pixel_values = pixel_values.as_subclass(BalancedPixels)
        one_unpadded_prompt = rows == 1 and position_ids[0, -1] == length - 1
        if one_unpadded_prompt and length == 1:
            # It is decoded into an empty cache, as NxDI does for text models.
            self.rope_deltas = None
            self._rotary_offsets.pop(0 if seq_ids is None else int(seq_ids), None)
            return run(slice(None), None, None)
        if one_unpadded_prompt and length == self.context_encoding_model.neuron_config.buckets[-1]:
            # The prefill graph writes unused vision inputs over its last place. So that place
            # stays padding, and the prompt's last token is decoded instead.
            run(slice(-1), None, pixel_values)
            return run(slice(-1, None), None, None)
        return run(slice(None), attention_mask, pixel_values)

    def _is_prefill(self, position_ids):
        return position_ids.shape[1] > 1 and super()._is_prefill(position_ids)

    def _get_model_outputs(self, *inputs, **named):
        if not self._decodes_by_slot:
            return super()._get_model_outputs(*inputs, **named)
        mask, position_ids, seq_ids = inputs[1:4]
        if not self._is_prefill(position_ids):
            return self._decode(*inputs, **named)
        # Unlike rope_deltas, this does not count a prompt's padding. A text prompt gives 0,
        # which clears the offset of the slot's last request.
        rotary = named["rotary_position_ids"] * mask
        offsets = rotary.amax(dim=(0, 2)) - (position_ids * mask).amax(dim=1)
        self._rotary_offsets.update(zip(seq_ids.tolist(), offsets.tolist()))  # noqa: B905
        return super()._get_model_outputs(*inputs, **named)

    def _decode(self, input_ids, mask, position_ids, seq_ids, sampling_params, *rest, **named):
        slots = seq_ids.tolist()
        offsets = position_ids.new_tensor([[self._rotary_offsets.get(slot, 0)] for slot in slots])
        # An absent slot repeats the first request. Its own request may only be paused, so the row
        # writes to the cache's last position, which no request reads.
        rows = torch.zeros(self._slot_count, dtype=torch.long)
        rows[slots] = torch.arange(len(slots))
        last = self.token_generation_model.neuron_config.max_length - 1
        cache_positions = torch.full_like(position_ids[rows], last)
        cache_positions[slots] = position_ids
        named["rotary_position_ids"] = (position_ids + offsets)[rows].repeat(ROTARY_AXES, 1, 1)
        outputs, on_neuron = super()._get_model_outputs(
            input_ids[rows],
            mask[rows],
            cache_positions,
            torch.arange(self._slot_count, dtype=seq_ids.dtype),
            sampling_params[rows],
            *rest,
            **named,
        )
        return self._answers(outputs, slots), on_neuron

    def _answers(self, outputs, slots):
        """The callers' rows of the tokens and logits. Captured tensors and caches stay whole."""
        if isinstance(outputs, torch.Tensor):
            return outputs[slots]
        count = 2 if self.on_device_sampling and self.neuron_config.output_logits else 1
        return [*(output[slots] for output in outputs[:count]), *outputs[count:]]
