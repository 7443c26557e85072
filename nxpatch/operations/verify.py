"""Proves that batch > 1 gives right answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nxpatch.files.text import AnyPath
from nxpatch.operations.reporting import name_target, open_target, operation
from nxpatch.report.model import Report
from nxpatch.report.secrets import redact
from nxpatch.verify.session import Session


@operation("verify")
def verify(
    *,
    python: AnyPath | None = None,
    level: str = "host",
    url: str | None = None,
    model: str | None = None,
    batch_size: int | None = None,
    min_speedup: float | None = None,
    timeout: float | None = None,
    logs: AnyPath | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    session = Session(timeout=timeout, logs=Path(logs) if logs else None, on_progress=progress)
    if url is not None:
        from nxpatch.verify.inference import verify_server

        name_target(redact(url))
        report = verify_server(
            url, session, model=model, batch_size=batch_size or 4, min_speedup=min_speedup
        )
    else:
        from nxpatch.verify.host import verify_host

        report = verify_host(open_target(python), session, batch_size=batch_size)
    return replace(report, command="verify")
