"""The report for people: 80 columns, and readable without colour."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterator

from nxpatch.report.model import Finding, Report, Table

WIDTH = 80
_INDENT = " " * 8
_COLOURS = {"ok": 32, "pass": 32, "warning": 33, "unknown": 33, "error": 31, "fail": 31, "info": 36}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]|\r(?!\n)")


def render_text(report: Report, *, colour: bool = False) -> str:
    def paint(word: str) -> str:
        return f"\x1b[1;{_COLOURS.get(word, 39)}m{word}\x1b[0m" if colour else word

    if report.file_text:
        return printable(report.file_text)
    report = report.redacted()
    blocks = [printable(f"target: {report.target}")] if report.target else []
    blocks += [printable(_section(section)) for section in report.sections]
    for target, findings in itertools.groupby(report.findings, lambda finding: finding.target):
        lines = [printable(f"{target}:")] if target else []
        for finding in findings:
            text = printable("\n".join(_finding(finding)))
            lines.append(paint(finding.level) + text.removeprefix(finding.level))
        blocks.append("\n".join(lines))
    blocks.append(f"{report.command}: {paint(report.status)}{_tally(report)}")
    return "\n\n".join(block for block in blocks if block) + "\n"


def printable(text: str) -> str:
    """Spell out characters that would steer a terminal, or that XML cannot hold."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _section(section: Table | str) -> str:
    if isinstance(section, str):
        return section.rstrip("\n")
    rows = [section.columns, *section.rows]
    widths = [max(len(row[column]) for row in rows) for column in range(len(section.columns))]
    last_column = sum(widths[:-1]) + 2 * len(widths[:-1])
    lines = []
    for row in rows:
        start = "".join(cell.ljust(width + 2) for cell, width in zip(row, widths, strict=True))
        lines += _wrap(row[-1], start[:last_column], " " * last_column)
    return "\n".join(lines)


def _finding(finding: Finding) -> Iterator[str]:
    first, *rest = finding.message.splitlines() or [""]
    named = finding.subject.lower() in first.lower()
    headline = first if named else f"{finding.subject}: {first}"
    if finding.file:
        headline = f"{finding.file}:{finding.line or ''}".rstrip(":") + f": {headline}"
    if finding.waived:
        headline += f" [{finding.id}, waived]"
    elif finding.level in ("warning", "error") or finding.not_understood:
        headline += f" [{finding.id}]"
    yield from _wrap(headline, finding.level.ljust(len(_INDENT)), _INDENT)
    for line in rest:
        yield from [_INDENT + line] if line[:1].isspace() else _wrap(line, _INDENT, _INDENT)
    hanging = _INDENT + " " * len("hint: ")
    for number, line in enumerate(finding.hint.splitlines()):
        start = hanging if number else _INDENT + "hint: "
        yield from _wrap(line, start, hanging) if line.endswith((".", ":")) else [start + line]
    if finding.source and finding.level != "ok":
        yield from _wrap(finding.source, _INDENT + "source: ", hanging)


def _wrap(text: str, first: str, following: str) -> list[str]:
    return textwrap.wrap(
        text,
        max(WIDTH, len(following) + 24),
        initial_indent=first,
        subsequent_indent=following,
        break_long_words=False,
        break_on_hyphens=False,
    ) or [first.rstrip()]


def _tally(report: Report) -> str:
    counts = Counter("waived" if finding.waived else finding.level for finding in report.findings)
    parts = [
        f"{counts[word]} {word}{plural if counts[word] > 1 else ''}"
        for word, plural in (("error", "s"), ("warning", "s"), ("skipped", ""), ("waived", ""))
        if counts[word]
    ]
    return f" ({', '.join(parts)})" if parts else ""
