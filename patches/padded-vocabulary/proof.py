"""A vocabulary that does not divide among the cores loads, and keeps its last tokens."""

import contextlib

import torch
from nxpatch_cpu import Engine, Fault, StandInFailure, Twin, crash_is_fault

VOCABULARY = 513


def prove():
    from neuronx_distributed.parallel_layers import layers
    from neuronx_distributed_inference.modules.generation.sampling import mask_padded_logits

    # With sampling on the device, the last core alone must mask its padding.
    for rank, masked in ((0, 0), (3, 3)):
        logits = mask_padded_logits(torch.zeros(1, 1, 8), torch.tensor([rank]), 4, pad_size=3)
        if int((logits < 0).sum()) != masked:
            raise Fault(f"Core {rank} of 4 did not mask {masked} logits of padding.")

    # A CPU runs one core, so pad its layers as for 64.
    padding = layers.get_padding_length
    layers.get_padding_length = lambda size, _: padding(size, 64)
    for model_type in ("llama", "mixtral"):
        twin = Twin(model_type, vocab_size=VOCABULARY)
        engine = Engine(twin, neuron={"on_device_sampling_config": None})
        for seed in range(4):
            engine.add(twin.words(20, seed), 16)
        engine.check()
    layers.get_padding_length = padding

    # The stand-ins stop a model of two cores only once it is built and its weights are shared out.
    with contextlib.suppress(StandInFailure), crash_is_fault(AssertionError, "not divisible"):
        Engine(twin, "--tensor-parallel-size", 2)
    return "Llama and Mixtral kept the last tokens of a padded vocabulary; Mixtral splits in two."
