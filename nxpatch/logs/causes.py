"""Turns what a scan found into findings, the first cause first."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from nxpatch.environment.distributions import normalise
from nxpatch.environment.live import MODULES
from nxpatch.environment.versions import satisfies
from nxpatch.logs.scan import Hit, Scan
from nxpatch.logs.signatures import PLACEHOLDER, Cause, SignatureKind
from nxpatch.report.model import Finding, Level

_PRIVATE = re.compile(
    r"\bi-[0-9a-f]{8,17}\b|\bip(?:-\d{1,3}){4}\b|(?<=hostname=)\S+|(?<=serial-num=)\S+"
)
_PACKAGES = {module: name for name, module in MODULES.items()}


def findings_for(scan: Scan) -> list[Finding]:
    """Only the first cause is an error. With no cause, symptoms stand in for it, as warnings."""

    def of(kind: SignatureKind) -> list[Hit]:
        return [hit for hit in scan.hits if hit.signature.kind == kind]

    findings: list[Finding] = []
    for hit in of("cause"):
        blamed = {finding.subject for finding in findings}
        if not blamed:
            findings += _explain(hit, "error", scan.versions)
            continue
        later = next(_explain(hit, "warning", scan.versions, "Later, perhaps as a result: "))
        findings += [] if later.subject in blamed else [later]
    for hit in ([] if findings else of("symptom")) + of("notice"):
        findings += _explain(hit, "warning", scan.versions)
    for hit in of("harmless"):
        findings += _explain(hit, "info", scan.versions)
    return findings


def _explain(
    hit: Hit, level: Level, versions: Mapping[str, str], lead: str = ""
) -> Iterator[Finding]:
    def fill(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: hit.values.get(match[1], match[0]), text)

    quote = f"\n  line {hit.number}: " + " ".join(_PRIVATE.sub("REDACTED", hit.line).split())
    for cause in _possible(hit.signature.causes, versions):
        subject = fill(cause.subject)
        if cause.subject == "{module}":
            module = subject.partition(".")[0]
            subject = _PACKAGES.get(module, normalise(module))
        yield Finding(
            hit.signature.id,
            cause.level if level == "error" else level,
            subject,
            lead + fill(cause.message) + quote,
            fill(cause.hint),
            cause.source or hit.signature.source,
        )
        quote = ""


def _possible(causes: Sequence[Cause], versions: Mapping[str, str]) -> list[Cause]:
    return [
        cause
        for cause in causes
        if all(
            satisfies(versions.get(name, ""), specifier, exact=False) is not False
            for name, specifier in cause.when.items()
        )
    ]
