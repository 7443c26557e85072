"""The table of patches that `list` and `status` show."""

from __future__ import annotations

from collections.abc import Sequence

from nxpatch.patching.catalogue import Catalogue
from nxpatch.patching.state import Inspection
from nxpatch.report.model import PatchStatus, Table


def patch_states(inspection: Inspection, catalogue: Catalogue) -> list[PatchStatus]:
    """The ledger's patches and then the catalogue's. Empty if the ledger cannot be read."""
    if inspection.unreadable:
        return []
    known = {patch.id for patch in inspection.patches}
    return inspection.patches + [
        PatchStatus(id, "not-applied", source.summary)
        for id, source in sorted(catalogue.sources.items())
        if id not in known
    ]


def patch_tables(patches: Sequence[PatchStatus]) -> list[Table]:
    rows = [(patch.id, patch.state, patch.summary) for patch in patches]
    return [Table(("patch", "state", "summary"), rows)] if rows else []
