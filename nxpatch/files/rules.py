"""Loads bundled rules together with those in a team's own `--matrix` files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, TypeVar

from nxpatch.files.bundled import bundled
from nxpatch.files.text import AnyPath
from nxpatch.files.toml import build, read_toml
from nxpatch.report.errors import BadInput

T = TypeVar("T")

SECTIONS = ("release", "rule", "launch_rule", "signature")


class RuleFiles:
    """The arrays of tables in some bundled files, followed by those in a team's files."""

    def __init__(self, bundled_names: Iterable[str], team_files: Iterable[AnyPath] = ()) -> None:
        self.documents: dict[str, dict[str, Any]] = {
            name: read_toml(bundled(name)) for name in bundled_names
        }
        for path in team_files:
            self.documents[os.path.abspath(path)] = _read_team_file(path)

    def entries(self, section: str, cls: type[T]) -> list[T]:
        return [
            build(cls, table, f"{name}, [[{section}]] number {number}")
            for name, document in self.documents.items()
            for number, table in enumerate(document.get(section, ()), 1)
        ]


def _read_team_file(path: AnyPath) -> dict[str, Any]:
    document = read_toml(path)
    for key, value in document.items():
        if key != "date" and (key not in SECTIONS or not isinstance(value, list)):
            known = ", ".join(f"[[{section}]]" for section in SECTIONS)
            message = f"{os.fspath(path)} has {key!r}, but a matrix holds only {known}."
            raise BadInput("input.invalid", os.fspath(path), message)
    return document
