"""Gathers what the steps of a verification find, so that an early stop loses none of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nxpatch.files.text import AnyPath
from nxpatch.report.errors import CannotTell, Stop
from nxpatch.report.model import Finding, PatchStatus, Report, Table
from nxpatch.verify.process import ProcessFailed, first_error
from nxpatch.verify.session import Session


@dataclass
class Verification:
    """The findings and details that one run of verify has gathered so far."""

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
        """Add findings that `--ignore` can waive, and stop if any of the others fails.

        An undecided finding becomes a warning, so that a stack too new to judge can be tried.
        """
        known = [
            replace(f, level="warning", undecided=False) if f.undecided else f for f in findings
        ]
        report = Report("verify", findings=known, strict=self.strict).waiving(self.ignore)
        self.findings += [finding for finding in report.findings if finding not in self.findings]
        if report.status == "fail" and not self.dry:
            message = f"The {self.level} level was not started, because of the above."
            raise Stop(Finding("verify.refused", "skipped", self.level, message))

    def lacks(self, stop: CannotTell) -> None:
        """Stop for what this host lacks. A dry run may be for another host, so it goes on."""
        if not self.dry:
            raise stop
        self.gate(stop.findings)

    def explained(self, stop: Stop) -> list[Finding]:
        """A stop's findings, with the first cause in the log of a process that failed."""
        if not isinstance(stop, ProcessFailed):
            return list(stop.findings)
        from nxpatch.commands.explain import explain_log

        *before, failure = stop.findings
        causes = explain_log(stop.log, matrix=self.matrix)
        quote = first_error(stop.log)
        if any(cause.level == "error" or quote in cause.message for cause in causes):
            quote = ""
        message = failure.message + (quote and f"\n  {quote}") + f"\nFull log: {stop.log}"
        return [*before, *causes, replace(failure, message=message)]

    def report(self, evidence: Mapping[str, str]) -> Report:
        """`evidence` has the words for each value that `self.evidence` can take."""
        logs = str(self.session.folder or "")
        heading = f"evidence: {evidence[self.evidence]}" + (logs and f"\nlogs: {logs}")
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
        # Errors cannot be waived here, or a level that failed would be reported as passed.
        if finding.level != "warning":
            return finding
        return Report("verify", findings=[finding]).waiving(self.ignore).findings[0]
