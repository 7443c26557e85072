"""Reads `--neuron-config`: NeuronConfig keys, in the shape that vLLM takes them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from nxpatch.files.json import parse_object, read_object
from nxpatch.files.text import AnyPath
from nxpatch.report.errors import BadInput

FLAG = "--neuron-config"
TEXT, VISION = "text_neuron_config", "vision_neuron_config"

Overrides = Mapping[str, Any] | AnyPath


def read_overrides(given: Overrides | None) -> dict[str, Any]:
    """From a mapping, JSON text or a JSON file, with or without vLLM's outer key."""
    if given is None or isinstance(given, Mapping):
        document = dict(given or {})
    elif os.fspath(given).lstrip().startswith(("{", "[")):
        document = parse_object(os.fspath(given), FLAG)
    else:
        document = read_object(given)
    if "override_neuron_config" not in document:
        return document
    inner = _object(document, "override_neuron_config")
    if document:
        raise invalid(f"{FLAG} has {min(document)!r} beside override_neuron_config.")
    return inner


def split(overrides: Mapping[str, Any], *, vision: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys for the text model and for the vision model."""
    rest = dict(overrides)
    if not vision:
        if nested := rest.keys() & {TEXT, VISION}:
            raise invalid(f"{FLAG} has {min(nested)}, but this is a text-only model.")
        return rest, {}
    parts = _object(rest, TEXT), _object(rest, VISION)
    if rest:
        raise invalid(f"For a vision model, {FLAG} takes {min(rest)!r} inside {TEXT} or {VISION}.")
    return parts


def invalid(message: str, hint: str = "") -> BadInput:
    return BadInput("compile.bad-config", FLAG, message, hint)


def _object(document: dict[str, Any], key: str) -> dict[str, Any]:
    """Takes the key out of the document."""
    value = document.pop(key, {})
    if not isinstance(value, Mapping):
        raise invalid(f"In {FLAG}, {key} must be a JSON object.")
    return dict(value)
