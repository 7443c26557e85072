"""The patches that `list` and `status` report."""

from __future__ import annotations

from nxpatch.patching.catalogue import Catalogue
from nxpatch.patching.state import Inspection
from nxpatch.report.model import PatchStatus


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
