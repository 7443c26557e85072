"""Loads the compatibility matrix."""

from __future__ import annotations

from collections.abc import Iterable

from nxpatch.compat.matrix import Matrix, Release, Rule
from nxpatch.files.text import AnyPath
from nxpatch.operations.facts import Facts

_BUNDLED = "compat_matrix.toml"


def load_matrix(team_files: Iterable[AnyPath] = ()) -> Matrix:
    facts = Facts([_BUNDLED], team_files)
    date = facts.documents[_BUNDLED]["date"]
    return Matrix(date, facts.entries("release", Release), facts.entries("rule", Rule))
