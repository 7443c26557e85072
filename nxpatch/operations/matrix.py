"""Loads the compatibility matrix."""

from __future__ import annotations

from collections.abc import Iterable

from nxpatch.compat.matrix import Matrix, Pairing, Release, Rule
from nxpatch.files.bundled import bundled
from nxpatch.files.text import AnyPath
from nxpatch.files.toml import read_toml
from nxpatch.operations.facts import Facts


def load_matrix(team_files: Iterable[AnyPath] = ()) -> Matrix:
    # Checking the bundled file's types is left to a test, since every check would pay for it.
    document = read_toml(bundled("compat_matrix.toml"))
    releases = [
        Release(**row | {"vllm": [Pairing(**pairing) for pairing in row.get("vllm", ())]})
        for row in document["release"]
    ]
    rules = [Rule(**rule) for rule in document["rule"]]
    team = Facts((), team_files)
    releases += team.entries("release", Release)
    return Matrix(document["date"], releases, rules + team.entries("rule", Rule))
