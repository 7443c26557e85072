"""Puts inert stand-ins in place of the Neuron packages, whether or not those are installed.

NxDI's host code then imports in seconds, and nothing can reach a device or the compiler.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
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


class _InertType(type):
    def __getattr__(cls, name: str) -> Any:
        return _inert(name)

    def __getitem__(cls, _: Any) -> Any:
        return cls


class Inert(metaclass=_InertType):
    """Serves as a base class, a decorator, a function or a constant."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        return _inert(name)()


def _inert(name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return _InertType(f"Inert_{name}", (Inert,), {})


class _InertModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, _inert(name))


class _Importer:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.partition(".")[0] not in REPLACED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _InertModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    """Call this before torch is imported."""
    for name in [name for name in sys.modules if name.partition(".")[0] in REPLACED]:
        del sys.modules[name]
    # transformers uses whichever of these it can find, so it must load while there seem to be none.
    sys.modules.update(dict.fromkeys(REPLACED))  # type: ignore[arg-type]
    with contextlib.suppress(ImportError):  # NxDI reports it, if it needs transformers
        importlib.import_module("transformers.modeling_utils")
    for name in REPLACED:
        del sys.modules[name]
    sys.meta_path.insert(0, _Importer())
