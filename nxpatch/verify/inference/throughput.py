"""Times the server at each concurrency, on prompts and images that no cache has seen."""

from __future__ import annotations

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nxpatch.report.model import Finding, Table
from nxpatch.verify.inference.batches import timing_levels
from nxpatch.verify.inference.prompts import RequestShape, write_request
from nxpatch.verify.inference.sender import Sender

REQUESTS_PER_STREAM = 4


@dataclass(frozen=True)
class Timing:
    """The server's throughput at one concurrency."""

    concurrency: int
    requests: int
    requests_per_second: float
    tokens_per_second: float  # generated
    seconds_to_first_token: float | None  # the median
    speedup: float  # of tokens per second, over concurrency 1


def measure(sender: Sender, accepted: Sequence[RequestShape], batch_size: int) -> list[Timing]:
    """Every level gets the same mix: the shortest text shape, and the first image shape if any."""
    text = min((shape for shape in accepted if not shape.image), key=lambda shape: shape.length)
    image = next((shape for shape in accepted if shape.image), text)
    # One word fewer, since new random words may take more tokens than the server has room for.
    mix = [replace(shape, words=shape.words - 1) for shape in (text, image)]
    sender.dialect.options.discard("logprobs")  # they slow a server down
    chance = random.Random()  # unseeded, or a second run would find the first in the cache
    timings: list[Timing] = []
    for width in timing_levels(batch_size):
        sender.begin(f"timing concurrency {width} of {batch_size}")
        numbers = range(width * REQUESTS_PER_STREAM)
        answers = sender.send([write_request(n, mix[n % 2], chance) for n in numbers], width)
        seconds = max(one.ended for one in answers) - min(one.sent for one in answers)
        rate = sum(one.tokens for one in answers) / seconds
        waits = [one.arrivals[0] - one.sent for one in answers if one.arrivals]
        base = timings[0].tokens_per_second if timings else rate
        timings.append(
            Timing(
                concurrency=width,
                requests=len(answers),
                requests_per_second=len(answers) / seconds,
                tokens_per_second=rate,
                seconds_to_first_token=statistics.median(waits) if waits else None,
                speedup=rate / base if base else 0.0,
            )
        )
    return timings


def table(timings: Sequence[Timing]) -> Table:
    return Table(
        ("concurrency", "requests/s", "tokens/s", "first token", "speed-up"),
        [
            (
                str(one.concurrency),
                f"{one.requests_per_second:.2f}",
                f"{one.tokens_per_second:.1f}",
                f"{one.seconds_to_first_token:.3f} s" if one.seconds_to_first_token else "none",
                f"{one.speedup:.2f}x",
            )
            for one in timings
        ],
    )


def judge_speedup(widest: Timing, wanted: float | None) -> Finding:
    message = (
        f"Throughput at concurrency {widest.concurrency} is {widest.speedup:.2f} times that at 1"
    )
    if wanted is None:
        return Finding("inference.speedup", "info", "throughput", f"{message}.")
    if widest.speedup >= wanted:
        return Finding("inference.speedup", "ok", "--min-speedup", f"{message} ({wanted:g} asked).")
    hint = "Compare --batch-size with the server's own, and run it with no other traffic."
    message += f", under the --min-speedup of {wanted:g}."
    return Finding("inference.too-slow", "error", "--min-speedup", message, hint)
