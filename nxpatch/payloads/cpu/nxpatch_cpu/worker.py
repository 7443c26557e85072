"""The target's side of nxpatch.verify.cpu.worker. The two talk through files in one folder."""

from __future__ import annotations

import functools
import importlib
import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

from . import standins
from .jobs import in_fork, outcome_of
from .stack import import_stack

_PROGRESS = "NXPATCH_CPU_PROGRESS"


def progress(text: str) -> None:
    """Tell the user what is going on now, in words that follow "while"."""
    if _PROGRESS in os.environ:
        _write(Path(os.environ[_PROGRESS]), text)


def main(folder: str) -> None:
    os.environ[_PROGRESS] = os.path.join(folder, "progress")
    standins.install(folder)
    _write(Path(folder, "0.outcome"), outcome_of(import_stack))
    for number in itertools.count(1):
        request = Path(folder, f"{number}.job")
        while not request.exists():
            time.sleep(0.02)
        job = json.loads(request.read_bytes())
        outcome = in_fork(functools.partial(_call, job), Path(job["log"]))
        _write(request.with_suffix(".outcome"), outcome)


def _call(job: dict[str, Any]) -> Any:
    module, _, function = job["call"].partition(":")
    return getattr(importlib.import_module(f".{module}", __package__), function)(**job["arguments"])


def _write(path: Path, content: Any) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content), encoding="utf-8")
    partial.replace(path)
