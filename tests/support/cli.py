"""Runs nxpatch as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


def clean_env(**extra):
    dropped = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NO_COLOR")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return kept | {name: str(value) for name, value in extra.items()}


def run(*words, stdin="", env=None, cwd=None, timeout=600):
    return subprocess.run(
        [sys.executable, "-m", "nxpatch", *map(str, words)],
        input=stdin,
        capture_output=True,
        text=True,
        env=clean_env(**(env or {})),
        cwd=cwd,
        timeout=timeout,
    )


@dataclass
class Result:
    code: int
    document: dict

    def findings(self, id=None, level=None):
        return [
            finding
            for finding in self.document["findings"]
            if id in (None, finding["id"]) and level in (None, finding["level"])
        ]

    def only(self, id):
        found = self.findings(id)
        assert len(found) == 1, self.document["findings"]
        return found[0]

    def blamed(self, level="error"):
        return {finding["subject"] for finding in self.findings(level=level)}

    @property
    def states(self):
        return {patch["id"]: patch["state"] for patch in self.document["patches"]}


def nxpatch(command, *words, **options):
    """Run a command with --format json."""
    process = run(command, "--format", "json", *words, **options)
    assert "Traceback" not in process.stderr, process.stderr
    return Result(process.returncode, json.loads(process.stdout))
