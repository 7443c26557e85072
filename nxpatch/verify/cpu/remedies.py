"""Finds the bundled patches that would mend a wrong answer of this launch, on this target."""

from __future__ import annotations

from dataclasses import replace

from nxpatch.environment.interpreter import Target
from nxpatch.environment.live import read_stack
from nxpatch.environment.versions import satisfies
from nxpatch.launch.judge import judge
from nxpatch.launch.model import Launch
from nxpatch.launch.rules.host import ServingHost
from nxpatch.launch.rules.rulebook import load_rulebook
from nxpatch.launch.vllm.versions import possible_versions
from nxpatch.matrix.releases import load_matrix
from nxpatch.patching.catalogue import Catalogue, bundled_repairs
from nxpatch.patching.definition.patch import without_empty_clauses
from nxpatch.patching.definition.sources import PatchFolder
from nxpatch.patching.outdated import find_outdated
from nxpatch.patching.state import inspect


class Remedies:
    """The patches that a target lacks, or has in an older form, and that concern one launch."""

    def __init__(self, target: Target, launch: Launch) -> None:
        """The launch's model is a folder with its config.json."""
        self._target, self._launch = target, launch
        self._book = load_rulebook()
        stack = read_stack(target, self._book.packages)
        self._host = ServingHost(stack, patches=[])
        self._vllm = possible_versions(stack, load_matrix(), [launch]).versions
        applied = {patch.id for patch in inspect(target).patches if patch.state == "applied"}
        older = find_outdated(target, Catalogue()) if applied else []
        self.outdated = {one.subject for one in older if one.id == "patch.outdated"}
        self._current = applied - self.outdated

    def of(self, finding_id: str) -> list[PatchFolder]:
        """A patch that is there but outdated comes first, and then those that repair the least."""
        found = [
            patch
            for patch in bundled_repairs(finding_id)
            if patch.id not in self._current and self._suits(patch) and self._concerns(patch)
        ]
        return sorted(found, key=lambda p: (p.id not in self.outdated, len(p.manifest.repairs)))

    def _suits(self, patch: PatchFolder) -> bool:
        for package in patch.manifest.package:
            installed = self._target.distribution(package.name)
            versions = without_empty_clauses(package.versions)
            if not installed or satisfies(installed.version, versions) is False:
                return False
        return True

    def _concerns(self, patch: PatchFolder) -> bool:
        """By its launch rules, as lint has them. A patch with none concerns every launch."""
        rules = [rule for rule in self._book.rules if rule.when.get(f"patch.{patch.id}") is False]
        if not rules:
            return True
        verdict = judge(self._launch, self._vllm, replace(self._book, rules=rules), self._host)
        ids = {"launch.not-checked", *(rule.id for rule in rules)}
        return any(finding.id in ids for finding in verdict.findings)
