"""scripts/vllm_flags.py writes the flag tables, and they are what the real parser has."""

import runpy
import shutil

import pytest

from nxpatch.files.toml import read_toml
from nxpatch.launch.rules.rulebook import load_rulebook
from nxpatch.launch.vllm.flags import Flag, FlagChanges, FlagTable, build_tables
from tests.support.cli import ROOT
from tests.support.vllm_parser import vllm_python

SCRIPT = runpy.run_path(str(ROOT / "scripts/vllm_flags.py"))
TABLES = {table.version: table for table in load_rulebook().tables}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SCRIPT["FOLDER"], tmp_path / "vllm")


def test_a_release_between_two_others_leaves_them_as_they_were(folder):
    flags = {**TABLES["0.13.0"].flags, "--new": Flag("--new", "text", ["-x"], ["a", "b"])}
    del flags["--port"]
    SCRIPT["write_table"](FlagTable("0.14.0", flags), folder)
    tables = build_tables([FlagChanges(**read_toml(path)["vllm"][0]) for path in folder.iterdir()])
    assert {one.version: one for one in tables} == TABLES | {"0.14.0": FlagTable("0.14.0", flags)}


def test_the_committed_table_is_what_the_real_parser_gives():
    real = SCRIPT["read_parser"](vllm_python())
    assert real.flags == TABLES[real.version].flags
