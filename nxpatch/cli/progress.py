"""Shows that long work is alive: a spinner on a terminal, a line now and then in a log."""

from __future__ import annotations

import contextlib
import datetime
import threading
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from nxpatch.report.secrets import redact
from nxpatch.report.text import printable

HEARTBEAT_SECONDS = 30.0

Show = Callable[[str], None]


@contextlib.contextmanager
def progress(stream: TextIO, heartbeat: float = HEARTBEAT_SECONDS) -> Iterator[Show]:
    """Yields a function that takes the name of each new step."""
    with _spinner(stream) if stream.isatty() else _heartbeat(stream, heartbeat) as show:
        yield lambda step: show(printable(redact(step)))


@contextlib.contextmanager
def _spinner(stream: TextIO) -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    step = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    columns = SpinnerColumn("line"), TimeElapsedColumn(), step
    with Progress(*columns, console=Console(file=stream), transient=True) as display:
        task = display.add_task("starting", total=None)
        yield lambda text: display.update(task, description=text, refresh=True)


@contextlib.contextmanager
def _heartbeat(stream: TextIO, seconds: float) -> Iterator[Show]:
    """A new step is told at the next tick, so that quick steps and quick runs stay silent."""
    step, started, finished = "starting", time.monotonic(), threading.Event()

    def show(text: str) -> None:
        nonlocal step
        step = text

    def beat() -> None:
        told, told_at = step, started
        while not finished.wait(seconds / 6):
            now = time.monotonic()
            if step != told or now - told_at >= seconds:
                told, told_at = step, now
                elapsed = datetime.timedelta(seconds=round(now - started))
                with contextlib.suppress(OSError):
                    print(f"nxpatch: {elapsed} {told}", file=stream, flush=True)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield show
    finally:
        finished.set()
        thread.join()
