"""Builds and calls NxDI's Qwen3-VL as vllm-neuron does, with recorders for its graphs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import recorders  # type: ignore[import-not-found]
import torch
from neuronx_distributed_inference.models.config import OnDeviceSamplingConfig
from neuronx_distributed_inference.models.qwen3_vl.modeling_qwen3_vl import NeuronQwen3VLForCausalLM
from neuronx_distributed_inference.utils.hf_adapter import load_pretrained_config

torch.set_num_threads(1)  # the tensors are tiny


def save_checkpoint(folder: Path, config: dict[str, Any]) -> None:
    """The vision wrapper runs its first layers on the host, so it reads their weights."""
    vision = config["vision_config"]
    width, side = vision["hidden_size"], vision["patch_size"]
    shapes = {
        "patch_embed.proj.weight": (width, 3, vision["temporal_patch_size"], side, side),
        "patch_embed.proj.bias": (width,),
        "pos_embed.weight": (vision["num_position_embeddings"], width),
    }
    weights = {f"model.visual.{name}": torch.zeros(shape) for name, shape in shapes.items()}
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps(config))


def _neuron_config(settings: dict[str, Any], batch_size: int) -> Any:
    return NeuronQwen3VLForCausalLM.get_neuron_config_cls()(
        batch_size=batch_size,
        is_continuous_batching=batch_size > 1,
        torch_dtype=torch.bfloat16,
        on_device_sampling_config=OnDeviceSamplingConfig(dynamic=True, deterministic=False),
        **settings,
    )


class RecordedModel:
    """NxDI's Qwen3-VL at one batch size, with recorders in place of its graphs."""

    def __init__(self, folder: Path, settings: dict[str, Any], batch_size: int) -> None:
        config = NeuronQwen3VLForCausalLM.get_config_cls()(
            text_neuron_config=_neuron_config(settings["text"], batch_size),
            vision_neuron_config=_neuron_config(settings["vision"], 1),
            load_config=load_pretrained_config(str(folder)),
        )
        self._model = model = NeuronQwen3VLForCausalLM(str(folder), config)
        self._calls: list[dict[str, Any]] = []
        recorders.TextGraph(model.context_encoding_model, "prefill", self._calls)
        recorders.TextGraph(model.token_generation_model, "decode", self._calls)
        recorders.VisionGraph(model.vision_encoder_model, config)

    def step(self, step: dict[str, Any]) -> dict[str, Any]:
        self._calls.clear()
        try:
            with torch.no_grad():
                output = self._forward(step)
        except recorders.UntracedShape as refusal:
            return {"given": refusal.given, "traced": refusal.traced}
        # A tensor, or from 0.9 on a list of them after an image's prefill.
        answers = [int(token) for token in output.hidden_states]
        return {"calls": list(self._calls), "answers": answers}

    def _forward(self, step: dict[str, Any]) -> Any:
        grids = pixels = None
        if step["grids"]:
            vision = self._model.config.vision_config
            grids = torch.tensor(step["grids"])
            patch = 3 * vision.temporal_patch_size * vision.patch_size**2
            pixels = torch.ones(int(grids.prod(1).sum()), patch, dtype=torch.bfloat16)
        return self._model(
            torch.tensor(step["tokens"], dtype=torch.int32),
            attention_mask=None,
            position_ids=torch.tensor(step["positions"], dtype=torch.int32),
            seq_ids=torch.tensor(step["slots"], dtype=torch.int32),
            pixel_values=pixels,
            vision_mask=None,
            sampling_params=torch.tensor([[top_k, 1.0, 1.0] for top_k in step["top_k"]]),
            image_grid_thw=grids,
        )
