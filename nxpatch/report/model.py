"""What every command returns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from nxpatch.report.secrets import redact

Level = Literal["ok", "info", "warning", "error", "skipped"]
Status = Literal["pass", "fail", "unknown"]
PatchState = Literal["not-applied", "applied", "lost", "modified", "interrupted"]


@dataclass(frozen=True)
class Finding:
    """One thing that was checked, or that could not be.

    In `message`, indented lines are printed as they are and the others are wrapped. In `hint`,
    only lines that end in "." or ":" are wrapped, so that a command stays on one line.
    """

    id: str
    level: Level
    subject: str
    message: str
    hint: str = ""
    source: str = ""
    undecided: bool = False  # stands in the way of a verdict, so the report cannot pass
    waived: bool = False
    target: str = ""  # set where a report covers several targets

    def __post_init__(self) -> None:
        for name in ("subject", "message", "hint", "source"):
            object.__setattr__(self, name, redact(getattr(self, name)))


def indented(items: Sequence[object], most: int = 20) -> str:
    """A line for each item, to end a message with."""
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return "".join(f"\n  {item}" for item in [*items[:most], *more])


@dataclass(frozen=True)
class PatchStatus:
    """One patch, and whether it is applied."""

    id: str
    state: PatchState
    summary: str = ""
    target: str = ""  # set where a report covers several targets


@dataclass(frozen=True)
class Table:
    """Shown in the text report only; programs read `Report.details`."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Report:
    """What one command found, from which its status and exit code follow."""

    command: str
    target: str = ""
    findings: Sequence[Finding] = ()
    patches: Sequence[PatchStatus] = ()
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON values, by command
    sections: Sequence[Table | str] = ()  # above the findings; a string is printed as it is
    strict: bool = False
    bad_input: bool = False

    @property
    def status(self) -> Status:
        if self.bad_input:
            return "unknown"
        if any(self.fails_on(finding) for finding in self.findings):
            return "fail"
        if any(finding.undecided for finding in self.findings):
            return "unknown"
        return "pass"

    @property
    def exit_code(self) -> int:
        return 2 if self.bad_input else {"pass": 0, "fail": 1, "unknown": 3}[self.status]

    def fails_on(self, finding: Finding) -> bool:
        if finding.undecided:
            return False
        return finding.level == "error" or (self.strict and finding.level == "warning")

    def waiving(self, ids: Collection[str]) -> Report:
        """Lower the findings named `id` or `id:subject` to info, and leave them visible."""
        wanted = {name.lower() for name in ids}

        def waive(finding: Finding) -> Finding:
            names = {finding.id.lower(), f"{finding.id}:{finding.subject}".lower()}
            # What was never checked cannot be waived into a pass.
            if finding.level not in ("warning", "error") or not names & wanted:
                return finding
            return replace(finding, level="info", undecided=False, waived=True)

        return replace(self, findings=[waive(finding) for finding in self.findings])
