"""Prompts that exactly fill a context bucket. Added by `nxpatch apply vl-bucket-edge`.

The prefill graph writes unused vision inputs over its last place, so that place must be padding.
The graphs and their inputs stay as they were traced.
"""

import torch


class BucketEdge:
    """Goes before an image-to-text model in a list of bases."""

    def get_padding_length(self, input_ids):
        # NxDI sends a prompt that exactly fills a bucket to the next one.
        buckets = self.context_encoding_model.neuron_config.buckets
        larger = [bucket for bucket in buckets if bucket > input_ids.shape[1]]
        return larger[0] if larger else super().get_padding_length(input_ids)

    def _get_model_outputs(self, input_ids, mask, position_ids, *rest, **named):
        largest = self.context_encoding_model.neuron_config.buckets[-1]
        if input_ids.shape != (1, largest) or position_ids[0, -1] != largest - 1:
            return super()._get_model_outputs(input_ids, mask, position_ids, *rest, **named)
        # There is no next bucket, so the last token is decoded instead.
        head = input_ids[:, :-1], mask[:, :-1], position_ids[:, :-1]
        super()._get_model_outputs(*head, *rest, **named)
        return self._decode_alone(input_ids[:, -1:], mask[:, :-1], *rest, **named)

    def _decode_alone(self, token, mask, seq_ids, sampling_params, *rest, **named):
        # A decode writes into every KV cache slot. The rows of the other requests' slots write to
        # the last position, which no request reads.
        settings, slot = self.token_generation_model.neuron_config, int(seq_ids)
        tokens = token.repeat(settings.batch_size, 1)
        positions = torch.full(tokens.shape, settings.max_length - 1, dtype=torch.int32)
        positions[slot] = mask.shape[1]
        no_images = self.text_model_wrapper.get_dummy_vision_inputs(self.text_config, tokens, 1, 0)
        prev_hidden, adapter_ids, _embeddings, _places, *others = rest
        outputs, on_neuron = super()._get_model_outputs(
            tokens,
            mask.repeat(len(tokens), 1),
            positions,
            torch.arange(len(tokens), dtype=seq_ids.dtype),
            sampling_params[:1].repeat(len(tokens), 1),
            prev_hidden,
            adapter_ids,
            *no_images,
            *others,
            **named,
        )
        if isinstance(outputs, torch.Tensor):
            return outputs[[slot]], on_neuron
        # Tokens and logits come first. Captured tensors and caches stay whole.
        count = 2 if self.on_device_sampling and self.neuron_config.output_logits else 1
        return [*(output[[slot]] for output in outputs[:count]), *outputs[count:]], on_neuron
