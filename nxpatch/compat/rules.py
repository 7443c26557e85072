"""Applies the matrix's rules about packages."""

from __future__ import annotations

from collections.abc import Iterator

from nxpatch.compat.identify import Stack
from nxpatch.compat.matrix import Rule
from nxpatch.compat.repair import NEURON_INDEX, expected_version, pinned_install, pip, repair
from nxpatch.compat.versions import numbers, satisfies
from nxpatch.report.model import Finding
from nxpatch.target.environment import Environment, Package, is_system_package
from nxpatch.target.instances import family_of


def judge_rules(stack: Stack) -> Iterator[Finding]:
    for rule in stack.matrix.rules:
        judge = _KINDS.get(rule.kind)
        if judge and applies(rule, stack.environment):
            yield from judge(rule, stack)


def applies(rule: Rule, environment: Environment) -> bool:
    if rule.on and family_of(environment.host.instance) not in rule.on:
        return False
    return all(within(environment, name, versions) for name, versions in rule.when.items())


def within(environment: Environment, name: str, versions: str) -> bool | None:
    package = environment.packages.get(name)
    return satisfies(package.version, versions, exact=package.exact) if package else False


def _needs(rule: Rule, stack: Stack) -> Iterator[Finding]:
    environment, name = stack.environment, rule.package
    if any(package.name == name for package in stack.placeholders):
        return
    fits = within(environment, name, rule.versions)
    if environment.lacks(name):
        yield _finding(rule, name, f"{name} is not installed.", repair(stack, name))
    elif name not in environment.packages or fits is None:
        if rule.level == "error":
            message = f"{name} is needed, and the listing does not show whether it fits."
            yield Finding(rule.id, "skipped", name, message)
    elif not fits:
        facts = f"{_named(environment.packages[name])} is outside {rule.versions}."
        command = "" if is_system_package(name) else pip(stack, "install", name + rule.versions)
        yield _finding(rule, name, facts, command)


def _conflicts(rule: Rule, stack: Stack) -> Iterator[Finding]:
    packages = stack.environment.packages
    if not within(stack.environment, rule.package, rule.versions):
        return
    # Of the two sides, blame the one that is out of line with the SDK.
    strays = [name for name in rule.when if name in stack.placements and not stack.in_line(name)]
    subject = strays[0] if strays and stack.in_line(rule.package) else rule.package
    facts = _named(packages[rule.package])
    if rule.when:
        facts += " is installed with " + " and ".join(_named(packages[name]) for name in rule.when)
    else:
        facts += " is installed"
    facts += f", for {stack.environment.host.instance}." if rule.on else "."
    yield _finding(rule, subject, facts, "" if stack.in_line(subject) else repair(stack, subject))


def _same_series(rule: Rule, stack: Stack) -> Iterator[Finding]:
    packages = stack.environment.packages
    series = numbers(stack.environment.version(rule.package))[:2]
    leaders = [packages[n] for n in rule.leaders if len(numbers(stack.environment.version(n))) > 1]
    # A leader that is itself out of line is blamed already, and its repair follows torch.
    sound = [leader for leader in leaders if stack.release is None or stack.in_line(leader.name)]
    lines = [numbers(leader.version)[:2] for leader in leaders]
    lines += [numbers(expected_version(stack, p.name))[:2] for p in leaders if p not in sound]
    if len(series) < 2 or not leaders or series in lines:
        return
    leader = (sound or leaders)[0]
    wanted = ".".join(map(str, numbers(leader.version)[:2]))
    facts = f"{_named(packages[rule.package])} does not go with {_named(leader)}."
    yield _finding(rule, rule.package, facts, pinned_install(stack, f"{rule.package}=={wanted}.*"))


def _placeholder(rule: Rule, stack: Stack) -> Iterator[Finding]:
    for package in stack.placeholders:
        if package.name in rule.placeholders:
            facts = (
                f"{_named(package)} is the placeholder from PyPI, which only raises ImportError."
            )
            command = repair(stack, package.name) or pip(
                stack, "install", "--upgrade", "--extra-index-url", NEURON_INDEX, package.name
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
