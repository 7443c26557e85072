"""From the user's inputs to judged launches: all that `lint` does, and where `rehearse` starts."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nxpatch.commands.shared.stack import read_live, read_pasted
from nxpatch.environment.instances import Instance, find_instance
from nxpatch.environment.interpreter import Target
from nxpatch.environment.stack import PLUGIN, Stack
from nxpatch.environment.versions import numbers
from nxpatch.files.text import AnyPath
from nxpatch.launch.judge import LaunchVerdict, judge
from nxpatch.launch.model import Launch
from nxpatch.launch.rules.host import ServingHost
from nxpatch.launch.rules.rulebook import Rulebook, load_rulebook
from nxpatch.launch.sources.formats import inherited_variables, read_launches
from nxpatch.launch.vllm.versions import VllmVersions, era_of, possible_versions
from nxpatch.matrix.releases import load_matrix
from nxpatch.patching.state import inspect
from nxpatch.report.errors import BadInput
from nxpatch.report.model import Finding
from nxpatch.report.secrets import redact


@dataclass(frozen=True)
class JudgedLaunch:
    """One launch, with lint's verdict and the host that it was judged for."""

    verdict: LaunchVerdict
    host: ServingHost
    label: str = ""  # tells it from the others, where there are several

    def labelled(self, findings: Sequence[Finding]) -> list[Finding]:
        return [replace(one, message=self.label + one.message) for one in findings]

    @property
    def details(self) -> dict[str, Any]:
        return {
            "line": self.verdict.parsed.launch.line or None,
            "vllm": self.verdict.versions,
            "parses": not self.verdict.parsed.refusals,
            "corrected": redact(self.verdict.corrected) or None,
        }


@dataclass(frozen=True)
class JudgedLaunches:
    """Every launch in the user's inputs, and everything that lint has to say."""

    launches: list[JudgedLaunch]
    findings: list[Finding]  # those of each launch too
    target: Target | None  # None where the stack is only a listing


def judge_launches(
    *,
    command: Sequence[str] = (),
    file: AnyPath | None = None,
    python: AnyPath | None = None,
    listing: AnyPath | None = None,
    instance: str | None = None,
    matrix: Sequence[AnyPath] = (),
    patch_dirs: Sequence[AnyPath] = (),
    environ: Mapping[str, str] | None = None,
) -> JudgedLaunches:
    """Judge a command, or each launch in a file. `environ` is what a launch would inherit."""
    if file == "-" and listing == "-":
        raise BadInput("usage", "--file", "--file and --from cannot both read standard input.")
    book, releases = load_rulebook(matrix, patch_dirs), load_matrix(matrix)
    findings: list[Finding] = []
    target: Target | None = None
    if listing is None:
        stack, target = read_live(python, instance, book.packages)
    else:
        stack, understood = read_pasted(listing, python=python, instance=instance)
        findings = [finding for finding in understood if finding.undecided]
    inherited = inherited_variables(os.environ if environ is None else environ)
    found = read_launches(command, file, inherited)
    candidates = possible_versions(stack, releases, found)
    patched = inspect(target) if target else None
    host = ServingHost(
        stack,
        _instance(stack),
        [one.id for one in patched.patches if one.state == "applied"] if patched else None,
        graph_patches=patched.graph_patches if patched else (),
        target_option=target.command().removeprefix("nxpatch") if target else "",
    )
    findings += book.warnings
    findings += _about_the_stack(candidates, stack, book)
    launches = [
        JudgedLaunch(
            judge(launch, candidates.versions, book, host),
            host,
            f"Line {launch.line}: " if len(found) > 1 else "",
        )
        for launch in found
    ]
    for one in launches:
        findings += one.labelled(one.verdict.findings)
    findings += _about_inheritance(found, inherited)
    return JudgedLaunches(launches, findings, target)


def _instance(stack: Stack) -> Instance | None:
    try:
        return find_instance(stack.host.instance)
    except BadInput:
        return None


def _about_the_stack(candidates: VllmVersions, stack: Stack, book: Rulebook) -> Iterator[Finding]:
    def doubt(subject: str, message: str, hint: str = "") -> Finding:
        return Finding("launch.stack-unknown", "skipped", subject, message, hint, undecided=True)

    versions = " or ".join(candidates.versions)
    era = era_of(candidates.versions[-1], book.eras)
    hint = "Name the serving venv with --python, or give its `pip list` with --from."
    state = "is not installed" if stack.lacks("vllm") else "has no version here"
    if candidates.guessed:
        yield doubt("vllm", f"vLLM {state}, so the launch is judged for those that it fits.", hint)
    elif stack.lacks("vllm") or len(candidates.versions) > 1:
        yield doubt("vllm", f"vLLM {state}. {candidates.basis} goes with {versions}.", hint)
    elif numbers(versions) > numbers(book.tables[-1].version):
        yield doubt("vllm", f"vLLM {versions} is newer than lint's rules.", "Upgrade nxpatch.")
    elif era.name != "in-tree" and stack.lacks(PLUGIN):
        yield doubt(PLUGIN, f"vLLM {versions} cannot use Neuron without {PLUGIN}.", hint)
    else:
        basis = f", going by {candidates.basis}" if candidates.basis else ""
        place = f", on {stack.host.instance}" if stack.host.instance else ""
        message = f"Judged for vLLM {versions}{basis}, {era.title}{place}."
        yield Finding("launch.stack", "info", "vllm", message)


def _about_inheritance(found: Sequence[Launch], inherited: Mapping[str, str]) -> Iterator[Finding]:
    names = [
        name
        for name, value in sorted(inherited.items())
        if any(launch.variables.get(name) == value for launch in found)
    ]
    if names:
        message = f"Taken from the environment that nxpatch runs in: {', '.join(names)}."
        yield Finding("launch.inherited", "info", "environment", message)
