"""A request to a LoRA server may be cancelled before it starts, or after."""

import copy
import json

from nxpatch_cpu import Engine, Fault, Twin, crash_is_fault, new_folder


def prove():
    twin = Twin("llama")
    made, neuron = adapters(twin, "a", 1)
    lora, twin.reference = made["a"]
    engine = Engine(twin, "--enable-lora", "--max-lora-rank", 8, neuron=neuron)
    kept, started, waiting = (engine.add(twin.words(9, seed), lora=lora) for seed in range(3))
    engine.step(2)
    engine.abort(started)
    engine.abort(waiting)
    with crash_is_fault(KeyError, inside="remove_req_id"):
        engine.check(kept)
    if started.id in engine.nxdi.lora_model_manager.req_ids_to_adapter_ids_mapping:
        raise Fault("The note of a cancelled request's adapter was kept.")
    return "A waiting and a running request were cancelled, and a third was answered right."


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
