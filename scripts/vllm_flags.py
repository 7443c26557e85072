"""Writes the flag table of a vLLM release, from that release's own argument parser.

    python scripts/vllm_flags.py /path/to/vllm/venv/bin/python

The vLLM must be 0.13.0 or later; it needs no GPU. A table holds what changed since the release
before it, so the next newer table is written again too. Commit what changes.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

# This file also runs under vLLM's interpreter, which has no nxpatch.
if TYPE_CHECKING:
    from nxpatch.launch.vllm.flags import FlagTable

FOLDER = Path(__file__).resolve().parents[1] / "nxpatch/data/launch/vllm"

_HEADER = """\
# The flags of vLLM's server, as its own parser lists them: what changed since the release before.
# Do not edit. scripts/vllm_flags.py writes such a file.
format = 1
"""
_MARKER = "nxpatch flags: "
_REFUSED = object()


def read_parser(python: str) -> FlagTable:
    """The flags of the vLLM that this interpreter has."""
    from nxpatch.environment.versions import numbers
    from nxpatch.launch.vllm.flags import Flag, FlagTable

    offline = os.environ | {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    command = [python, "-I", os.path.abspath(__file__), "--print"]
    run = subprocess.run(command, capture_output=True, text=True, env=offline)
    if run.returncode:
        raise SystemExit(f"{run.stderr}\nCannot build vLLM's parser with {python}.")
    version, flags = json.loads(run.stdout.rpartition(_MARKER)[2].splitlines()[0])
    release = ".".join(map(str, numbers(version)[:3]))
    return FlagTable(release, {flag["name"]: Flag(**flag) for flag in flags})


def write_table(table: FlagTable, folder: Path = FOLDER) -> list[Path]:
    from nxpatch.environment.versions import numbers
    from nxpatch.files.toml import read_toml
    from nxpatch.launch.vllm.flags import FlagChanges, FlagTable, build_tables

    known = build_tables([FlagChanges(**read_toml(p)["vllm"][0]) for p in folder.glob("*.toml")])
    older = [one for one in known if numbers(one.version) < numbers(table.version)]
    newer = [one for one in known if numbers(one.version) > numbers(table.version)]
    before, written = older[-1] if older else FlagTable("", {}), []
    for one in (table, *newer[:1]):
        written.append(folder / f"{one.version}.toml")
        written[-1].write_text(_changes(before, one), encoding="utf-8")
        before = one
    return written


def _changes(before: FlagTable, table: FlagTable) -> str:
    changed = [flag for name, flag in sorted(table.flags.items()) if before.flags.get(name) != flag]
    lists = {"drops": sorted(before.flags.keys() - table.flags.keys())}
    for takes in sorted({flag.takes for flag in changed}, key=str.lower):
        lists[f'takes."{takes}"' if " " in takes else f"takes.{takes}"] = sorted(
            "/".join([flag.name, *flag.aliases]) for flag in changed if flag.takes == takes
        )
    lists |= {f"choices.{flag.name}": list(flag.choices) for flag in changed}
    lines = [_line(key, " ".join(words)) for key, words in lists.items() if words]
    return "\n".join([_HEADER, "[[vllm]]", f'version = "{table.version}"', *lines, ""])


def _line(key: str, text: str) -> str:
    if len(line := f"{key} = {json.dumps(text)}") <= 100:
        return line
    rows = textwrap.wrap(json.dumps(text)[1:-1], 96, break_on_hyphens=False, break_long_words=False)
    return f'{key} = """\n  ' + "\n  ".join(rows) + '"""'


def _print_flags() -> None:
    import vllm.platforms
    from vllm.platforms.cpu import CpuPlatform

    # The parser's defaults need some platform, and without a GPU vLLM finds none.
    vllm.platforms.current_platform = CpuPlatform()

    try:
        from vllm.entrypoints.openai.cli_args import make_arg_parser
    except ModuleNotFoundError:  # it has moved by 0.32
        from vllm.entrypoints.launchers.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    actions = make_arg_parser(FlexibleArgumentParser())._actions
    flags = [_flag(one) for one in actions if one.option_strings and one.dest != "help"]
    print(f"\n{_MARKER}{json.dumps([vllm.__version__, flags])}")


def _flag(action: argparse.Action) -> dict[str, Any]:
    name = next(spelling for spelling in action.option_strings if spelling.startswith("--"))
    aliases = [one for one in action.option_strings if one not in (name, f"--no-{name[2:]}")]
    if name == "--optimization-level":
        aliases.append("-O")  # vLLM rewrites it before argparse sees it
    # vLLM lists "None" but refuses it: the word becomes None, which is not in the list.
    choices = [str(choice) for choice in action.choices or () if str(choice) != "None"]
    if action.nargs == 0:
        takes = "toggle" if f"--no-{name[2:]}" in action.option_strings else "switch"
    else:
        takes = _takes(action)
    return {"name": name, "takes": takes, "aliases": aliases, "choices": choices}


def _takes(action: argparse.Action) -> str:
    """Most of vLLM's converters are nameless closures, so each is known by what it accepts."""

    def read(word: str) -> object:
        try:
            return action.type(word) if callable(action.type) else word
        except Exception:
            return _REFUSED

    def accepts(word: str) -> bool:
        return read(word) is not _REFUSED

    many = action.nargs in ("+", "*")
    if type(action).__name__ == "LoRAParserAction":
        return "adapters"
    if action.nargs == "?":
        return "optional text"
    if accepts("word"):
        return "texts" if many else "text" if accepts("{x}") else "text or JSON"
    if accepts("8k"):
        takes = "size or auto" if accepts("auto") else "size"
    elif not accepts("8"):
        takes = "JSON object"
    elif accepts("[8]"):
        takes = "JSON"
    else:
        takes = "number" if accepts("1.5") else "integers" if many else "integer"
    return f"{takes} or None" if read("None") is None and not action.choices else takes


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the flag table of a vLLM release.")
    parser.add_argument("python", help="the interpreter of a venv that has that vLLM")
    python = parser.parse_args().python
    if not os.path.isfile(python):
        parser.error(f"{python} is not an interpreter")
    for path in write_table(read_parser(python)):
        print(f"Wrote {path}")


if __name__ == "__main__":
    _print_flags() if sys.argv[1:] == ["--print"] else main()
