"""Gathers what the steps of a verification find, so that an early stop loses none of it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nxpatch.files.lines import undecorated
from nxpatch.files.text import AnyPath
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, PatchStatus, Report, Table
from nxpatch.verify.process import ProcessFailed
from nxpatch.verify.session import Session

EVIDENCE = {
    "none": "none; no level was run",
    "host": "host level: NxDI's own batching code on the CPU, with no compiler or device",
    "compile": "compile level: the model was given to the compiler, and never run",
    "serve": "serve level: this target's vLLM on this host's Neuron device",
    "url": "url level: a running server's answers; its stack was not looked at",
}
_LONGEST_QUOTE = 400
_ERROR_LINE = re.compile(r"\berror:", re.IGNORECASE)
_VLLM_PREFIX = re.compile(r"^(?:ERROR|WARNING) [\d-]{5} [\d:]{8} \[[^\]]{1,80}\] ?")


@dataclass
class Run:
    level: str
    session: Session
    dry: bool
    matrix: Sequence[AnyPath]
    ignore: Collection[str]
    strict: bool
    evidence: str = "none"
    findings: list[Finding] = field(default_factory=list)
    patches: list[PatchStatus] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    sections: list[Table | str] = field(default_factory=list)

    def take(self, report: Report) -> None:
        self.findings += report.findings
        self.details |= report.details
        self.sections += report.sections

    def gate(self, findings: Iterable[Finding]) -> None:
        """Add findings that `--ignore` can waive, and stop if any of the others fails."""
        report = Report("verify", findings=list(findings), strict=self.strict).waiving(self.ignore)
        self.findings += [finding for finding in report.findings if finding not in self.findings]
        if report.status == "fail" and not self.dry:
            message = f"The {self.level} level was not started, because of the above."
            raise Stop(Finding("verify.refused", "skipped", self.level, message))

    def explained(self, stop: Stop) -> list[Finding]:
        """A stop's findings, with the first cause in the log of a process that failed."""
        if not isinstance(stop, ProcessFailed):
            return list(stop.findings)
        from nxpatch.operations.explain import explain_log

        *before, failure = stop.findings
        causes = explain_log(stop.log, matrix=self.matrix)
        quote = _first_error(stop.log)
        if any(cause.level == "error" or quote in cause.message for cause in causes):
            quote = ""
        message = failure.message + (quote and f"\n  {quote}") + f"\nFull log: {stop.log}"
        return [*before, *causes, replace(failure, message=message)]

    def report(self) -> Report:
        logs = str(self.session.folder or "")
        heading = f"evidence: {EVIDENCE[self.evidence]}" + (logs and f"\nlogs: {logs}")
        details = {"level": self.level, "evidence": self.evidence, "dry_run": self.dry}
        return Report(
            "verify",
            findings=[self._waived_if_warning(finding) for finding in self.findings],
            patches=self.patches,
            details=details | {"logs": logs or None} | self.details,
            sections=[heading, *self.sections],
            strict=self.strict,
        )

    def _waived_if_warning(self, finding: Finding) -> Finding:
        # A level's own failure cannot be waived: the report would pass with nothing shown.
        if finding.level != "warning":
            return finding
        return Report("verify", findings=[finding]).waiving(self.ignore).findings[0]


def _first_error(log: Path) -> str:
    """The end of the first traceback; else the first line that says "error:"; else the last."""
    in_traceback, said_error, last = False, "", ""
    with log.open(encoding="utf-8", errors="replace") as lines:
        for raw in lines:
            line = _VLLM_PREFIX.sub("", undecorated(raw.rstrip()))[:_LONGEST_QUOTE]
            if line.endswith("Traceback (most recent call last):"):
                in_traceback = True
            elif in_traceback and line[:1].isalpha():
                return line
            elif not said_error and _ERROR_LINE.search(line):
                said_error = line
            last = line.strip() or last
    return said_error or last
