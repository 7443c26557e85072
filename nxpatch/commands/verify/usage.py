"""Refuses options of verify that a level would ignore, since an ignored gate reads as passed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from nxpatch.report.errors import BadInput
from nxpatch.verify.device.plan import flag_for
from nxpatch.verify.device.recipes import is_count

LEVELS = ("host", "compile", "serve")

_COMPILING = ("compile", "serve")
_ONLY_FOR = {
    "python": LEVELS,
    "instance": LEVELS,
    "artifacts": _COMPILING,
    "tp_degree": _COMPILING,
    "lnc": _COMPILING,
    "max_model_len": _COMPILING,
    "neuron_config": _COMPILING,
    "settings": _COMPILING,
    "tiny": ("compile",),
    "buckets": (*_COMPILING, "url"),
    "min_speedup": ("serve", "url"),
    "vision": ("serve", "url"),
}
_LARGEST = {"batch_size": 4096, "tp_degree": 1024, "lnc": 2, "max_model_len": 1 << 24}


def choose_level(level: str | None, url: str | None) -> str:
    if level not in (None, *LEVELS):
        raise _usage("level", f"must be one of {', '.join(LEVELS)}")
    if url is not None and level not in (None, "serve"):
        raise _usage("url", f"checks a running server, so it does not go with --level {level}")
    return "url" if url is not None else level or "host"


def check_usage(level: str, options: Mapping[str, Any]) -> None:
    for name, levels in _ONLY_FOR.items():
        given = options[name] is not None if name == "vision" else options[name]
        if given and level not in levels:
            names = ["--url" if other == "url" else f"--level {other}" for other in levels]
            raise _usage(name, f"goes only with {' or '.join(names)}")
    for name, largest in _LARGEST.items():
        if options[name] is not None and not (is_count(options[name]) and options[name] <= largest):
            raise _usage(name, f"must be a whole number from 1 to {largest}")
    if not all(is_count(edge) and edge <= _LARGEST["max_model_len"] for edge in options["buckets"]):
        raise _usage("buckets", f"must be whole numbers from 1 to {_LARGEST['max_model_len']}")
    for name in ("timeout", "min_speedup"):
        if options[name] is not None and not 0 < options[name] < math.inf:
            raise _usage(name, "must be a number above 0")
    # An unset variable in a script must not fall back to a default.
    for name in ("artifacts", "logs"):
        if options[name] == "":
            raise _usage(name, "is empty")


def _usage(name: str, problem: str) -> BadInput:
    flag = flag_for(name)
    return BadInput("usage", flag, f"{flag} {problem}.", "nxpatch verify --help")
