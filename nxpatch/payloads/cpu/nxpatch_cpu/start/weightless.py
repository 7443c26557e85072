"""Lets NxDI compile and load a model of any size with no weights, and measures its modules."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from neuronx_distributed.trace.model_builder import ModelBuilder
from neuronx_distributed.utils.model_utils import init_on_device
from neuronx_distributed_inference.models.application_base import NeuronApplicationBase
from neuronx_distributed_inference.modules import checkpoint

from ..standins.compiler import Cores
from ..standins.scratch import new_folder
from . import tracing

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_FILLERS = ("normal_", "uniform_", "kaiming_uniform_", "xavier_normal_", "xavier_uniform_")
_LARGE = 2**20  # elements; NxDI computes with smaller tensors while it builds, as for rank tables


class _WeightsWanted(BaseException):
    """NxDI has come to the weights, where this check ends. No `except Exception` may catch it."""


class _LargeTensorsOnMeta(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """NxD's own way to the meta device first makes each tensor, such as the KV cache, in memory."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            size = args if args and isinstance(args[0], int) else (*args, kwargs.get("size"))[0]
            if math.prod(size) >= _LARGE:
                kwargs = {**kwargs, "device": "meta"}
        elif func.__name__ in _FILLERS:  # random values take time even on the meta device
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


class Weightless:
    """A stand-in for the compiler and the weights, in place for the rest of this process."""

    def __init__(self, artifacts: Path | None) -> None:
        self.models: list[dict[str, Any]] = []  # one for each model.pt that was compiled
        self._stopping = False
        self._outline = Path(os.environ["NEURON_COMPILED_ARTIFACTS"])
        if artifacts:
            _copy_outline(artifacts, self._outline)
        ModelBuilder.trace = lambda builder, **_: self.models.append(_build(builder))
        ModelBuilder.shard_checkpoint = lambda builder, **_: self._shard(builder)
        torch.jit.save = lambda _, path: None
        torch.jit.load = self._load_graphs
        self._stop_before(checkpoint.load_state_dict, _empty_checkpoint)
        self._stop_before(checkpoint.load_file, checkpoint.load_file)
        self._stop_before(torch.load, functools.partial(torch.load, weights_only=True))
        for kind in _with_subclasses(NeuronApplicationBase):
            for name in vars(kind).keys() & {"compile", "load_weights"}:
                setattr(kind, name, self._up_to_the_weights(vars(kind)[name]))
            kind.save_quantized_state_dict = staticmethod(lambda *_: None)

    def measure(self, application: Any) -> None:
        """Build the modules of a model that was loaded from artifacts."""
        application.compile(str(new_folder("measured")))

    def _load_graphs(self, path: str) -> Any:
        if not self.models and not os.path.exists(path):
            raise ValueError(f"The provided filename {path} does not exist")  # as torch does
        return torch.nn.Module()

    def _shard(self, builder: Any) -> None:
        if not self.models:  # the plugin compiles again if old artifacts lead to no weights
            builder.checkpoint_loader()
        raise _WeightsWanted

    def _up_to_the_weights(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def run(*args: Any, **kwargs: Any) -> None:
            before, self._stopping = self._stopping, True
            try:
                with contextlib.suppress(_WeightsWanted), _LargeTensorsOnMeta():
                    method(*args, **kwargs)
            finally:
                self._stopping = before

        return run

    def _stop_before(self, reader: Callable[..., Any], otherwise: Callable[..., Any]) -> None:
        """Weights are taken to be there, except in old artifacts, where the outline tells."""

        def read(path: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._stopping:
                return otherwise(path, *args, **kwargs)
            inside = self._outline in (Path(path), *Path(path).parents)
            if inside and not self.models and not os.path.isfile(path):
                raise FileNotFoundError(f"There are no weights in {path}")
            raise _WeightsWanted

        for name, module in list(sys.modules.items()):
            uses = name == "torch" or name.startswith("neuronx_distributed_inference.")
            if uses and vars(module).get(reader.__name__) is reader:
                setattr(module, reader.__name__, read)


def _empty_checkpoint(_: Any) -> dict[str, Any]:
    """Qwen3-VL takes a few weights for the host before anything is compiled."""
    return collections.defaultdict(lambda: torch.empty(0))


def _with_subclasses(kind: Any) -> set[Any]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


def _copy_outline(artifacts: Path, copy: Path) -> None:
    """NxDI's config as it is, and an empty file for each graph and each shard of weights."""
    for pattern in ("neuron_config.json", "model.pt", "weights/*.safetensors"):
        for path in (*artifacts.glob(pattern), *artifacts.glob(f"*/{pattern}")):
            copied = copy / path.relative_to(artifacts)
            copied.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".json":
                shutil.copyfile(path, copied)
            else:
                copied.touch()


def _build(builder: Any) -> dict[str, Any]:
    """Build each graph's module as the first core would hold it. They share their tensors."""
    weights: dict[str, int] = {}
    cache: dict[str, int] = {}
    graphs = {}
    cut_short: dict[str, str] = {}
    with Cores.of(builder).as_first_rank():
        for tag, graph in builder.model_collection.items():
            instance = graph.model_instance
            with init_on_device(torch.device("meta"), force_custom_init_on_device=True):
                instance.load_module()
            for bucket, inputs in enumerate(graph.example_inputs):
                module, _ = instance.get(bucket)
                if reason := tracing.follow(module, inputs):
                    cut_short.setdefault(tag, reason)
            for name, tensor in module.named_parameters():
                kind = cache if "past_key_values" in name else weights
                kind.setdefault(name, tensor.numel() * tensor.element_size())
            graphs[tag] = _buckets(tag, instance.config, graph.example_inputs)
    return {
        "graphs": graphs,
        "cut_short": cut_short,
        "weights": sum(weights.values()),
        "kv_cache": sum(cache.values()),
        "tp_degree": builder.tp_degree,
        "cores": builder.local_ranks_size,
        "lnc": int(builder.logical_nc_config),
    }


def _buckets(tag: str, config: Any, inputs: list[Any]) -> list[Any]:
    own = getattr(config, "vision_config", config) if "vision" in tag else config
    buckets = own.neuron_config.buckets
    return list(buckets) if len(buckets) == len(inputs) else [list(one[0].shape) for one in inputs]
