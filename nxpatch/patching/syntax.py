"""Asks the target's own Python whether it can compile the patched files."""

from __future__ import annotations

import ast
import marshal
import subprocess
from collections.abc import Mapping

from nxpatch.environment.interpreter import Target
from nxpatch.files.bundled import bundled
from nxpatch.report.errors import CannotTell
from nxpatch.report.model import Finding

_SECONDS = 300
_MARSHAL_VERSION = 4  # every Python 3 that nxpatch supports reads it


def syntax_errors(target: Target, files: Mapping[str, bytes]) -> list[Finding]:
    sources = {path: data for path, data in files.items() if path.endswith(".py")}
    if not sources:
        return []
    try:
        run = subprocess.run(
            [target.python, "-I", "-S", "-B", bundled("payloads/syntax.py")],
            input=marshal.dumps(sources, _MARSHAL_VERSION),
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        message = f"{target.python} failed while compiling the patched files. Nothing was written."
        raise CannotTell("target.no-answer", "--python", message) from None
    findings = []
    for path, (line, reason, text) in ast.literal_eval(
        run.stdout.decode().splitlines()[-1]
    ).items():
        message = (
            f"Python {target.version} could not compile the patched {path}: "
            f"syntax error at line {line}: {reason}."
        )
        message += f"\n  {text.strip()[:200]}" if text.strip() else ""
        findings.append(Finding("patch.syntax-error", "error", path, message))
    return findings
