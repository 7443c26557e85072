"""Applies the matrix's rules that lead to a patch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from nxpatch.compat.identify import Stack
from nxpatch.compat.rules import applies, within
from nxpatch.report.model import Finding


def advise(
    stack: Stack,
    recorded_patches: Collection[str],
    file_hash: Callable[[str, str], str | None],
    command: Callable[..., str],
) -> Iterator[Finding]:
    """`file_hash(package, path)` is None for a file that is not there or cannot be seen."""
    environment = stack.environment
    for rule in stack.matrix.rules:
        if rule.kind not in ("known-files", "suggests") or rule.patch in recorded_patches:
            continue
        if not (applies(rule, environment) and within(environment, rule.package, rule.versions)):
            continue
        hint = rule.hint or (command("apply", rule.patch, *rule.apply_with) if rule.patch else "")
        found = [p for p, digest in rule.sha256.items() if file_hash(rule.package, p) == digest]
        if rule.kind == "suggests":
            yield Finding(rule.id, rule.level, rule.patch, rule.message, hint, rule.source)
        elif found:
            message = "\n  ".join([rule.message, *found])
            yield Finding(rule.id, rule.level, rule.package, message, hint, rule.source)
