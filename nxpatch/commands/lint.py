"""Will this vLLM launch work here?"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from nxpatch.commands.shared.launches import judge_launches
from nxpatch.commands.shared.reporting import reporting
from nxpatch.report.model import Report


@reporting("lint")
def lint(*, ignore: Collection[str] = (), strict: bool = False, **inputs: Any) -> Report:
    """Judge launches without running them. `inputs` are the keywords of `judge_launches`."""
    judged = judge_launches(**inputs)
    details = {"launches": [launch.details for launch in judged.launches]}
    report = Report("lint", findings=judged.findings, details=details, strict=strict)
    return replace(report, bad_input=judged.bad_input).waiving(ignore)
