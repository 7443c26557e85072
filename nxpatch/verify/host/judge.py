"""Compares what reached the graphs with what a schedule says must."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nxpatch.verify.host.schedules import Schedule, ScheduledRequest, SchedulerStep

ProblemKind = Literal["crash", "shapes", "positions", "inputs", "answers", "harness"]
Observation = Mapping[str, Any]

_TITLES = {
    "slot": "seq_id",
    "tokens": "input token",
    "positions": "cache position",
    "attended": "attention length",
    "top_k": "top_k",
    "rotary": "rotary position",
    "embedded": "image embeddings at",
    "deepstacked": "deepstack embeddings at",
}
_INPUTS = {
    0: "input ids",
    1: "attention mask",
    2: "position ids",
    3: "seq_ids",
    4: "sampling parameters",
    21: "rotary positions",
    22: "vision embeddings",
    23: "vision mask",
    24: "deepstack embeddings",
}


@dataclass(frozen=True)
class HostProblem:
    """One thing that NxDI did wrong at one step of a schedule."""

    kind: ProblemKind
    batch_size: int
    step: SchedulerStep
    text: str  # what follows "At batch size N, "


def judge(schedule: Schedule, observed: Sequence[Observation]) -> list[HostProblem]:
    """`observed` ends at the first step that raised."""
    return [
        HostProblem(kind, schedule.batch_size, step, text)
        for step, seen in zip(schedule.steps, observed, strict=False)
        for kind, text in _judge_step(step, seen)
    ]


def describe_error(seen: Observation) -> str:
    first_line: str = seen["error"].splitlines()[0]
    return first_line + (f" ({seen['place']})" if seen["place"] else "")


def _judge_step(step: SchedulerStep, seen: Observation) -> Iterator[tuple[ProblemKind, str]]:
    if "error" in seen:
        kind: ProblemKind = "harness" if seen["from_harness"] else "crash"
        yield kind, f"{_name(step)} raised {describe_error(seen)}"
    elif "given" in seen:
        yield "shapes", f"{_name(step)} gave the graph {_misfits(seen['given'], seen['traced'])}"
    elif (graphs := [call["graph"] for call in seen["calls"]]) != [step.graph]:
        yield "inputs", f"{_name(step)} ran these graphs: {', '.join(graphs) or 'none'}"
    else:
        (call,) = seen["calls"]
        # The decode graph reads the cache by row, so a request must be in the row of its slot.
        rows = [request.slot if request.generated else 0 for request in step.requests]
        for request, row in zip(step.requests, rows, strict=True):
            yield from _judge_row(request, {name: call[name][row] for name in request.expected()})
        if step.graph == "decode" and call["slot"] != list(range(len(call["slot"]))):
            yield "inputs", f"{_name(step)} wrote to the cache slots {call['slot']}"
        if seen["answers"] != (answers := [call["answer"][row] for row in rows]):
            yield "answers", f"{_name(step)} returned tokens {seen['answers']}, not {answers}"


def _judge_row(request: ScheduledRequest, row: Observation) -> Iterator[tuple[ProblemKind, str]]:
    length = len(request.tokens)
    got = {
        **row,
        "tokens": row["tokens"][:length],
        "positions": row["positions"][:length],
        "rotary": [axis[:length] for axis in row["rotary"]],
    }
    for name in {"embedded", "deepstacked"} & set(row):
        # NxDI parks unused embeddings on the last place of the padding.
        got[name] = [place for place in row[name] if place < length]
    for name, expected in request.expected().items():
        if got[name] != expected:
            kind: ProblemKind = "positions" if name in ("rotary", "positions") else "inputs"
            action = "was decoded" if request.generated else "was prefilled"
            yield kind, f"{request} {action} with {_contrast(name, got[name], expected)}"


def _contrast(name: str, got: Any, expected: Any) -> str:
    where = ""
    if name == "rotary":
        got, expected = (
            [axes[0] if len(set(axes)) == 1 else axes for axes in zip(*value, strict=True)]
            for value in (got, expected)
        )
    if name in ("embedded", "deepstacked"):
        return f"{_TITLES[name]} {_span(got)} instead of {_span(expected)}"
    if isinstance(expected, list):
        at = next(at for at, value in enumerate(expected) if value != got[at])
        where = f" at token {at}" if len(expected) > 1 else ""
        got, expected = got[at], expected[at]
    return f"{_TITLES[name]} {got} instead of {expected}{where}"


def _span(places: Sequence[int]) -> str:
    return f"{len(places)} tokens from token {places[0]}" if places else "no token"


def _name(step: SchedulerStep) -> str:
    first, *others = step.requests
    beside = f" and {len(others)} more" if others else ""
    return f"the {step.graph} of {first}{beside}"


def _misfits(given: Sequence[str], traced: Sequence[Sequence[str]]) -> str:
    def against(signature: Sequence[str]) -> list[str]:
        return [
            f"{_INPUTS.get(index, 'an unused input')} as {got} instead of {wanted}"
            if got and wanted
            else f"{'no' if wanted else 'an extra'} {_INPUTS.get(index, 'input')}"
            for index, (got, wanted) in enumerate(itertools.zip_longest(given, signature))
            if got != wanted
        ]

    return "; ".join(min(map(against, traced), key=len)[:3])
