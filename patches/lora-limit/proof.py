"""Requests for more adapters than --max-loras must wait their turn."""

import copy
import json

from nxpatch_cpu import Engine, Twin, crash_is_fault, new_folder


def prove():
    twin = Twin("llama")
    made, neuron = adapters(twin, "abc", 2)
    sizes = ("--max-loras", 2, "--max-cpu-loras", 3, "--max-lora-rank", 8)
    engine = Engine(twin, "--enable-lora", *sizes, neuron=neuron)
    sent = {name: engine.add(twin.words(9), lora=made[name][0]) for name in "abc"}
    with crash_is_fault(AssertionError, inside="schedule"):
        engine.finish()
    for name, request in sent.items():
        twin.reference = made[name][1]
        engine.check(request)
    return "Requests for 3 adapters, with room for 2, were answered right."


def adapters(twin, names, on_device):
    """Each adapter's request and its merged model, and the override that serves them."""
    import torch
    from safetensors.torch import save_file
    from vllm.lora.request import LoRARequest

    folder, made = new_folder("adapters"), {}
    for number, name in enumerate(names, 1):
        chance = torch.Generator().manual_seed(number)
        merged, weights = copy.deepcopy(twin.reference), {}
        for path, layer in merged.named_modules():
            if path.endswith("down_proj"):
                a = torch.randn(8, layer.in_features, generator=chance) / 6
                b = torch.randn(layer.out_features, 8, generator=chance) / 6
                layer.weight += b @ a
                weights[f"base_model.model.{path}.lora_A.weight"] = a
                weights[f"base_model.model.{path}.lora_B.weight"] = b
        (folder / name).mkdir()
        save_file(weights, folder / name / "adapter_model.safetensors")
        config = {"r": 8, "lora_alpha": 8, "target_modules": ["down_proj"]}
        (folder / name / "adapter_config.json").write_text(json.dumps(config))
        made[name] = LoRARequest(name, number, str(folder / name)), merged
    listing = {
        "lora-ckpt-dir": str(folder),
        "lora-ckpt-paths": {name: name for name in names[:on_device]},
        "lora-ckpt-paths-cpu": {name: name for name in names},
    }
    (folder / "adapters.json").write_text(json.dumps(listing))
    return made, {"lora_ckpt_json": str(folder / "adapters.json")}
