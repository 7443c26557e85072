"""What apply and revert have in common: the run under lock, its hints and its report."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nxpatch.environment.interpreter import Target
from nxpatch.patching.ledger import Place
from nxpatch.patching.plan import Plan
from nxpatch.patching.state import inspect
from nxpatch.patching.syntax import syntax_errors
from nxpatch.patching.workspace import Workspace, open_workspace
from nxpatch.report.errors import BadInput, Stop
from nxpatch.report.model import Finding, PatchStatus, Report, indented
from nxpatch.verify import BATCH_PATCH

Progress = Callable[[str], None]

NONE_APPLIED = Finding("patch.none-applied", "info", "patch", "No patch is applied.")


@dataclass
class Run:
    """One command that may change the target."""

    target: Target
    words: list[str]  # its command line without --python, for hints
    dry_run: bool = False
    progress: Progress | None = None
    ids: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    sections: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    _states: list[PatchStatus] | None = None  # once the change is made

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with open_workspace(self.target, read_only=self.dry_run, on_wait=self._waiting) as opened:
            for id in opened.recovered:
                message = f"Recovered from an interrupted run on {id}."
                self.findings.append(Finding("patch.recovered", "info", id, message))
            yield opened

    def check_syntax(self, workspace: Workspace, plan: Plan) -> list[Finding]:
        """Of the files that will carry a patch. An original comes back as it was."""
        patched = {layer.place for entry in plan.stack.entries for layer in entry.live}
        sources = {
            place.path: file.data
            for place, file in workspace.changes(plan).items()
            if file and place in patched
        }
        return syntax_errors(self.target, sources)

    def carry_out(
        self, workspace: Workspace, plan: Plan, confirm: Callable[[], None] | None = None
    ) -> None:
        changes = workspace.changes(plan)
        if self.dry_run:
            from nxpatch.patching.unified import unified_diff

            diffs = (unified_diff(at.path, workspace.file(at), new) for at, new in changes.items())
            self.details["diff"] = "".join(diffs)
            self.sections.append(self.details["diff"])
        else:
            self._note_copies(workspace.commit(plan, self.ids, confirm))
            self._states = plan.states()
        self.details["files"] = sorted(place.path for place in changes)
        self.findings += plan.notes

    def report(self, work: Callable[[], None]) -> Report:
        """Do the work. A refusal too says what state each patch is in."""
        bad_input = False
        self.details.update(dry_run=self.dry_run, files=[])
        try:
            work()
        except Stop as stop:
            self.findings += self._with_hints(stop.findings)
            bad_input = isinstance(stop, BadInput)
        except PermissionError as error:
            path = str(error.filename)
            denied = Finding("write.permission", "error", path, f"Permission denied: {path}.")
            self.findings += self._with_hints([denied])
        return Report(
            self.words[0],
            findings=self.findings,
            patches=self._patches(),
            details=self.details,
            sections=self.sections,
            bad_input=bad_input,
        )

    def _patches(self) -> list[PatchStatus]:
        if self._states is None:
            with contextlib.suppress(OSError):
                inspection = inspect(self.target)
                self._states = None if inspection.unreadable else inspection.patches
        if self._states is None:
            return []
        known = {patch.id for patch in self._states}
        return self._states + [PatchStatus(id, "not-applied") for id in self.ids if id not in known]

    def _waiting(self) -> None:
        if self.progress:
            self.progress("Waiting for another nxpatch to finish with this environment.")

    def _note_copies(self, kept: dict[Place, Path]) -> None:
        if kept:
            self.details["kept"] = {place.path: str(path) for place, path in kept.items()}
            message = f"Your edits were overwritten. Copies are kept:{indented([*kept.values()])}"
            self.findings.append(Finding("patch.edits-kept", "warning", "--force", message))

    def _with_hints(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        for finding in findings:
            yield replace(finding, hint=finding.hint or self._hint(finding))

    def _hint(self, finding: Finding) -> str:
        def again(*flags: str) -> str:
            return self.target.command(
                *self.words, *(one for one in flags if one not in self.words)
            )

        match finding.id:
            case "write.permission" if os.geteuid() != 0:
                python = ["--python", str(self.target.python)]
                return shlex.join(["sudo", *_launcher(), *self.words, *python])
            case "patch.modified":
                return f"To overwrite them, and keep a copy:\n{again('--force')}"
            case "patch.untested" if finding.subject == BATCH_PATCH:
                advice = "To try it, and have it taken back unless it passes verify:"
                return f"{advice}\n{again('--allow-untested', '--verify')}"
            case "patch.untested":
                return f"To apply it all the same:\n{again('--allow-untested')}"
            case "patch.already-present" if "--adopt" not in self.words:
                return (
                    f"If it was by hand, record it so that it can be reverted:\n{again('--adopt')}"
                )
            case "patch.already-present":
                return (
                    "--adopt cannot take files that match RECORD, or whose originals the patch "
                    "does not hold. If this release has the changes, leave the patch "
                    "out. If not, reinstall the package and apply it then."
                )
            case "patch.depended-on":
                return f"Revert that first:\n{self.target.command('revert', finding.subject)}"
        return ""


def refuse(problems: Iterable[Finding]) -> None:
    if found := list(problems):
        raise Stop(*found)


def flags(**given: object) -> list[str]:
    """Keyword arguments as the options that stand for them."""
    words = []
    for name, value in given.items():
        if value:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def _launcher() -> list[str]:
    """How to start this nxpatch under sudo, which resets PATH."""
    script = Path(os.path.abspath(sys.argv[0]))
    if script.suffix == ".pyz":
        return [sys.executable, str(script)]
    return [str(script)] if script.name == "nxpatch" else [sys.executable, "-m", "nxpatch"]
