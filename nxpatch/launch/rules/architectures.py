"""Tells a model's architecture from its name, for when its config.json is not at hand."""

from __future__ import annotations

import fnmatch
import functools

from nxpatch.files.bundled import bundled
from nxpatch.files.toml import read_toml


@functools.lru_cache(maxsize=256)
def architecture_by_name(model: str) -> str:
    """Empty where the name does not say."""
    name = model.lower().replace("_", "-").rstrip("/").rpartition("/")[2]
    for architecture, patterns in _patterns().items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
            return architecture
    return ""


@functools.cache
def _patterns() -> dict[str, list[str]]:
    return dict(read_toml(bundled("data/launch/architectures.toml"))["names"])
