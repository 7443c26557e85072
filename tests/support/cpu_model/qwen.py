"""A three-layer Qwen3-VL with random weights, in transformers and in the installed NxDI."""

import tempfile

from . import graphs  # isort: skip

import torch
from neuronx_distributed_inference.models.config import OnDeviceSamplingConfig
from neuronx_distributed_inference.models.qwen3_vl.modeling_qwen3_vl import (
    NeuronQwen3VLForCausalLM,
)
from neuronx_distributed_inference.utils.hf_adapter import load_pretrained_config
from transformers import Qwen3VLConfig, Qwen3VLForConditionalGeneration

WORDS = 250
VISION_START, VISION_END, IMAGE, VIDEO = range(WORDS, WORDS + 4)
_PATCH_VALUES = 3 * 2 * 2 * 2


def reference_model():
    torch.manual_seed(0)
    config = Qwen3VLConfig(
        text_config={
            "vocab_size": 256,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "num_key_value_heads": 4,
            "head_dim": 16,
            "rope_theta": 100.0,
            "rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2]},
            "initializer_range": 0.2,  # large enough for positions to decide the token
            "dtype": "float32",
        },
        vision_config={
            "depth": 2,
            "deepstack_visual_indexes": [0, 1],
            "hidden_size": 16,
            "intermediate_size": 16,
            "out_hidden_size": 64,
            "num_heads": 2,
            "num_position_embeddings": 16,
            "patch_size": 2,
            "initializer_range": 0.2,
        },
        vision_start_token_id=VISION_START,
        vision_end_token_id=VISION_END,
        image_token_id=IMAGE,
        video_token_id=VIDEO,
    )
    model = Qwen3VLForConditionalGeneration(config).eval()
    model.lm_head.weight[WORDS:] = 0  # it never answers with a marker
    return model


class VisionTower(torch.nn.Module):
    """transformers' tower, with its outputs laid out as this NxDI's vision wrapper gives them."""

    def __init__(self, tower, padded_length):
        super().__init__()
        self.tower, self.padded_length = tower, padded_length

    def forward(self, pixels, grids):
        embeddings, deepstack = self.tower(pixels, grids)
        if not self.padded_length:
            return embeddings, deepstack
        padding = (0, 0, 0, self.padded_length - len(embeddings))
        padded = torch.nn.functional.pad(torch.stack([embeddings, *deepstack]), padding)[:, None]
        return padded[0], padded[1:]


def neuron_model(reference, batch_size, buckets=(32, 128), **settings):
    def neuron_config(**own):
        return NeuronQwen3VLForCausalLM.get_neuron_config_cls()(
            torch_dtype=torch.float32, on_cpu=True, enable_bucketing=True, **own
        )

    defaults = {
        "batch_size": batch_size,
        "ctx_batch_size": 1,
        "is_continuous_batching": batch_size > 1,
        "seq_len": buckets[-1],
        "context_encoding_buckets": list(buckets),
        "token_generation_buckets": list(buckets),
        "on_device_sampling_config": OnDeviceSamplingConfig(),
    }
    with tempfile.TemporaryDirectory() as folder:
        reference.save_pretrained(folder)
        config = NeuronQwen3VLForCausalLM.get_config_cls()(
            text_neuron_config=neuron_config(**defaults | settings),
            vision_neuron_config=neuron_config(seq_len=buckets[-1], buckets=[buckets[-1]]),
            load_config=load_pretrained_config(folder),
        )
        model = NeuronQwen3VLForCausalLM(folder, config)
    graphs.load(model, reference)
    padded = model.vision_encoder_model.pipeline_execution
    model.vision_encoder_model = VisionTower(reference.model.visual, padded and buckets[-1])
    return model


def prompt(words, images=()):
    """The arguments for a prefill. An image is (rows, columns, seed), in tokens."""
    tokens, grids, pixels = list(words[:1]), [], []
    for rows, columns, seed in images:
        tokens += [VISION_START, *[IMAGE] * (rows * columns), VISION_END]
        grids.append([1, 2 * rows, 2 * columns])
        chance = torch.Generator().manual_seed(seed)
        pixels.append(torch.randn(4 * rows * columns, _PATCH_VALUES, generator=chance))
    return {
        "input_ids": torch.tensor([[*tokens, *words[1:]]]),
        "pixel_values": torch.cat(pixels) if images else None,
        "image_grid_thw": torch.tensor(grids) if images else None,
    }


def greedy(reference, inputs, count):
    """transformers' answer. With no cache, nothing carries over from one token to the next."""
    tokens = inputs["input_ids"]
    for _ in range(count):
        # Without a mask, transformers takes an image's repeated positions for packed sequences.
        so_far = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        logits = reference(**inputs | so_far, use_cache=False).logits
        tokens = torch.cat([tokens, logits[:, -1:].argmax(-1)], dim=1)
    return tokens[0, -count:].tolist()


class Decoder:
    """Calls NxDI as vllm-neuron does."""

    def __init__(self, model, **extra):
        self.model, self.extra = model, extra
        self.last = {}  # by slot: the newest token and its position

    def prefill(self, slot, inputs):
        length = inputs["input_ids"].shape[1]
        (token,) = self._call([slot], [list(range(length))], **inputs)
        self.last[slot] = token, length
        return token

    def decode(self, slots):
        positions = [[self.last[slot][1]] for slot in slots]
        tokens = self._call(slots, positions, torch.tensor([[self.last[s][0]] for s in slots]))
        for slot, token in zip(slots, tokens, strict=True):
            self.last[slot] = token, self.last[slot][1] + 1
        return tokens

    def _call(self, slots, positions, input_ids, **images):
        output = self.model(
            input_ids.int(),
            attention_mask=None,
            position_ids=torch.tensor(positions, dtype=torch.int32),
            seq_ids=torch.tensor(slots, dtype=torch.int32),
            sampling_params=torch.ones(len(slots), 3),
            **images,
            **self.extra,
        )
        return [int(token) for token in output.tokens]
