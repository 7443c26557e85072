"""The check command: is this stack sound?"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from nxpatch.files.text import AnyPath
from nxpatch.operations.reporting import open_target, operation
from nxpatch.report.errors import BadInput
from nxpatch.report.model import Report

if TYPE_CHECKING:
    from nxpatch.compat.matrix import Matrix

_MOST_URGENT_LAST = ("ok", "skipped", "info", "warning", "error")


@operation("check")
def check(
    *,
    python: AnyPath | None = None,
    listing: AnyPath | None = None,
    instance: str | None = None,
    require: Collection[str] = (),
    lock: AnyPath | None = None,
    matrix: Sequence[AnyPath] = (),
    ignore: Collection[str] = (),
    strict: bool = False,
) -> Report:
    """Judge a live target, or the package listing in the file `listing`. Changes nothing."""
    if listing is not None and (require or lock is not None):
        message = "--require and --lock need a live target: a listing does not show patches."
        raise BadInput("usage", "--from", message)

    # Loading the rules takes as long as the target's interpreter needs to start, so they overlap.
    @functools.cache
    def load() -> Matrix:
        import nxpatch.operations.checking  # noqa: F401
        from nxpatch.operations.matrix import load_matrix

        return load_matrix(matrix)

    target = open_target(python, meanwhile=load) if listing is None else None
    from nxpatch.operations.checking import check_listing, check_target

    if target is not None:
        report = check_target(load(), target, instance, require, lock)
    else:
        assert listing is not None
        report = check_listing(load(), listing, python, instance)
    findings = sorted(report.findings, key=lambda finding: _MOST_URGENT_LAST.index(finding.level))
    return replace(report, findings=findings, strict=strict).waiving(ignore)
