"""Prints, for each scenario named, NxDI's greedy tokens beside transformers'."""

import json
import sys
import traceback

from . import qwen  # isort: skip

import torch
from neuronx_distributed_inference.models.config import TensorCaptureConfig
from neuronx_distributed_inference.utils.hf_adapter import HuggingFaceGenerationAdapter

REFERENCE = qwen.reference_model()
TEXT = qwen.prompt([5, 6, 7, 8, 9])
LONG_TEXT = qwen.prompt(range(20, 48))
IMAGE = qwen.prompt([3, 4, 5, 6], [(3, 4, 1)])
TWO_IMAGES = qwen.prompt([9, 8, 7], [(5, 5, 2), (2, 3, 3)])


def serve(phases, batch_size=4, **settings):
    """A phase is (arrivals by slot, the slots that then decode, how many times)."""
    decoder = qwen.Decoder(qwen.neuron_model(REFERENCE, batch_size, **settings))
    requests, running = [], {}
    for arrivals, slots, steps in phases:
        for slot, inputs in arrivals.items():
            running[slot] = [decoder.prefill(slot, inputs)]
            requests.append((inputs, running[slot]))
        for _ in range(steps):
            for slot, token in zip(slots, decoder.decode(slots), strict=True):
                running[slot].append(token)
    return compare(requests)


def compare(requests):
    return {
        "nxdi": [token for _, answer in requests for token in answer],
        "transformers": [
            token
            for inputs, answer in requests
            for token in qwen.greedy(REFERENCE, inputs, len(answer))
        ],
    }


def mixed(**settings):
    """Gapped, then full, then with text in the slot that an image had."""
    phases = [
        ({1: TEXT, 3: IMAGE}, [1, 3], 7),
        ({2: LONG_TEXT, 0: TWO_IMAGES}, [0, 1, 2, 3], 6),
        ({3: TEXT}, [2, 3], 5),
    ]
    return serve(phases, **settings)


def with_logits():
    return mixed(output_logits=True)


def asynchronous():
    return mixed(async_mode=True)


def one_token():
    return serve([({0: qwen.prompt([5])}, [0], 1)])


def unsorted():
    return serve([({0: IMAGE, 1: TEXT}, [1, 0], 4)], batch_size=2)


def alone():
    return serve([({0: inputs}, [0], 7) for inputs in (IMAGE, TEXT, TWO_IMAGES)], batch_size=1)


def bucket_edge():
    filling = {0: qwen.prompt(range(32)), 2: qwen.prompt(range(18), [(3, 4, 1)])}
    return serve([(filling, [0, 2], 4)])


def generate(prompts, model, **extra):
    """One call of generate() for all prompts, padded on the right."""
    rows = [inputs["input_ids"][0] for inputs in prompts]
    pad = torch.nn.utils.rnn.pad_sequence
    images = {
        name: torch.cat(values)
        for name in ("pixel_values", "image_grid_thw")
        if (values := [inputs[name] for inputs in prompts if inputs[name] is not None])
    }
    adapter = HuggingFaceGenerationAdapter(model)
    adapter.generation_config.update(max_new_tokens=6, top_k=1, pad_token_id=0)
    tokens = adapter.generate(
        pad(rows, batch_first=True),
        attention_mask=pad([torch.ones_like(row) for row in rows], batch_first=True),
        **images,
        **extra,
    )
    return compare(list(zip(prompts, tokens[:, -6:].tolist(), strict=True)))


def generate_text():
    model = qwen.neuron_model(REFERENCE, 2, ctx_batch_size=2, is_continuous_batching=False)
    return generate([TEXT, LONG_TEXT], model)


def generate_text_row_by_row():
    return generate([TEXT, LONG_TEXT], qwen.neuron_model(REFERENCE, 2))


def generate_images():
    return generate([IMAGE, TEXT, TWO_IMAGES], qwen.neuron_model(REFERENCE, 4))


def capture():
    """Also prints how far the hook's first tensor is from transformers' value for that module."""
    wanted = TensorCaptureConfig(modules_to_capture=["layers.0.mlp"])
    model = qwen.neuron_model(REFERENCE, 1, tensor_capture_config=wanted)
    for wrapper in model.text_models:
        wrapper.pipeline_execution = False  # in 0.9 it passes on a graph's first output only
    captured, expected = [], []
    module = REFERENCE.model.language_model.layers[0].mlp
    with module.register_forward_hook(lambda _, __, output: expected.append(output)):
        result = generate([IMAGE], model, tensor_capture_hook=lambda _, got: captured.append(got))
    length = IMAGE["input_ids"].shape[1]
    distance = (captured[0][0][:, :length] - expected[0]).abs().max()
    return result | {"calls": len(captured), "distance": float(distance)}


def outcome(name):
    try:
        return globals()[name]()
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    print(json.dumps({name: outcome(name) for name in sys.argv[1:]}))
