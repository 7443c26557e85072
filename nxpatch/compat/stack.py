"""Puts the judgements of a stack together, so that one fault is told once."""

from __future__ import annotations

from nxpatch.compat.components import judge_components
from nxpatch.compat.identify import Stack
from nxpatch.compat.installs import judge_installs
from nxpatch.compat.repair import expected_version
from nxpatch.compat.rules import judge_rules
from nxpatch.compat.serving import judge_serving
from nxpatch.compat.system import judge_system
from nxpatch.compat.versions import numbers, shared_length
from nxpatch.report.model import Finding
from nxpatch.target.environment import PLUGIN, TORCH_BUILDS, Environment, is_system_package


def is_neuron_stack(stack: Stack) -> bool:
    """A live target needs Neuron packages of its own, since the host's serve every venv."""
    names = [*stack.environment.packages, *(package.name for package in stack.placeholders)]
    if stack.environment.interpreter:
        names = [name for name in names if not is_system_package(name)]
    return any("neuron" in name or name in stack.placements for name in names)


def judge_stack(stack: Stack, as_read: Environment) -> list[Finding]:
    ruled = _one_for_each_fault(list(judge_rules(stack)))
    compared = [*judge_components(stack), *judge_serving(stack)]
    # A rule says why a version is wrong, so the bare observation that it is unusual adds nothing.
    explained = {finding.subject for finding in ruled if finding.level == "error"}
    compared = [finding for finding in compared if finding.subject not in explained]
    findings = [*ruled, *compared, *judge_installs(stack), *judge_system(stack, as_read)]
    return [*_identity(stack, findings), *findings]


def _one_for_each_fault(findings: list[Finding]) -> list[Finding]:
    return list({(f.id, f.subject, f.level): f for f in reversed(findings)}.values())[::-1]


def _identity(stack: Stack, findings: list[Finding]) -> list[Finding]:
    if stack.release is None:
        if any(finding.undecided for finding in findings):
            return []
        message = "No package here has a version that tells which SDK this is."
        return [Finding("sdk.unknown", "skipped", "sdk", message, undecided=True)]
    agreeing = sum(stack.in_line(name) for name in stack.placements)
    packages = f"{len(stack.placements)} package{'s' if len(stack.placements) > 1 else ''}"
    share = "" if agreeing == len(stack.placements) else f"{agreeing} of "
    message = f"Neuron SDK {stack.sdk_name}, going by {share}{packages}."
    identified = Finding("sdk.identified", "ok", "sdk", message, source=stack.release.source)
    named = stack.environment.sdk_hint
    if not named or any(numbers(named)[:2] == release.series for release in stack.candidates):
        return [identified]
    message = (
        f"The listing speaks of SDK {named}, but its packages are those of SDK {stack.sdk_name}. "
        "If it shows only some of them, the rest may be from another SDK."
    )
    subject = next(iter(stack.placements)) if len(stack.placements) == 1 else "sdk"
    hint = "Give it the whole output of `pip list`."
    return [identified, Finding("sdk.not-as-named", "warning", subject, message, hint)]


def installed_and_expected(stack: Stack) -> list[dict[str, str]]:
    """A row for each package that is here and that the matrix has something to say about."""
    packages = {**stack.environment.packages, **{p.name: p for p in stack.placeholders}}
    python_side = [n for n in stack.matrix.components if n != PLUGIN and not is_system_package(n)]
    system_side = [name for name in stack.matrix.components if is_system_package(name)]
    names = [*python_side, "vllm", PLUGIN, "torch", "transformers", *system_side]
    return [
        {"name": name, "installed": packages[name].version, "expected": _expected(stack, name)}
        for name in dict.fromkeys(names)
        if name in packages
    ]


def _expected(stack: Stack, name: str) -> str:
    release = stack.release
    if release and name == "transformers":
        return release.transformers.removeprefix("==").removeprefix("*")
    if release and name in ("torch", "torch-xla") and name not in stack.placements:
        guides = (*TORCH_BUILDS, "torch")
        guide = next(filter(None, (numbers(stack.environment.version(n)) for n in guides)), ())
        line = max(
            reversed(release.torch), key=lambda v: shared_length(numbers(v), guide), default=""
        )
        return line and f"{line}.*"
    return expected_version(stack, name)
