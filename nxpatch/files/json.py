"""Reads the JSON objects that users and other tools write."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from nxpatch.files.text import AnyPath, display_name, read_text
from nxpatch.report.errors import BadInput


def read_object(path: AnyPath) -> dict[str, Any]:
    return parse_object(read_text(path), display_name(path))


def parse_object(text: str, name: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput("input.invalid", name, f"{name} is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise BadInput("input.invalid", name, f"{name} does not hold a JSON object.")
    return document


def table(document: Mapping[str, Any], key: str) -> dict[str, Any]:
    """The object under that key; empty where there is something else, or nothing."""
    value = document.get(key)
    return value if isinstance(value, dict) else {}
