"""Runs NxDI's real decoder modules as plain torch, where the compiled graphs would be.

Import this first, in a venv that has NxDI and the real neuronx_distributed.
"""

import os
import re
import tempfile

from nxpatch.payloads.cpu.nxpatch_cpu.standins import binaries, device

os.environ.update(NXD_CPU_MODE="1", GLOO_SOCKET_IFNAME="lo")
_UNUSED = {"boto3", "botocore", "scipy", "tenacity"}  # NxD imports them for checkpoints and kernels
binaries.install([*binaries.PACKAGES, "torchvision", *_UNUSED])
device.install(platform="trn2")

import torch  # noqa: E402
from neuronx_distributed.parallel_layers import parallel_state  # noqa: E402

torch.set_num_threads(1)
torch.set_grad_enabled(False)
_MEETING_PLACE = tempfile.TemporaryDirectory()
torch.distributed.init_process_group(
    "gloo", init_method=f"file://{_MEETING_PLACE.name}/store", world_size=1, rank=0
)
parallel_state.initialize_model_parallel(skip_collective_init=True)


class Graph:
    """Like the runtime, it takes only traced shapes, and keeps aliased outputs as its state."""

    def __init__(self, wrapper, weights, cache):
        self.instance = wrapper.get_model_instance()
        self.instance.load_module()
        missing, _ = self.instance.module.load_state_dict(weights, strict=False)
        assert not [name for name in missing if name.endswith(".weight")], missing
        self.traced = [[tensor.shape for tensor in inputs] for inputs in wrapper.input_generator()]
        self.cache = cache
        wrapper.model = self.nxd_model = self
        wrapper.is_neuron = lambda: True

    def __call__(self, *inputs):
        shapes = [tensor.shape for tensor in inputs]
        if shapes not in self.traced:
            raise RuntimeError(f"no graph was traced for {shapes}")
        module, aliases = self.instance.get(self.traced.index(shapes))
        for state, kept in zip(aliases, self.cache, strict=False):
            state.data = kept
        outputs = module(
            *(tensor.long() if tensor.dtype == torch.int32 else tensor for tensor in inputs)
        )
        self.cache[:] = [outputs[index] for index in aliases.values()]
        results = outputs[: min(aliases.values())]
        return results if len(results) > 1 else results[0]

    def forward_ranked(self, ranks):
        results = self(*ranks[0])
        return [results if isinstance(results, list) else [results]]

    forward_async = forward_ranked


def load(model, reference):
    """Give an NxDI model its two graphs, with one KV cache and a transformers model's weights."""
    weights = {name.removeprefix("model."): value for name, value in reference.state_dict().items()}
    weights = model.convert_hf_to_neuron_state_dict(weights, model.config)
    # For most models, NxDI renames the attention weights only when it shards them.
    for old, new in (
        (r"attn\.([qkv]_proj)\.w", r"attn.qkv_proj.\1.w"),
        (r"attn\.o_proj\.w", "attn.o_proj.o_proj.w"),
    ):
        weights = {re.sub(old, new, name): value for name, value in weights.items()}
    cache = []
    for wrapper in (model.context_encoding_model, model.token_generation_model):
        Graph(wrapper, weights, cache)
