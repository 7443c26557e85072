"""Checks that a running OpenAI-compatible server answers in batches as it does alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nxpatch.report.errors import BadInput, CannotTell
from nxpatch.report.model import Report
from nxpatch.verify.inference.address import KEY_VARIABLES, Address
from nxpatch.verify.inference.plan import plan_batches, timing_levels
from nxpatch.verify.inference.prompts import IMAGE_SIZES, TEMPLATE_TOKENS, choose_shapes
from nxpatch.verify.session import Session

MAX_BATCH_SIZE = 256


def verify_server(
    url: str,
    session: Session,
    *,
    model: str | None,
    batch_size: int,
    min_speedup: float | None,
    buckets: Sequence[int] = (),
    vision: bool | None = None,
) -> Report:
    """`model` and `vision` are found out where they are None; `buckets` are prompt lengths.

    A server that fails, and the session's timeout, end in findings. Wrong usage raises.
    """
    address = Address.parse(url)
    check_batch_size(batch_size)
    from nxpatch.verify.inference.check import run_check  # imports requests

    return run_check(
        address,
        session,
        model=model,
        batch_size=batch_size,
        min_speedup=min_speedup,
        buckets=buckets,
        vision=vision,
    )


def describe_requests(
    url: str,
    *,
    model: str | None,
    batch_size: int,
    min_speedup: float | None = None,
    buckets: Sequence[int] = (),
    vision: bool | None = None,
) -> str:
    """What `verify_server` would send, without sending anything."""
    address = Address.parse(url)
    check_batch_size(batch_size)
    shapes = choose_shapes(batch_size, vision=bool(vision), buckets=buckets)
    lengths = sorted({TEMPLATE_TOKENS + shape.length for shape in shapes if not shape.image})
    batches = Counter(batch.kind for batch in plan_batches(len(shapes), batch_size))
    sizes = ", ".join(f"{width}x{height}" for width, height in IMAGE_SIZES)
    gate = f"; speed-up at least {min_speedup:g}" if min_speedup is not None else ""
    rows = {
        "model": model or "the one that the server lists",
        "key": f"from {' or '.join(KEY_VARIABLES)}, if set",
        "prompts": f"about {', '.join(map(str, lengths))} tokens",
        "images": {True: sizes, None: f"{sizes}, if the model takes them", False: "none"}[vision],
        "alone": f"{len(shapes)} requests, twice each",
        "batches": ", ".join(f"{count} {kind}" for kind, count in batches.items()),
        "timing": f"concurrency {', '.join(map(str, timing_levels(batch_size)))}{gate}",
    }
    lines = [f"POST {address}/chat/completions, streamed, at temperature 0"]
    return "\n".join(lines + [f"  {name:9}{text}" for name, text in rows.items()])


def check_batch_size(batch_size: int) -> None:
    if batch_size > MAX_BATCH_SIZE:
        message = f"--batch-size is over the limit of {MAX_BATCH_SIZE} for the inference check."
        raise BadInput("inference.batch-too-large", "--batch-size", message)
    if batch_size < 2:
        message = f"With --batch-size {batch_size} there is no batching to check."
        raise CannotTell("inference.no-batch", "--batch-size", message, "Give 2 or more.")
