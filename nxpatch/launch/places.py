"""Finds the line of a launch that a finding is about."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from nxpatch.launch.model import Launch
from nxpatch.report.model import Finding

_MOST_LINES = 500
_OTHER_NAMES = {
    "--tensor-parallel-size": "|-tp |tensor.parallel.degree",
    "--max-num-seqs": "|max.rolling.batch.size|SM_ON_BATCH_SIZE",
    "--max-model-len": "|sequence.length",
}


def placed(finding: Finding, launch: Launch, lines: Sequence[str]) -> Finding:
    """On the line that names the finding's subject, in any spelling, or else on the launch's."""
    if not launch.file:
        return finding
    line = launch.line
    if finding.level in ("error", "warning") and len(finding.subject) < 100:
        parts = map(re.escape, re.split("[-_]", finding.subject.lstrip("-")))
        name = rf"(?<![a-z./]){'[-_]?'.join(parts)}(?![\w-]){_OTHER_NAMES.get(finding.subject, '')}"
        first, last = max(launch.span[0], line - _MOST_LINES, 1), min(launch.span[1], len(lines))
        numbers = [
            *range(max(line, 1), min(last, line + _MOST_LINES) + 1),
            *range(first, min(line, last)),
        ]
        if launch.scripts and len(lines) < 10 * _MOST_LINES:  # one may stand elsewhere in the file
            held = {one.strip() for script in launch.scripts for one in script.split("\n")}
            numbers += [n for n, one in enumerate(lines, 1) if one.strip() in held]
        naming = re.compile(name, re.IGNORECASE).search
        line = next((n for n in numbers if naming(lines[n - 1].partition("# ")[0])), line)
    return replace(finding, file=launch.file, line=line)
