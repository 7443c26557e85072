"""The audit command: what in this environment is not as its installer left it?"""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nxpatch.commands.shared.auditing import how_to_fetch, known_file, serving_stack
from nxpatch.commands.shared.reporting import open_target, reporting
from nxpatch.commands.shared.stack import no_stack_in
from nxpatch.environment.interpreter import Target
from nxpatch.files.text import AnyPath
from nxpatch.matrix.releases import load_matrix
from nxpatch.patching.audit import loose
from nxpatch.patching.audit.compare import Comparer, Comparison, Difference
from nxpatch.patching.audit.hidden import hiding_copies
from nxpatch.patching.audit.known import HandMade, is_made_by_aws, made_by_hand
from nxpatch.patching.audit.owners import Owners
from nxpatch.patching.authoring.originals import Originals
from nxpatch.patching.command_line import CommandLine
from nxpatch.patching.content import File, Place, read_file, unified_diff
from nxpatch.patching.installs import Install
from nxpatch.patching.state import inspect
from nxpatch.patching.store.workspace import Workspace, open_workspace
from nxpatch.report.errors import Stop
from nxpatch.report.model import Finding, Level, Report, indented

_NEW_ID = "local-edits"
_MOST_EXPLAINED = 20  # files of one package that get a diff and a hint
_LARGEST_DIFFED = 1 << 20


@reporting("audit")
def audit(
    *,
    python: AnyPath | None = None,
    all_packages: bool = False,
    originals: Iterable[AnyPath] = (),
    ignore: Collection[str] = (),
    strict: bool = False,
) -> Report:
    """Compare the serving stack, or every package, with RECORD. Changes nothing."""
    target = open_target(python)
    with (
        contextlib.closing(Originals(map(Path, originals))) as found,
        open_workspace(CommandLine(target), read_only=True) as workspace,
    ):
        patched = inspect(target)
        installs = serving_stack(workspace.installs, *workspace.ledger.stamps)
        has_stack = patched.patches or any("neuron" in one.name for one in installs)
        if all_packages:
            installs = workspace.installs.all()
        comparer = Comparer(workspace.installs, workspace)
        comparisons = [comparer.compare(install) for install in installs]
        edits = _Edits(workspace, found)
        # A modified patch is left out, since each edit to its files gets a finding of its own.
        findings = [
            *(one for one in patched.findings if one.id != "patch.modified"),
            *_coverage(comparisons),
            *edits.describe(comparisons),
            *_loose_files(target, comparer.owners, all_packages),
            *_hiding_copies(target, installs, comparer.owners),
        ]
    if not (has_stack or all_packages):
        findings.append(no_stack_in("audit"))
    details = {
        "packages": [one.install.name for one in comparisons],
        "compared": sum(one.compared for one in comparisons),
        "files": edits.rows,
        "diff": edits.diff,
    }
    return Report(
        "audit",
        findings=findings,
        patches=patched.patches,
        details=details,
        sections=[edits.diff],
        strict=strict,
    ).waiving(ignore)


def _coverage(comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """What was found whole, and what could not be compared."""
    whole = [one for one in comparisons if not (one.differences or one.skipped or one.unreadable)]
    if whole:
        files, names = sum(one.compared for one in whole), [one.install.name for one in whole]
        which = ", ".join(names) if len(names) <= 12 else f"{len(names)} packages"
        message = f"As installed, apart from recorded patches: {which} ({files:,} files)."
        yield Finding("audit.unchanged", "ok", "installed", message)
    for one in comparisons:
        name = one.install.name
        if one.skipped:
            message = f"{name} was not compared: {one.skipped}."
            yield Finding("audit.not-compared", "skipped", name, message)
        for reason, paths in one.not_compared.items():
            message = f"Some files of {name} were not judged: {reason}.{indented(paths, 5)}"
            yield Finding("audit.not-compared", "skipped", name, message)
        if one.unreadable:
            message = f"You have no permission to read files of {name}:{indented(one.unreadable)}"
            hint = "Run audit as their owner, or as root."
            yield Finding("audit.unreadable", "skipped", name, message, hint, undecided=True)
        if one.shared:
            lines = [f"{path} ({other})" for path, other in one.shared.items()]
            message = f"Other packages installed their own files over {name}'s:{indented(lines, 5)}"
            yield Finding("audit.shared", "info", name, message)
        if one.backups:
            message = f"{name} holds backups or an editor's files:{indented(one.backups)}"
            yield Finding("audit.backups", "info", name, message)


@dataclass
class _Edits:
    """Describes the files that differ, and collects their diffs and their rows for the JSON."""

    workspace: Workspace
    originals: Originals
    diff: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)

    def describe(self, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
        differences = [one for comparison in comparisons for one in comparison.differences]
        self._matrix = load_matrix(())
        self._by_hand: dict[Place, HandMade] = made_by_hand(self.workspace, differences)
        for comparison in comparisons:
            for number, one in enumerate(comparison.differences):
                yield self._describe(comparison.install, one, explain=number < _MOST_EXPLAINED)

    def _describe(self, install: Install, one: Difference, *, explain: bool) -> Finding:
        command = self.workspace.target.command
        verb = {"added": "added to", "changed": "changed in", "missing": "deleted from"}[one.kind]
        when = f"on top of {', '.join(one.over)}" if one.over else "after it was installed"
        when = f"before {', '.join(one.beneath)} went on" if one.beneath else when
        message = f"{one.path} was {verb} {install.name} {when}."
        finding = Finding(f"audit.{one.kind}", "error", one.path, message)
        hint, known = self._keep_or_undo(install, one) if explain else "", ""
        if rule := known_file(self._matrix, one):
            known, cured = (
                rule.id,
                any(
                    entry.id == rule.patch and entry.live for entry in self.workspace.survey.entries
                ),
            )
            level: Level = "warning" if cured else "error"
            if cured:
                message += f" It is a known file ({rule.id}), whose fault {rule.patch} cures."
            else:
                message += f" {rule.message}"
                hint = f"To cure that:\n{command('apply', rule.patch, *rule.apply_with)}\n{hint}"
            finding = replace(finding, level=level, source=rule.source)
        elif not one.beneath and (by_hand := self._by_hand.get(one.place)):
            known = by_hand.patch
            message += f" It is the bundled patch {known}, made by hand."
            hint = f"To record it, so that revert undoes it:\n{command('apply', known, '--adopt')}"
        elif is_made_by_aws(self.workspace.installs, one):
            known, hint, finding = "aws-image", "", replace(finding, level="info")
            message += " AWS's Dockerfile makes this edit."
        self.rows.append({**one._asdict(), "kind": one.kind, "known": known})
        if explain and finding.level != "info":
            self.diff += self._diff(install, one)
        return replace(finding, message=message, hint=hint.rstrip())

    def _keep_or_undo(self, install: Install, one: Difference) -> str:
        target, file = self.workspace.target, str(install.locate(one.path))
        if one.beneath:
            revert = target.command("revert", *reversed(one.beneath))
            return f"To get at it, take off what lies on it, and audit again:\n{revert}"
        if install.borrowed:
            return f"Another environment owns it, so audit that one: {install.distribution.site}."
        if one.over:
            undo = target.command("apply", one.over[-1], "--force")
        elif one.kind == "added":
            undo = shlex.join(["rm", file])
        elif install.editable:
            folder = next(parent for parent in Path(file).parents if parent.is_dir())
            undo = shlex.join(["git", "-C", str(folder), "checkout", "HEAD", "--", file])
        else:
            pip = [str(target.python), "-m", "pip", "install", "--force-reinstall"]
            undo = how_to_fetch(install, *pip)
        keep = target.command("new", _NEW_ID, "--package", install.name)
        return f"To keep it, as a patch:\n{keep}\nTo undo it:\n{undo}"

    def _diff(self, install: Install, one: Difference) -> str:
        """Empty where either side cannot be had, or is too large to read through."""
        path, by_hand = install.locate(one.path), self._by_hand.get(one.place)
        try:
            before = by_hand.original if by_hand and not one.beneath else None
            if one.expected is not None and before is None:
                if (data := self.originals.of(one, self.workspace)) is None:
                    return ""
                before = File(data)
            if one.beneath:
                after = File(self.workspace.saved(one.found)) if one.found else None
            elif path is None or (path.is_file() and path.stat().st_size > _LARGEST_DIFFED):
                return ""
            else:
                after = read_file(path)
        except PermissionError:
            return ""
        except Stop as stop:
            if type(stop) is not Stop:  # a damaged --original
                raise
            return ""
        return unified_diff(one.path, before, after)


def _loose_files(target: Target, owners: Owners, all_packages: bool) -> Iterator[Finding]:
    for folder, path in loose.unowned_startup_files(target, owners):
        name = loose.name_of(target, folder, path)
        message = f"{name} is read whenever Python starts, and no package owns it."
        if loose.is_managed_by_system(folder):
            message += " The system's package manager may."
            yield Finding("audit.loose", "info", name, message)
            continue
        hint = f"To keep it, pass --ignore {shlex.quote(f'audit.loose:{name}')}. To undo it:\n"
        hint += shlex.join(["rm", str(folder / path)])
        yield Finding("audit.loose", "error", name, message, hint)
    for site, name in loose.unowned_modules(target, owners) if all_packages else ():
        if not loose.is_managed_by_system(site):
            message = f"{name} can be imported from site-packages, and no package owns it."
            hint = f"To undo it:\n{shlex.join(['rm', '-r', str(site / name)])}"
            yield Finding("audit.unowned", "error", name, message, hint)


def _hiding_copies(
    target: Target, installs: Sequence[Install], owners: Owners
) -> Iterator[Finding]:
    for copy in hiding_copies(target, installs, owners):
        if copy.is_metadata:
            message = f"{copy.package} has a second set of metadata:\n  {copy.path}"
            hint = "Uninstall it until pip no longer finds it, then install it once."
            yield Finding("audit.installed-twice", "warning", copy.package, message, hint)
        else:
            message = f"Another copy hides the installed {copy.package}:\n  {copy.path}"
            hint = "Remove that copy, or take its folder off PYTHONPATH."
            yield Finding("audit.hidden", "error", copy.package, message, hint)
