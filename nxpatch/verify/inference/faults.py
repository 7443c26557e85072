"""Says what a failed request means for the verdict."""

from __future__ import annotations

from nxpatch.report.model import Finding
from nxpatch.verify.inference.address import KEY_VARIABLES
from nxpatch.verify.inference.answer import Fault

_SERVER_LOG = "Find the first cause in the server's log:\nnxpatch explain SERVER_LOG"


def explain_fault(fault: Fault, step: str, *, has_answered: bool) -> Finding:
    """An error where the server failed; undecided where the check could not get at it."""
    message = f"A request to the server failed while {step}. It got {fault.detail}."

    def undecided(id: str, hint: str, subject: str = "server") -> Finding:
        return Finding(f"inference.{id}", "skipped", subject, message, hint, undecided=True)

    if fault.status in (401, 403):
        names = " or ".join(KEY_VARIABLES)
        return undecided("unauthorised", f"Put its key in {names}; the first that is set is used.")
    if fault.status == 429:
        return undecided("rate-limited", "Run the check against the server itself, with no limit.")
    if 300 <= fault.status < 400:
        return undecided("redirected", "Give --url the final address: redirects are not followed.")
    if not has_answered:
        if fault.kind in ("unreachable", "stalled") or fault.status in (502, 503, 504):
            return undecided(
                "unreachable", "Check --url, and that the server has finished starting."
            )
        if fault.kind == "malformed" or fault.refusal:
            return undecided("not-understood", "Check that --url is an OpenAI-compatible server.")
    if fault.kind == "stalled":
        return Finding("inference.hang", "error", "server", message, _SERVER_LOG)
    if fault.kind == "status":
        return Finding("inference.server-error", "error", "server", message, _SERVER_LOG)
    return Finding("inference.crash", "error", "server", message, _SERVER_LOG)
