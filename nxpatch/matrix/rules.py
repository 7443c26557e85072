"""Applies the matrix's rules, about packages and about the patches that they need."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from nxpatch.environment.instances import family_of
from nxpatch.environment.stack import Package, Stack, is_system_package
from nxpatch.environment.versions import numbers, satisfies
from nxpatch.matrix.identify import SdkMatch
from nxpatch.matrix.releases import Rule
from nxpatch.matrix.repair import NEURON_INDEX, expected_version, pinned_install, pip, repair
from nxpatch.report.model import Finding


def judge_rules(sdk: SdkMatch) -> Iterator[Finding]:
    for rule in sdk.matrix.rules:
        judge = _KINDS.get(rule.kind)
        if judge and applies(rule, sdk.stack):
            yield from judge(rule, sdk)


def applies(rule: Rule, stack: Stack) -> bool:
    if rule.on and family_of(stack.host.instance) not in rule.on:
        return False
    return all(has_version(stack, name, versions) for name, versions in rule.when.items())


def has_version(stack: Stack, name: str, versions: str) -> bool | None:
    """False for a package that is absent, and None where its version does not tell."""
    package = stack.packages.get(name)
    return satisfies(package.version, versions, exact=package.exact) if package else False


def _needs(rule: Rule, sdk: SdkMatch) -> Iterator[Finding]:
    stack, name = sdk.stack, rule.package
    if any(package.name == name for package in sdk.placeholders):
        return
    fits = has_version(stack, name, rule.versions)
    if stack.lacks(name):
        yield _finding(rule, name, f"{name} is not installed.", repair(sdk, name))
    elif name not in stack.packages or fits is None:
        if rule.level == "error":
            message = f"{name} is needed, and the listing does not show whether it fits."
            yield Finding(rule.id, "skipped", name, message)
    elif not fits:
        facts = f"{_named(stack.packages[name])} is outside {rule.versions}."
        command = "" if is_system_package(name) else pip(sdk, "install", name + rule.versions)
        yield _finding(rule, name, facts, command)


def _conflicts(rule: Rule, sdk: SdkMatch) -> Iterator[Finding]:
    packages = sdk.stack.packages
    if not has_version(sdk.stack, rule.package, rule.versions):
        return
    # Of the two sides, blame the one that is out of line with the SDK.
    strays = [name for name in rule.when if name in sdk.placements and not sdk.in_line(name)]
    subject = strays[0] if strays and sdk.in_line(rule.package) else rule.package
    facts = _named(packages[rule.package])
    if rule.when:
        facts += " is installed with " + " and ".join(_named(packages[name]) for name in rule.when)
    else:
        facts += " is installed"
    facts += f", for {sdk.stack.host.instance}." if rule.on else "."
    yield _finding(rule, subject, facts, "" if sdk.in_line(subject) else repair(sdk, subject))


def _same_series(rule: Rule, sdk: SdkMatch) -> Iterator[Finding]:
    packages = sdk.stack.packages
    series = numbers(sdk.stack.version(rule.package))[:2]
    leaders = [packages[n] for n in rule.leaders if len(numbers(sdk.stack.version(n))) > 1]
    # A leader that is itself out of line is blamed already, and its repair follows torch.
    sound = [leader for leader in leaders if sdk.release is None or sdk.in_line(leader.name)]
    lines = [numbers(leader.version)[:2] for leader in leaders]
    lines += [numbers(expected_version(sdk, p.name))[:2] for p in leaders if p not in sound]
    if len(series) < 2 or not leaders or series in lines:
        return
    leader = (sound or leaders)[0]
    wanted = ".".join(map(str, numbers(leader.version)[:2]))
    facts = f"{_named(packages[rule.package])} does not go with {_named(leader)}."
    yield _finding(rule, rule.package, facts, pinned_install(sdk, f"{rule.package}=={wanted}.*"))


def _placeholder(rule: Rule, sdk: SdkMatch) -> Iterator[Finding]:
    for package in sdk.placeholders:
        if package.name in rule.placeholders:
            facts = (
                f"{_named(package)} is the placeholder from PyPI, which only raises ImportError."
            )
            command = repair(sdk, package.name) or pip(
                sdk, "install", "--upgrade", "--extra-index-url", NEURON_INDEX, package.name
            )
            yield _finding(rule, package.name, facts, command)


def _finding(rule: Rule, subject: str, facts: str, command: str) -> Finding:
    hint = "\n".join(filter(None, (command, rule.hint)))
    return Finding(
        rule.id, rule.level, subject, f"{facts} {rule.message}".strip(), hint, rule.source
    )


def _named(package: Package) -> str:
    return f"{package.name} {package.version}".rstrip()


_KINDS = {
    "needs": _needs,
    "conflicts": _conflicts,
    "same-series": _same_series,
    "placeholder": _placeholder,
}


def advise_patches(
    sdk: SdkMatch,
    recorded_patches: Collection[str],
    file_hash: Callable[[str, str], str | None],
    command: Callable[..., str],
) -> Iterator[Finding]:
    """`file_hash(package, path)` is None for a file that is not there or cannot be seen."""
    stack = sdk.stack
    for rule in sdk.matrix.rules:
        if rule.kind not in ("known-files", "suggests") or rule.patch in recorded_patches:
            continue
        if not (applies(rule, stack) and has_version(stack, rule.package, rule.versions)):
            continue
        hint = rule.hint or (command("apply", rule.patch, *rule.apply_with) if rule.patch else "")
        found = [p for p, digest in rule.sha256.items() if file_hash(rule.package, p) == digest]
        if rule.kind == "suggests":
            yield Finding(rule.id, rule.level, rule.patch, rule.message, hint, rule.source)
        elif found:
            message = "\n  ".join([rule.message, *found])
            yield Finding(rule.id, rule.level, rule.package, message, hint, rule.source)
