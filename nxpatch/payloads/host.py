"""Calls the installed NxDI's Qwen3-VL as vllm-neuron does, and reports what reached the graphs."""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

NXDI = "neuronx_distributed_inference"


def describe(error: Exception) -> dict[str, Any]:
    traceback.print_exc()
    frames = traceback.extract_tb(error.__traceback__)
    in_nxdi = [frame for frame in frames if f"/{NXDI}/" in frame.filename]
    places = [f"{frame.filename.rpartition(NXDI + '/')[2]}:{frame.lineno}" for frame in in_nxdi]
    in_payload = os.path.dirname(frames[-1].filename) == os.path.dirname(frames[0].filename)
    return {
        "error": f"{type(error).__name__}: {error}",
        "place": places[-1] if places else "",
        "from_harness": in_payload or "Inert" in str(error),
    }


def save_checkpoint(folder: Path, config: dict[str, Any]) -> None:
    """The vision wrapper runs its first layers on the host, so it reads their weights."""
    import torch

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


def build(folder: str, settings: dict[str, Any], batch_size: int) -> Any:
    import torch
    from neuronx_distributed_inference.models.config import OnDeviceSamplingConfig
    from neuronx_distributed_inference.models.qwen3_vl.modeling_qwen3_vl import (
        NeuronQwen3VLForCausalLM as Model,
    )
    from neuronx_distributed_inference.utils.hf_adapter import load_pretrained_config

    def neuron_config(part: str, rows: int) -> Any:
        return Model.get_neuron_config_cls()(
            batch_size=rows,
            is_continuous_batching=rows > 1,
            torch_dtype=torch.bfloat16,
            on_device_sampling_config=OnDeviceSamplingConfig(dynamic=True, deterministic=False),
            **settings[part],
        )

    config = Model.get_config_cls()(
        text_neuron_config=neuron_config("text", batch_size),
        vision_neuron_config=neuron_config("vision", 1),
        load_config=load_pretrained_config(folder),
    )
    return Model(folder, config)


class Runner:
    def __init__(self, model: Any) -> None:
        from recorders import TextGraph, VisionGraph

        self.model = model
        self.calls: list[dict[str, Any]] = []
        TextGraph(model.context_encoding_model, "prefill", self.calls)
        TextGraph(model.token_generation_model, "decode", self.calls)
        VisionGraph(model.vision_encoder_model, model.config)

    def run(self, steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """One observation a step, up to the first that raises."""
        from recorders import Refused

        seen: list[dict[str, Any]] = []
        for step in steps:
            self.calls.clear()
            try:
                # A tensor, or from 0.9 on a list of them after an image prefill.
                answers = [int(token) for token in self.forward(step).hidden_states]
            except Refused as refusal:
                return [*seen, {"given": refusal.given, "traced": refusal.traced}]
            except Exception as error:
                return [*seen, describe(error)]
            seen.append({"calls": list(self.calls), "answers": answers})
        return seen

    def forward(self, step: dict[str, Any]) -> Any:
        import torch

        grids = pixels = None
        if step["grids"]:
            vision = self.model.config.vision_config
            grids = torch.tensor(step["grids"])
            patch = 3 * vision.temporal_patch_size * vision.patch_size**2
            pixels = torch.ones(int(grids.prod(1).sum()), patch, dtype=torch.bfloat16)
        return self.model(
            torch.tensor(step["tokens"], dtype=torch.int32),
            attention_mask=None,
            position_ids=torch.tensor(step["positions"], dtype=torch.int32),
            seq_ids=torch.tensor(step["slots"], dtype=torch.int32),
            pixel_values=pixels,
            vision_mask=None,
            sampling_params=torch.tensor([[top_k, 1.0, 1.0] for top_k in step["top_k"]]),
            image_grid_thw=grids,
        )


def observe(request: dict[str, Any], folder: str) -> dict[str, Any]:
    try:
        importlib.import_module("no_neuron").install()
        importlib.import_module("torch").set_num_threads(1)  # the tensors are tiny
        save_checkpoint(Path(folder), request["model"])
        sizes = {schedule["batch_size"] for schedule in request["schedules"]}
        runners = {size: Runner(build(folder, request["settings"], size)) for size in sizes}
    except Exception as error:
        return {"setup": describe(error)}
    return {
        "schedules": [
            runners[schedule["batch_size"]].run(schedule["steps"])
            for schedule in request["schedules"]
        ]
    }


def main(request_file: str, result_file: str) -> None:
    with tempfile.TemporaryDirectory(dir=Path(result_file).parent) as folder:
        result = observe(json.loads(Path(request_file).read_text()), folder)
    Path(result_file).write_text(json.dumps(result, separators=(",", ":")))


if __name__ == "__main__":
    main(*sys.argv[1:])
