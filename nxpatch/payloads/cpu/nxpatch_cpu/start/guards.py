"""What a start without a device may not do, and which of its failures are not the launch's."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import StandInFailure, causes, headline
from ..standins.binaries import Inert

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# By audit event: which of its arguments are paths that it changes.
_CHANGES = {
    "os.link": [1],
    "os.mkdir": [0],
    "os.remove": [0],
    "os.rename": [0, 1],
    "os.rmdir": [0],
    "os.symlink": [1],
    "os.truncate": [0],
    "shutil.rmtree": [0],
}
_OURS = Path(__file__).parents[1]
_META = re.compile(r"\bmeta\b", re.IGNORECASE)


def write_only_scratch() -> None:
    """The start runs in the user's folder, so that relative paths mean what they would."""
    scratch = Path(tempfile.gettempdir()).resolve()

    def refuse(event: str, args: tuple[Any, ...]) -> None:
        if event in ("os.remove", "os.rmdir") and args[1] != -1:
            return  # a step of shutil.rmtree, whose folder was allowed
        places = [0] if event == "open" and args[2] & _WRITING else _CHANGES.get(event, [])
        for name in (args[place] for place in places if not isinstance(args[place], int)):
            path = Path(os.fsdecode(name)).resolve()
            harmless = str(path) == os.devnull or (event == "os.mkdir" and path.exists())
            if not harmless and scratch not in path.parents:
                raise StandInFailure(f"the stack would have written to {path}")

    sys.addaudithook(refuse)


@contextlib.contextmanager
def own_failures() -> Iterator[None]:
    """Raise StandInFailure for a crash that would not happen with a device and all the files."""
    try:
        yield
    except Exception as error:
        *_, first = causes(error)
        if reason := _why_ours(error) or (error.__cause__ and _why_ours(first)):
            raise StandInFailure(f"{reason} ({headline(error)})") from error
        raise


def _why_ours(error: BaseException) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames:
        return ""
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        return "this machine ran out of memory"
    if _META.search(str(error)) and isinstance(error, (RuntimeError, TypeError)):
        return "the stack needed the values of a tensor"
    if any(_lacks_tokenizer(frame) for frame in frames):
        return "the model's folder has no tokenizer"
    last = traceback.extract_tb(error.__traceback__)[-1]
    if (last.line or "").startswith("raise "):
        return ""
    if Path(last.filename).parent == _OURS / "start" and last.name != "__torch_function__":
        return "this vLLM or NxDI is not built as nxpatch expects"
    return "the stack needed one of AWS's binaries" if uses_inert(frames[-1]) else ""


def _lacks_tokenizer(frame: Any) -> bool:
    folder = frame.f_locals.get("pretrained_model_name_or_path")
    loading = frame.f_code.co_filename.endswith("tokenization_auto.py")
    return bool(loading and folder and not Path(folder, "tokenizer_config.json").exists())


def uses_inert(frame: Any) -> bool:
    names = frame.f_code.co_names
    values = [*frame.f_locals.values(), *(frame.f_globals.get(name) for name in names)]
    return any(issubclass(v if isinstance(v, type) else type(v), Inert) for v in values)
