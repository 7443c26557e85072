"""Reads an environment from what people paste: package listings, reports and logs."""

from nxpatch.environment.pasted.listing import Listing, read_listing
from nxpatch.environment.pasted.logs import versions_in

__all__ = ["Listing", "read_listing", "versions_in"]
