"""One round of the check: a set of requests asked alone, then in batches."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from nxpatch.verify.inference.answer import Answer
from nxpatch.verify.inference.compare import Outcome, compare
from nxpatch.verify.inference.discovery import ask_fitted
from nxpatch.verify.inference.overlap import company
from nxpatch.verify.inference.plan import BatchKind, plan_batches
from nxpatch.verify.inference.prompts import Request, Shape
from nxpatch.verify.inference.traffic import Traffic

# Seconds for one whole answer, once the answers alone have shown what to expect.
LEAST_PATIENCE = 60.0


@dataclass(frozen=True)
class Batched:
    kind: BatchKind
    answer: Answer
    company: int  # the most that streamed at once, itself included
    outcome: Outcome


@dataclass
class Trial:
    """All that became of one request."""

    position: int  # requests of different rounds that share this have the same shape
    request: Request
    alone: Answer
    other_alone: Answer | None = None  # where it was not repeatable
    batched: list[Batched] = field(default_factory=list)

    def having(self, *kinds: str) -> list[Batched]:
        return [one for one in self.batched if one.outcome.kind in kinds]


def run_round(
    traffic: Traffic, shapes: Sequence[Shape], batch_size: int, trials: list[Trial]
) -> None:
    """Adds to `trials` as it goes, so that what was seen outlives a crash or the timeout."""
    first = len(trials)
    chance = random.Random(first)  # the same requests on every run, so a verdict can be repeated
    for position, shape in enumerate(shapes):
        number = first + position + 1
        traffic.begin(f"asking request {number} of {first + len(shapes)} alone")
        trials.append(Trial(position, *ask_fitted(traffic, number, shape, chance)))
    own = trials[first:]
    _repeat_alone(traffic, own)
    slowest = max(trial.alone.ended - trial.alone.sent for trial in own)
    # Even a server that takes them one by one is then well within this.
    traffic.patience = max(LEAST_PATIENCE, 5 * batch_size * slowest)
    batches = plan_batches(len(own), batch_size)
    for number, batch in enumerate(batches, 1):
        traffic.begin(
            f"sending batch {number} of {len(batches)} ({batch.kind}, {batch.width} wide)"
        )
        members = [own[position] for position in batch.members]
        answers = traffic.send([trial.request for trial in members], batch.width, batch.lag)
        for trial, answer, most in zip(members, answers, company(answers), strict=True):
            others = (one.request for one in members if one is not trial)
            outcome = compare(trial.request, trial.alone, answer, others)
            trial.batched.append(Batched(batch.kind, answer, most, outcome))
    # Before batching gets the blame, give the server another chance to differ by itself.
    _repeat_alone(traffic, [trial for trial in own if trial.having("lost", "unexplained", "wrong")])


def _repeat_alone(traffic: Traffic, trials: Sequence[Trial]) -> None:
    for trial in reversed(trials):
        traffic.begin(f"asking request {trial.request.number} alone again")
        again = traffic.ask(trial.request)
        if compare(trial.request, trial.alone, again).kind not in ("same", "tie", "adrift"):
            trial.other_alone = again
