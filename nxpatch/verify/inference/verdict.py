"""Decides from the trials whether batching changes answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from nxpatch.report.model import Finding
from nxpatch.verify.inference.compare import TIE_GAP
from nxpatch.verify.inference.overlap import can_interleave
from nxpatch.verify.inference.prompts import LONG_PROMPT
from nxpatch.verify.inference.rounds import Batched, Trial
from nxpatch.verify.repairs import repairing

SUBJECT = "batching"
MAX_ROUNDS = 3
TOLERATED_SHARE = 1 / 8

_CROSS_TALK = "inference.cross-talk"
_DOUBTS = ("lost", "unexplained")
_FEWEST_DISTINCT = 3
# A busy host can make one pair of streams alternate by chance. Batching shows on nearly all.
_LEAST_OVERLAP = 1 / 4
_EXAMPLES = 2
_CLEARER = "Use a server that returns logprobs, or a model that can repeat a list of words."


def guilty(trials: Sequence[Trial]) -> list[Trial]:
    """The requests that show batching to be at fault; empty if nothing does."""
    rounds = _rounds(trials)
    if any(trial.other_alone for trial in trials):
        return [trial for trial in trials if trial.having("leak")]
    proven = [trial for trial in trials if trial.having("leak", "wrong")]
    doubtful = _doubtful(trials)
    # A near tie belongs to one prompt. A fault comes back with new prompts of the same shape.
    recurs = MAX_ROUNDS in Counter(trial.position for trial in doubtful).values()
    widespread = any(2 * len(_doubtful(one)) > len(one) for one in rounds)
    lost = sum(bool(trial.having("lost")) for trial in trials) > 1
    if proven or recurs or widespread or lost:
        return proven + [trial for trial in doubtful if not trial.having("leak", "wrong")]
    return []


def needs_another_round(trials: Sequence[Trial]) -> bool:
    settled = guilty(trials) or _tolerated(trials) or any(trial.other_alone for trial in trials)
    return not settled and len(_rounds(trials)) < MAX_ROUNDS


def _rounds(trials: Sequence[Trial]) -> list[Sequence[Trial]]:
    size = 1 + max((trial.position for trial in trials), default=0)
    return [trials[start : start + size] for start in range(0, len(trials), size)]


def _doubtful(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.having(*_DOUBTS)]


def _tolerated(trials: Sequence[Trial]) -> bool:
    few = len(_doubtful(trials)) <= TOLERATED_SHARE * len(trials)
    lost = any(trial.having("lost") for trial in trials)
    return few and not lost and not all(map(_doubtful, _rounds(trials)))


def cross_talk(trials: Sequence[Trial]) -> list[Finding]:
    if not (culprits := guilty(trials)):
        return []
    bad = [(trial, trial.having("leak", "wrong") or trial.having(*_DOUBTS)) for trial in culprits]
    kinds = dict.fromkeys(one.kind for _, ones in bad for one in ones)
    lines = [
        f"Batching changes answers: {len(culprits)} of {len(trials)} requests got another answer "
        f"than alone (batches: {', '.join(kinds)}).",
        *(line for trial, ones in bad[:_EXAMPLES] for line in _example(trial, ones[0])),
    ]
    return [Finding(_CROSS_TALK, "error", SUBJECT, "\n".join(lines), _cross_talk_hint())]


def _cross_talk_hint() -> str:
    """The server's model is not known, so each patch is named with what it is for."""
    patches = repairing(_CROSS_TALK)
    # The host level runs only Qwen3-VL, so a patch for one of its findings is for that model.
    for_qwen3_vl = [id for id in repairing("host.positions") if id in patches]
    hint = "Serve with --max-num-seqs 1 until this passes."
    if for_qwen3_vl:
        hint += " For Qwen3-VL on NxDI, run this on the server and restart it:"
        hint += f"\nnxpatch apply {' '.join(for_qwen3_vl)}"
    if others := [f"nxpatch show {id}" for id in patches if id not in for_qwen3_vl]:
        hint += "\n".join(["\nThese patches also repair wrong answers in a batch:", *others])
    return hint


def judge(trials: Sequence[Trial], batch_size: int, *, sees_images: bool) -> list[Finding]:
    """For rounds that ran to their end."""
    if findings := cross_talk(trials) or list(_obstacles(trials)):
        return findings
    return [_agreement(trials), *_caveats(trials, batch_size, sees_images)]


def most_at_once(trials: Sequence[Trial]) -> int:
    company = [one.company for trial in trials for one in trial.batched]
    by_chance = sum(most > 1 for most in company) < _LEAST_OVERLAP * len(company)
    return 1 if by_chance else max(company, default=0)


def _undecided(id: str, message: str, hint: str) -> Finding:
    return Finding(f"inference.{id}", "skipped", SUBJECT, message, hint, undecided=True)


def _obstacles(trials: Sequence[Trial]) -> Iterator[Finding]:
    texts = {trial.alone.text.strip() for trial in trials} - {""}
    # The requests' token limits differ, so one answer comes back at several lengths.
    distinct = [one for one in texts if not any(two.startswith(one) for two in texts - {one})]
    batched = [(trial, one) for trial in trials for one in trial.batched]
    adrift = [(trial, one) for trial, one in batched if one.outcome.kind == "adrift"]
    if len(distinct) < _FEWEST_DISTINCT:
        what = "nearly the same" if distinct else "empty"
        message = f"The answers to {len(trials)} different requests were {what}, so a mix-up in "
        hint = "Check the model's weights and chat template."
        yield _undecided("no-signal", message + "batching would not show.", hint)
    elif unsteady := [(one, one.other_alone) for one in trials if one.other_alone]:
        trial, again = unsteady[0]
        lines = [
            f"Batching cannot be judged: {len(unsteady)} of {len(trials)} requests got different "
            "answers even when asked alone, at temperature 0.",
            *_side_by_side(("first", trial.alone.text), ("again", again.text)),
        ]
        hint = (
            "Run it again with no other traffic and with greedy sampling allowed. If it persists, "
            "an answer may depend on its batch slot, which is a fault of the server."
        )
        yield _undecided("not-repeatable", "\n".join(lines), hint)
    elif most_at_once(trials) < 2:
        yield _no_overlap(trials)
    elif not _tolerated(trials):
        doubtful = _doubtful(trials)
        lines = [
            f"Batching changed the answers to {len(doubtful)} of {len(trials)} requests: more than "
            "near ties would explain, but too irregularly to prove a fault.",
            *_example(doubtful[0], doubtful[0].having(*_DOUBTS)[0]),
        ]
        yield _undecided("unclear", "\n".join(lines), _CLEARER)
    elif 2 * len(adrift) > len(batched):
        lines = [
            f"Batching changed {len(adrift)} of {len(batched)} answers, each after the model had "
            "lost its place. There a fault cannot be told from a near tie.",
            *_example(*adrift[0]),
        ]
        yield _undecided("unclear", "\n".join(lines), _CLEARER)


def _no_overlap(trials: Sequence[Trial]) -> Finding:
    if 2 * sum(can_interleave(trial.alone) for trial in trials) < len(trials):
        message = (
            "Batching cannot be shown: even alone, the answers came in too few pieces to tell "
            "whether the server works on requests together."
        )
        hint = "Let it stream, with no buffering proxy, and use a model that gives longer answers."
    else:
        message = (
            "Batching was not exercised: the token streams did not interleave, so the server took "
            "the requests one by one."
        )
        hint = "Start it with a batch size over 1 (vLLM: --max-num-seqs)."
    return _undecided("no-overlap", message, hint)


def _agreement(trials: Sequence[Trial]) -> Finding:
    shared = [one for trial in trials for one in trial.batched if one.company > 1]
    kinds = Counter(one.outcome.kind for one in shared)
    message = (
        f"{kinds['same']} of {len(shared)} answers that overlapped in batching, up to "
        f"{most_at_once(trials)} at once, are identical to the same request's answer alone."
    )
    if kinds["tie"]:
        message += f" {kinds['tie']} differ at a near tie (within {TIE_GAP} nats)."
    if kinds["adrift"]:
        message += (
            f" {kinds['adrift']} differ only after the model lost its place, as it did alone."
        )
    if known := sum(trial.request.answered_by(trial.alone.text) for trial in trials):
        message += f" The model had the known answer to {known} of {len(trials)} requests alone."
    return Finding("inference.answers-agree", "ok", SUBJECT, message)


def _caveats(trials: Sequence[Trial], batch_size: int, sees_images: bool) -> Iterator[Finding]:
    if doubtful := _doubtful(trials):
        lines = [
            f"Batching changed the answer to {len(doubtful)} of {len(trials)} requests. That is "
            "within the tolerance for near ties, and it did not come back with new prompts.",
            *_example(doubtful[0], doubtful[0].having(*_DOUBTS)[0]),
        ]
        yield Finding("inference.presumed-tie", "warning", SUBJECT, "\n".join(lines))
    if (most := most_at_once(trials)) < batch_size:
        message = f"At most {most} requests ran at once, so --batch-size {batch_size} is not shown."
        hint = "Compare it with the server's own batch size (vLLM: --max-num-seqs)."
        yield Finding("inference.smaller-batch", "warning", "--batch-size", message, hint)
    images = [trial for trial in trials if trial.request.image]
    if sees_images and images and most_at_once(images) < 2:
        message = "Batching was not exercised with images: none overlapped with another request."
        yield _undecided("no-image-overlap", message, "")
    longest = max(trial.alone.prompt_tokens or trial.request.shape.length for trial in trials)
    if longest <= LONG_PROMPT:
        message = f"Prompts over {LONG_PROMPT} tokens were not checked: the server has no room."
        yield Finding("inference.long-prompts", "skipped", "--max-model-len", message)


def _example(trial: Trial, batched: Batched) -> list[str]:
    size = trial.request.shape.image
    what = f"a {size[0]}x{size[1]} image" if size else "text"
    return [
        f"Request {trial.request.number} ({what}) in a {batched.kind} batch; "
        f"{batched.outcome.reason}:",
        *_side_by_side(("alone", trial.alone.text), ("batch", batched.answer.text)),
    ]


def _side_by_side(*labelled: tuple[str, str]) -> list[str]:
    """The texts around the place where they part."""
    one, other = (text for _, text in labelled)
    shared = takewhile(bool, map(str.__eq__, one, other))
    start = max(0, sum(shared) - 20)
    lead = "..." if start else ""
    return [f"  {label}: {lead + text[start : start + 52]!r}" for label, text in labelled]
