"""Judges one answer against the same request's answer alone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from nxpatch.verify.inference.answer import Answer, Step
from nxpatch.verify.inference.prompts import WORD, Request, words_of

# In nats. A bf16 logit between 16 and 32 moves in steps of 0.125, and each of the two can move.
TIE_GAP = 0.5
# Where even the best token is less likely than this, all are close and a small gap proves nothing.
_FLAT = math.log(0.05)
_RUN = 4  # words in a list's order, which no model writes by chance

Kind = Literal["same", "tie", "adrift", "unexplained", "lost", "wrong", "leak"]


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    reason: str = ""


def compare(
    request: Request, alone: Answer, other: Answer, neighbours: Iterable[Request] = ()
) -> Outcome:
    if other.text == alone.text:
        return Outcome("same")
    own = _runs(request.expected) | _runs(words_of(alone.text))
    foreign = _runs(words_of(other.text)) - own
    for neighbour in neighbours:
        if foreign & _runs(neighbour.expected):
            return Outcome("leak", f"it holds the words of request {neighbour.number}")
    if outcome := _by_logprobs(alone, other):
        return outcome
    copied = _until_adrift(request, alone.text)
    if copied and other.text.startswith(copied):
        return Outcome("adrift", "the model had left the list there even alone")
    if request.answered_by(alone.text) and _strays(request, other.text):
        return Outcome("lost", "it had the known answer alone, and lost it")
    return Outcome("unexplained", "nothing shows a near tie there")


def _until_adrift(request: Request, text: str) -> str:
    """The answer up to where it stops following the list; empty if it never starts, or never stops.

    Only that far is the continuation clear. A model that has lost its place is full of ties.
    """
    words, runs = words_of(text), _runs(request.expected)
    ends = [end for end in range(_RUN, len(words) + 1) if tuple(words[end - _RUN : end]) in runs]
    count = next((end for end in ends if end + 1 not in ends), 0)
    return text[: list(WORD.finditer(text))[count - 1].end()] if 0 < count < len(words) else ""


def _strays(request: Request, text: str) -> bool:
    """A near tie makes a model skip or change a word. It does not take it off the list."""
    words = words_of(text)
    return 4 * sum(word not in request.expected for word in words) >= len(words)


def _runs(words: Sequence[str]) -> set[tuple[str, ...]]:
    starts = range(len(words) - _RUN + 1)
    return {tuple(words[start : start + _RUN]) for start in starts}


def _by_logprobs(alone: Answer, other: Answer) -> Outcome | None:
    """Look at the first token that differs. After it the two have different contexts."""
    for one, two in zip(alone.steps, other.steps, strict=False):
        if one.token != two.token:
            return _at_fork([(one, two.token), (two, one.token)])
    shorter, longer = sorted((alone, other), key=lambda answer: len(answer.steps))
    if shorter.finish_reason != "stop" or not 0 < len(shorter.steps) < len(longer.steps):
        return None
    # The token that ended the shorter one is not reported. At best it was the runner-up.
    step = longer.steps[len(shorter.steps)]
    rivals = sorted(step.top.keys() - {step.token}, key=lambda token: -step.top[token])
    return _at_fork([(step, rivals[0])]) if rivals else None


def _at_fork(views: Sequence[tuple[Step, str]]) -> Outcome | None:
    """Each view is one answer's step, and the token that the other answer took in its place."""
    if any(len(step.top) < 2 for step, _ in views):
        return None
    # A token that is not listed is no likelier than the last that is.
    gap = max(
        max(step.top.values()) - step.top.get(rival, min(step.top.values()))
        for step, rival in views
    )
    if gap > TIE_GAP:
        return Outcome("wrong", f"the two tokens are at least {gap:.2f} nats apart")
    if all(rival in step.top and max(step.top.values()) > _FLAT for step, rival in views):
        return Outcome("tie", f"the two tokens are {gap:.2f} nats apart")
    return None
