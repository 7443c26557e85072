"""Puts inert stand-ins in place of the Neuron packages, whether or not those are installed.

NxDI's host code then imports in seconds, and nothing can reach a device or the compiler.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

REPLACED = (
    "libneuronxla",
    "neuronx_distributed",
    "neuronxcc",
    "nki",
    "nkilib",
    "torch_neuronx",
    "torch_xla",
    "torchvision",  # other models' image preprocessing imports it
)
_PLATFORM = "NEURON_PLATFORM_TARGET_OVERRIDE"


class _InertType(type):
    def __getattr__(cls, name: str) -> Any:
        return _inert(name)

    def __getitem__(cls, _: Any) -> Any:
        return cls


class Inert(metaclass=_InertType):
    """A do-nothing object that can serve as a base class, decorator, function or constant."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        return _inert(name)()

    def __getitem__(self, _: Any) -> Any:
        return self

    __iter__ = None  # or __getitem__ would make a loop over it endless


def _inert(name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return _InertType(f"Inert_{name}", (Inert,), {})


class _InertModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, _inert(name))


class _Importer:
    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._packages:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _InertModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "torch_neuronx.utils":
            vars(module)["get_platform_target"] = lambda *_: os.environ[_PLATFORM]


def install(packages: Sequence[str] = REPLACED) -> None:
    """Call this before torch is imported."""
    os.environ.setdefault(_PLATFORM, "trn2")
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # or `import torch` loads a Neuron backend
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
    # transformers uses whichever of these it can find, so it must load while there seem to be none.
    sys.modules.update(dict.fromkeys(packages))  # type: ignore[arg-type]
    with contextlib.suppress(ImportError):  # NxDI reports it, if it needs transformers
        importlib.import_module("transformers.modeling_utils")
    for name in packages:
        del sys.modules[name]
    sys.meta_path.insert(0, _Importer(packages))
