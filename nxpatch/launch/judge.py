"""Judges one launch for every vLLM version that the stack may have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nxpatch.launch.correction import corrected_command
from nxpatch.launch.reading import Reading
from nxpatch.launch.releases import Era, era_of
from nxpatch.launch.rules import Fix, LaunchRule, Outcome, outcomes
from nxpatch.launch.situation import PARTIAL, Situation
from nxpatch.launch.surroundings import NO_INSTANCE, Surroundings
from nxpatch.report.model import Finding

_ORDER = ("error", "warning", "info", "ok", "skipped")

_Key = tuple[str, str]  # a finding's id and subject


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    versions: list[str]  # those that the launch's flags fit best
    parses: bool
    corrected: str


@dataclass(frozen=True)
class _Trial:
    """The launch on one vLLM version."""

    reading: Reading
    findings: dict[_Key, Finding]
    fixes: dict[_Key, Fix]
    unjudged: list[Outcome]
    misfit: tuple[int, int]  # the lower, the likelier that the launch is meant for this version

    @property
    def version(self) -> str:
        return self.reading.table.version


def judge(
    readings: Sequence[Reading],
    rules: Sequence[LaunchRule],
    eras: Sequence[Era],
    around: Surroundings,
) -> Verdict:
    """`readings` are by version, oldest first. What holds for only some is a doubt, no error."""
    trials = [_try(one, rules, era_of(one.table.version, eras), around) for one in readings]
    least = min(trial.misfit for trial in trials)
    fitting = [trial for trial in trials if trial.misfit == least]
    newest, versions = fitting[-1], [trial.version for trial in fitting]
    findings = [*newest.reading.launch.findings, *_combined(trials, fitting)]
    fixes = [fix for key, fix in newest.fixes.items() if all(key in t.fixes for t in fitting)]
    corrected = corrected_command(newest.reading, fixes)
    if corrected:
        message = f"The command for vLLM {newest.version}, with the mechanical fixes made."
        findings.append(Finding("launch.corrected", "info", "command", message, corrected))
    findings += _skipped(newest.unjudged, newest.reading)
    if not any(one.level in ("error", "warning") or one.undecided for one in findings):
        message = f"No rule objects to the launch on vLLM {_span(versions)}."
        findings.append(Finding("launch.ok", "ok", "launch", message))
    findings.sort(key=lambda finding: _ORDER.index(finding.level))
    return Verdict(findings, versions, not newest.reading.refusals, corrected)


def _try(reading: Reading, rules: Sequence[LaunchRule], era: Era, around: Surroundings) -> _Trial:
    situation = Situation(reading, era.name, around)
    results = [outcome for rule in rules for outcome in outcomes(rule, situation)]
    fired = [outcome for outcome in results if not outcome.unknown]
    found = [finding for outcome in fired for finding in outcome.findings]
    # A rule about a flag that is gone says more than the parser does.
    explained = {finding.subject for finding in found if finding.level == "error"}
    parser = [
        finding
        for finding in reading.findings
        if finding.subject not in explained
        or finding.id not in ("launch.unknown-flag", "launch.doubtful-flag")
    ]
    findings: dict[_Key, Finding] = {}
    for finding in parser + found:
        findings.setdefault(_key(finding), finding)
    return _Trial(
        reading,
        findings,
        {_key(outcome.findings[0]): outcome.rule.fix for outcome in fired if outcome.rule.fix},
        [outcome for outcome in results if outcome.unknown],
        (sum(outcome.rule.rules_out_version for outcome in fired), reading.refusals),
    )


def _key(finding: Finding) -> _Key:
    return finding.id, finding.subject


def _combined(trials: Sequence[_Trial], fitting: Sequence[_Trial]) -> Iterator[Finding]:
    keys = [key for trial in fitting for key in trial.findings]
    # A flag that later versions dropped is worth a word, even if an older version takes it.
    keys += [key for trial in trials for key, fix in trial.fixes.items() if fix.needed]
    for key in dict.fromkeys(keys):
        holding = [trial for trial in trials if key in trial.findings]
        example = next((trial for trial in reversed(fitting) if key in trial.findings), holding[-1])
        finding = example.findings[key]
        if len(holding) == len(trials):
            yield finding
        elif finding.level != "info":
            message = f"If vLLM is {_span([trial.version for trial in holding])}: {finding.message}"
            yield replace(finding, level="warning", message=message, undecided=True)


def _skipped(unjudged: Sequence[Outcome], reading: Reading) -> Iterator[Finding]:
    if reading.launch.entry == "fragment":
        message = "This is only part of a launch, so whatever it leaves out was not checked."
        hint = "Give the whole command, from `vllm serve` on."
        yield Finding("launch.partial", "skipped", "launch", message, hint, undecided=True)
    if reading.hidden:
        message = f"The launch may have more flags, because {reading.hidden.reason}."
        yield Finding("launch.hidden-flags", "skipped", "launch", message, undecided=True)
    subjects: dict[str, dict[str, None]] = {}
    for outcome in unjudged:
        told = outcome.unknown in (PARTIAL, reading.hidden)
        if outcome.unknown and not told and outcome.rule.level != "info":
            subjects.setdefault(outcome.unknown.reason, {})[outcome.findings[0].subject] = None
    for reason, names in subjects.items():
        message = f"Not fully checked, because {reason}: {', '.join(names)}."
        hint = "Name it with --instance." if reason == NO_INSTANCE.reason else ""
        yield Finding("launch.not-checked", "skipped", next(iter(names)), message, hint)


def _span(versions: Sequence[str]) -> str:
    return " or ".join(versions) if len(versions) < 3 else f"{versions[0]} to {versions[-1]}"
