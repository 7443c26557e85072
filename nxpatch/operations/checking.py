"""What check does with a live target, and with a listing."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nxpatch.compat.advice import advise
from nxpatch.compat.identify import Stack, identify
from nxpatch.compat.matrix import Matrix
from nxpatch.compat.repair import repair
from nxpatch.compat.stack import installed_and_expected, is_neuron_stack, judge_stack
from nxpatch.compat.versions import satisfies
from nxpatch.contracts.hook import HOOK, HOOK_PATCH, check_hook
from nxpatch.files.text import AnyPath
from nxpatch.operations.stack import instance_name, no_stack_in, read_pasted
from nxpatch.patching.state import inspect
from nxpatch.report.model import Finding, PatchStatus, Report, Table
from nxpatch.target.environment import NXDI, NXDI_MODULE, Environment
from nxpatch.target.interpreter import Target
from nxpatch.target.live import MODULES, read_environment


def check_listing(
    matrix: Matrix, listing: AnyPath, python: AnyPath | None, instance: str | None
) -> Report:
    environment, understood = read_pasted(listing, python=python, instance=instance)
    stack = identify(environment, matrix)
    findings = list(understood)
    if any(finding.undecided for finding in understood):
        return Report("check", findings=findings)
    if not is_neuron_stack(stack):
        return Report("check", findings=[*findings, _no_stack_in_listing()])
    findings += judge_stack(stack, environment)
    findings += advise(stack, (), lambda *_: None, lambda *words: shlex.join(["nxpatch", *words]))
    if not environment.lacks(NXDI):
        message = f"{HOOK} and patches cannot be seen in a listing."
        findings.append(Finding("hook.not-checked", "skipped", HOOK, message))
    return _report(stack, environment, findings)


def check_target(
    matrix: Matrix,
    target: Target,
    instance: str | None,
    require: Collection[str],
    lock: AnyPath | None,
) -> Report:
    names = [*matrix.package_names, "optimum-neuron"]
    environment = read_environment(target, names, instance=instance_name(instance))
    stack = identify(environment, matrix)
    patched = inspect(target)
    findings = [*patched.findings, *_required(target, patched.patches, require)]
    patches = list(patched.patches)
    if lock is not None:
        from nxpatch.operations.lock import drift_from

        findings += drift_from(lock, target, environment, patched)
    if is_neuron_stack(stack):
        recorded = {patch.id for patch in patches}
        findings = judge_stack(stack, environment) + findings + _hook(stack, target)
        findings += advise(stack, recorded, lambda *file: _hash(target, *file), target.command)
    else:
        findings.append(no_stack_in("check"))
    wanted = [f.subject for f in findings if f.id in ("patch.suggested", "patch.required")]
    unrecorded = dict.fromkeys(id for id in wanted if all(id != patch.id for patch in patches))
    patches += [PatchStatus(id, "not-applied") for id in unrecorded]
    return replace(_report(stack, environment, findings), patches=patches)


def _report(stack: Stack, environment: Environment, findings: list[Finding]) -> Report:
    rows = installed_and_expected(stack) if is_neuron_stack(stack) else []
    cells = [(row["name"], row["installed"] or "?", row["expected"] or "-") for row in rows]
    details = {
        "sdk": [release.sdk for release in stack.candidates] if rows else [],
        "packages": rows,
        "python": environment.python,
        "instance": environment.host.instance,
        "matrix_date": stack.matrix.date,
    }
    sections = [Table(("package", "installed", "expected"), cells)] if rows else []
    return Report("check", findings=findings, details=details, sections=sections)


def _required(
    target: Target, patches: Sequence[PatchStatus], require: Collection[str]
) -> Iterator[Finding]:
    states = {patch.id: patch.state for patch in patches}
    for id in dict.fromkeys(require):
        if (state := states.get(id, "not-applied")) != "applied":
            message = f"{id} is required, but it is {state.replace('-', ' ')}."
            yield Finding("patch.required", "error", id, message, target.command("apply", id))


def _hook(stack: Stack, target: Target) -> list[Finding]:
    if NXDI not in stack.environment.packages:
        return []
    package_dir = target.locate([NXDI_MODULE])[NXDI_MODULE]
    if package_dir is None or not package_dir.is_dir():
        message = f"NxDI's source was not found, so {HOOK} was not checked."
        return [Finding("hook.not-checked", "skipped", HOOK, message)]
    findings = check_hook(package_dir)
    if not any(finding.level == "error" for finding in findings):
        return findings
    restore = repair(stack, NXDI, reinstall=True)
    findings[-1] = replace(findings[-1], hint=restore and f"Go back to AWS's wheel:\n{restore}")
    if satisfies(stack.environment.version(NXDI), ">=0.7,<0.10"):
        message = f"If NxDI must run from source, {HOOK_PATCH} repairs the hook."
        hint = target.command("apply", HOOK_PATCH)
        findings.append(Finding("patch.suggested", "info", HOOK_PATCH, message, hint))
    return findings


def _hash(target: Target, package: str, path: str) -> str | None:
    module = MODULES.get(package, package.replace("-", "_"))
    folder = target.locate([module])[module]
    if folder is None or not (folder / path).is_file():
        return None
    return hashlib.sha256((folder / path).read_bytes()).hexdigest()


def _no_stack_in_listing() -> Finding:
    message = "The listing names no Neuron package, so there is no stack to judge."
    hint = "Give it the output of `pip list` from the serving venv."
    return Finding("stack.none", "skipped", "stack", message, hint, undecided=True)
