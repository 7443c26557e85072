"""Runs inside a test venv. It replaces AWS's compiler and runtime, and leaves NxDI and NxD real.

In place of tracing, each graph's modules are built at the real TP degree. In place of a device,
the loaded graph takes the sharded weights and does nothing.
"""

import contextlib
import importlib.util

from nxpatch_cpu.standins import binaries, device

_ONLY_IF_MISSING = ("boto3", "botocore", "s3transfer", "scipy", "tenacity", "torchvision")
_MISSING = [name for name in _ONLY_IF_MISSING if not importlib.util.find_spec(name)]
binaries.install([*binaries.PACKAGES, *_MISSING])
device.install(platform="trn2")


def replace_compiler():
    import torch
    from neuronx_distributed.parallel_layers import parallel_state
    from neuronx_distributed.trace import model_builder
    from neuronx_distributed.utils.model_utils import init_on_device

    class Device(torch.nn.Module):
        def forward(self):
            return 0

    class Loaded(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.nxd_model = binaries.Inert()

    def trace(builder, initialize_model_weights, dry_run):
        with contextlib.ExitStack() as stack:
            stack.enter_context(model_builder.mock_distributed(world_size=builder.world_size))
            stack.enter_context(
                init_on_device(torch.device("meta"), force_custom_init_on_device=True)
            )
            torch.distributed.init_process_group("xla", rank=0, world_size=builder.world_size)
            parallel_state.initialize_model_parallel(
                builder.tp_degree, skip_collective_init=True, lnc_size=builder.logical_nc_config
            )
            for key, graph in builder.model_collection.items():
                graph.model_instance.load_module()
                print("traced", key, [list(inputs[0].shape) for inputs in graph.example_inputs])
            parallel_state.destroy_model_parallel()
            torch.distributed.destroy_process_group()
        return torch.jit.script(Device())

    def load(path, real=torch.jit.load):
        real(path)
        return Loaded()

    model_builder.ModelBuilder.trace = trace
    torch.jit.load = load


replace_compiler()
