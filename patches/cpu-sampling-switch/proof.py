"""NEURON_ON_DEVICE_SAMPLING_DISABLED=1 must move sampling to the CPU, and 0 must not."""

import os

from nxpatch_cpu import Engine, Fault, Twin, crash_is_fault

SWITCH = "NEURON_ON_DEVICE_SAMPLING_DISABLED"


def prove():
    import torch

    torch.compiler.set_stance("force_eager")  # logprobs would wait a minute for a C++ compiler
    twin = Twin("llama")
    os.environ[SWITCH] = "1"
    with crash_is_fault(TypeError, "'module' object is not callable"):
        engine = Engine(twin)
    plain = engine.add(twin.words(9), 6, logprobs=2)
    limited = engine.add(twin.words(12, 1), 6, allowed_token_ids=[7, 8])
    engine.check(plain)
    if set(limited.tokens) - {7, 8} or not plain.output.logprobs:
        raise Fault("allowed_token_ids or logprobs did nothing, so the device still samples.")
    wanted = twin.logits(plain.prompt)[0].log_softmax(0).max()
    if abs(plain.output.logprobs[0][plain.tokens[0]].logprob - wanted) > 0.01:
        raise Fault("A logprob differs from transformers'.")

    os.environ[SWITCH] = "0"
    if not Engine(twin).nxdi.on_device_sampling:
        raise Fault(f"With {SWITCH}=0, the device does not sample.")
    return "The variable moved sampling to the CPU, where logprobs and allowed_token_ids worked."
