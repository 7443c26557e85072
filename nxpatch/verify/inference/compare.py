"""Judges one answer against the same request's answer alone."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from nxpatch.verify.inference.client import Answer, TokenChoice
from nxpatch.verify.inference.prompts import WORD, CopyRequest, words_of

# In nats. A bf16 logit between 16 and 32 moves in steps of 0.125, and each of the two can move.
TIE_GAP = 0.5
# If the best token is less likely than this, all tokens are close, so a small gap is no tie.
_FLAT = math.log(0.05)
_RUN = 4  # this many words in a list's order do not appear by chance
_STUCK = re.compile(r"(.{1,16}?)\1{7}", re.DOTALL)  # the same few characters, eight times over

# tie: they part where two tokens were nearly as likely.
# adrift: they part after the model had left its list, even alone.
# unexplained: they differ, and nothing shows a tie or a fault.
# lost: the known answer was given alone, and not here.
# wrong: logprobs show that they part where there was no tie.
# leak: it holds another request's words.
ComparisonKind = Literal["same", "tie", "adrift", "unexplained", "lost", "wrong", "leak"]


@dataclass(frozen=True)
class AnswerComparison:
    """How an answer differs from the same request's answer alone, and why that is thought."""

    kind: ComparisonKind
    reason: str = ""


def compare(
    request: CopyRequest, alone: Answer, other: Answer, neighbours: Iterable[CopyRequest] = ()
) -> AnswerComparison:
    if other.text == alone.text:
        return AnswerComparison("same")
    own = _runs(request.expected) | _runs(words_of(alone.text))
    foreign = _runs(words_of(other.text)) - own
    for neighbour in neighbours:
        if foreign & _runs(neighbour.expected):
            return AnswerComparison("leak", f"it holds the words of request {neighbour.number}")
    comparison = _by_logprobs(alone, other)
    if not comparison and (copied := _until_adrift(request, alone.text)):
        adrift = AnswerComparison("adrift", "the model had left the list there even alone")
        comparison = adrift if other.text.startswith(copied) else None
    if comparison:
        # A tie excuses one token, not whatever follows it.
        if comparison.kind != "wrong" and _breaks_down(request, alone.text, other.text):
            return AnswerComparison(
                "unexplained", "it may part at a near tie, but then turns to junk"
            )
        return comparison
    if request.answered_by(alone.text) and _strays(request, other.text):
        return AnswerComparison("lost", "it had the known answer alone, and lost it")
    return AnswerComparison("unexplained", "nothing shows a near tie there")


def follows_list(request: CopyRequest, text: str) -> bool:
    """Whether the answer shows that the model read its prompt, as even a weak model's does."""
    return bool(_runs(words_of(text)) & _runs(request.expected))


def share_words(one: str, other: str, count: int) -> bool:
    """Whether the two texts have that many words in a row in common."""
    return bool(_runs(words_of(one), count) & _runs(words_of(other), count))


def _breaks_down(request: CopyRequest, alone: str, other: str) -> bool:
    if _STUCK.search(other) and not _STUCK.search(alone):
        return True
    return request.answered_by(alone) and _strays(request, other)


def _until_adrift(request: CopyRequest, text: str) -> str:
    """The answer up to where it stops following the list; empty if it never starts, or never stops.

    After that point the model meets many near ties, so a difference there proves nothing.
    """
    words, runs = words_of(text), _runs(request.expected)
    ends = [end for end in range(_RUN, len(words) + 1) if tuple(words[end - _RUN : end]) in runs]
    count = next((end for end in ends if end + 1 not in ends), 0)
    return text[: list(WORD.finditer(text))[count - 1].end()] if 0 < count < len(words) else ""


def _strays(request: CopyRequest, text: str) -> bool:
    """Whether a quarter or more of the words are not on the list, which no near tie explains."""
    words = words_of(text)
    return 4 * sum(word not in request.expected for word in words) >= len(words)


def _runs(words: Sequence[str], length: int = _RUN) -> set[tuple[str, ...]]:
    starts = range(len(words) - length + 1)
    return {tuple(words[start : start + length]) for start in starts}


def _by_logprobs(alone: Answer, other: Answer) -> AnswerComparison | None:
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


def _at_fork(views: Sequence[tuple[TokenChoice, str]]) -> AnswerComparison | None:
    """Each view is one answer's step, and the token that the other answer took in its place."""
    if any(len(step.top) < 2 for step, _ in views):
        return None
    # A token that is not listed is no likelier than the last that is.
    gap = max(
        max(step.top.values()) - step.top.get(rival, min(step.top.values()))
        for step, rival in views
    )
    if gap > TIE_GAP:
        return AnswerComparison("wrong", f"the two tokens are at least {gap:.2f} nats apart")
    if all(rival in step.top and max(step.top.values()) > _FLAT for step, rival in views):
        return AnswerComparison("tie", f"the two tokens are {gap:.2f} nats apart")
    return None
