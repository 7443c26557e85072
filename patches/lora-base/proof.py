"""A LoRA server must answer a request for the base model, beside those for an adapter."""

import copy
import json

from nxpatch_cpu import Engine, Twin, crash_is_fault, new_folder


def prove():
    twin = Twin("llama")
    made, neuron = adapters(twin, "a", 1)
    engine = Engine(twin, "--enable-lora", "--max-lora-rank", 8, neuron=neuron)
    turns = [made["a"], (None, twin.reference)] * 2
    sent = [(engine.add(twin.words(9), lora=lora), reference) for lora, reference in turns]
    with crash_is_fault(AttributeError, "lora_name", inside="execute_model"):
        engine.finish()
    for request, reference in sent:
        twin.reference = reference
        engine.check(request)
    return f"{len(sent)} overlapping requests for an adapter and the base model were right."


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
