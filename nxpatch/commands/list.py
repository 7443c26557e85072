"""Lists the patches that are applied or can be."""

from __future__ import annotations

from collections.abc import Iterable

from nxpatch.commands.shared.listing import patch_states, patch_tables
from nxpatch.commands.shared.reporting import open_target, reporting
from nxpatch.files.text import AnyPath
from nxpatch.patching.catalogue import Catalogue
from nxpatch.patching.state import inspect
from nxpatch.report.model import Report


@reporting("list")
def list_patches(*, python: AnyPath | None = None, patch_dirs: Iterable[AnyPath] = ()) -> Report:
    inspection = inspect(open_target(python))
    patches = patch_states(inspection, Catalogue(patch_dirs))
    findings = inspection.findings if inspection.unreadable else []
    return Report("list", findings=findings, patches=patches, sections=patch_tables(patches))
