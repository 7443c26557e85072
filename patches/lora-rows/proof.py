"""With prefix caching, each request must be decoded with its own adapter."""

from nxpatch_cpu import LORA, PREFIX_CACHING, Engine, Twin, make_adapters


def prove():
    twin = Twin("llama")
    adapters, neuron = make_adapters(twin, 3, on_device=3)
    engine = Engine(twin, *PREFIX_CACHING, *LORA, "--max-loras", 3, neuron=neuron)
    for seed, adapter in enumerate([*adapters, *reversed(adapters)]):
        engine.add(twin.words(9 + seed, seed), 10, adapter=adapter)
        engine.step(2)
    return f"{engine.check()} overlapping requests were each answered by their own adapter."
