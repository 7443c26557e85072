"""What the check concludes about servers that answer every request."""

import random
from dataclasses import replace

import pytest

from nxpatch.verify.inference import rounds
from tests.support.faulty_servers import (
    Buffering,
    Copier,
    Faulty,
    JunkAfterTie,
    Sampler,
    Scripted,
    Tied,
    always,
    sampling,
)
from tests.support.inference import message, outcome
from tests.support.openai_server import Server

pytestmark = pytest.mark.slow

LONG = {"buckets": [4096]}


def has_image(decoder, slots):
    return any(decoder.prompts[slot].images for slot in slots)


def joined_late(decoder, slot, running):
    """It has just joined requests that are well under way."""
    return decoder.lengths[slot] == 1 and any(decoder.lengths[other] > 15 for other in running)


FAULTS = {
    "always": lambda d, slot, running: len(running) > 1,
    "full batch": lambda d, slot, running: len(running) == 4,
    "gap in the slots": lambda d, slot, running: len(running) > 1 and slot != running.index(slot),
    "three of four": lambda d, slot, running: len(running) == 3,
    "staggered": joined_late,
    "beside an image": lambda d, slot, running: has_image(d, set(running) - {slot}),
    "image only": lambda d, slot, running: len(running) > 1 and has_image(d, [slot]),
    "late": lambda d, slot, running: len(running) > 1 and d.lengths[slot] == 45,
    "last slot": lambda d, slot, running: slot == 3,
    "long prompt": lambda d, slot, running: len(running) > 1 and d.count(d.prompts[slot]) > 1010,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_cross_talk_fails(check, fault):
    report = check(Server(Faulty(FAULTS[fault]), vision="image" in fault), **LONG)
    assert outcome(report) == ("fail", ["cross-talk"])
    assert not report.details["inference"]["throughput"]


def test_one_answer_with_a_neighbours_words_fails_at_once(check):
    def leak(decoder, slots, tokens):
        if len(slots) == 4 and not hasattr(decoder, "leaked"):
            decoder.leaked = list(decoder.tokens[slots[1]])
            decoder.tokens |= {slot: iter(decoder.leaked) for slot in slots[:2]}
        return tokens

    report = check(Server(Copier(leak)))
    assert outcome(report) == ("fail", ["cross-talk"])
    assert "1 of 8 requests" in message(report, "cross-talk")
    assert "holds the words of request" in message(report, "cross-talk")


def test_a_known_answer_that_was_right_alone_counts(check):
    def garble(decoder, slots, tokens):
        return [
            " um" if slot == 3 and token == "," else token
            for slot, token in zip(slots, tokens, strict=True)
        ]

    report = check(Server(Copier(garble)))
    assert outcome(report) == ("fail", ["cross-talk"])
    assert "had the known answer alone" in message(report, "cross-talk")


def test_a_model_that_copies_is_credited(check):
    report = check(Server(Copier()))
    assert outcome(report) == ("pass", [])
    assert "known answer to 8 of 8" in message(report, "answers-agree")
    assert replace(report, strict=True).status == "pass"


def test_junk_that_agrees_with_itself_is_no_clean_pass(check):
    report = check(Server())
    assert (report.status, replace(report, strict=True).status) == ("pass", "fail")
    assert "8 of 8 text requests" in message(report, "no-known-answer")


def test_junk_for_images_alone_is_no_clean_pass(check):
    copy = Copier().script
    decoder = Scripted(lambda p: [f" t{len(p.images[0])}"] * 30 if p.images else copy(p))
    report = check(Server(decoder, vision=True))
    assert "3 of 3 image requests" in message(report, "no-known-answer")


def test_a_weak_model_that_starts_the_list_passes_cleanly(check):
    copy = Copier().script
    report = check(
        Server(Scripted(lambda prompt: [" Sure", ": ", *copy(prompt)[:9], *" and so on"]))
    )
    assert replace(report, strict=True).status == "pass"


@pytest.mark.parametrize("junk", [lambda: "!", lambda: f" t{random.random()}"], ids=["!", "words"])
def test_a_near_tie_does_not_excuse_the_junk_after_it(check, junk):
    report = check(Server(JunkAfterTie(junk), logprobs=True))
    assert outcome(report) == ("fail", ["cross-talk"])


def test_requests_that_keep_their_own_sampling_pass(check):
    report = check(Server(Sampler()))
    assert replace(report, strict=True).status == "pass"
    assert "own temperature and top-k" in message(report, "sampling")


MIX_UPS = {
    "both": lambda own, oldest: (oldest.temperature, oldest.top_k),
    "temperature": lambda own, oldest: (oldest.temperature, own.top_k),
    "top-k": lambda own, oldest: (own.temperature, oldest.top_k),
    "only ever greedier": lambda own, oldest: (min(own.temperature, oldest.temperature), own.top_k),
}


@pytest.mark.parametrize("mix_up", MIX_UPS)
def test_requests_that_get_each_others_sampling_fail(check, mix_up):
    assert outcome(check(Server(Sampler(MIX_UPS[mix_up])))) == ("fail", ["sampling-mixed"])


def test_a_server_without_top_k_is_checked_by_temperature(check):
    report = check(Server(Sampler(MIX_UPS["both"]), rejects=("top_k",)))
    assert outcome(report) == ("fail", ["sampling-mixed"])
    ignoring = check(Server(Sampler(lambda own, _: (own.temperature, 0))))
    assert message(ignoring, "sampling").endswith("kept their own temperature.")


def test_a_server_that_never_samples_is_not_credited_with_it(check):
    assert "not checked" in message(check(Server(Copier())), "sampling")


def test_near_ties_pass_where_logprobs_show_them(check):
    report = check(Server(Tied(lambda prompt: True), logprobs=True))
    assert outcome(report) == ("pass", [])
    assert "differ at a near tie" in message(report, "answers-agree")


def first_long_prompt():
    seen = []

    def chosen(prompt):
        if not seen and len(prompt.text.split()) > 200:
            seen.append(prompt)
        return prompt in seen

    return chosen


def test_one_flip_fails_where_logprobs_show_no_tie(check):
    report = check(Server(Tied(first_long_prompt(), gap=3.0), logprobs=True), **LONG)
    assert outcome(report) == ("fail", ["cross-talk"])
    assert "3.00 nats" in message(report, "cross-talk")


def test_one_flip_without_logprobs_passes_after_a_clean_round(check):
    report = check(Server(Tied(first_long_prompt())), **LONG)
    assert outcome(report) == ("pass", [])
    assert "1 of 16 requests" in message(report, "presumed-tie")


def test_a_flat_distribution_excuses_nothing(check):
    report = check(Server(Tied(lambda prompt: True, best=-8.0), logprobs=True))
    assert outcome(report) == ("fail", ["cross-talk"])


def test_a_server_that_serialises_is_unknown_and_misses_the_speedup(check):
    report = check(Server(slots=1), paced_alone=True)
    assert outcome(report) == ("unknown", ["no-overlap"])
    assert "one by one" in message(report, "no-overlap")
    gated = check(Server(slots=1, max_model_len=100), min_speedup=50)
    assert outcome(gated) == ("fail", ["no-overlap", "too-slow"])


@pytest.mark.parametrize(
    "options",
    [{"slots": 1, "step_seconds": 0}, {"handler": Buffering}],
    ids=["instant", "buffered"],
)
def test_bursts_are_no_evidence_of_overlap(check, options):
    assert outcome(check(Server(**options))) == ("unknown", ["no-overlap"])


def test_one_pair_that_alternates_by_chance_is_no_evidence_of_overlap(check, monkeypatch):
    by_chance = iter((2, 2))
    monkeypatch.setattr(
        rounds, "count_at_once", lambda answers: [next(by_chance, 1) for _ in answers]
    )
    assert outcome(check(Server(slots=1))) == ("unknown", ["no-overlap"])


def test_a_smaller_batch_than_asked_for_is_told(check):
    report = check(Server(slots=2))
    assert outcome(report) == ("pass", [])
    assert "so --batch-size 4 is not shown" in message(report, "smaller-batch")


def test_a_server_that_samples_is_unknown(check):
    assert outcome(check(Server(sampling()))) == ("unknown", ["not-repeatable"])


@pytest.mark.parametrize(("tokens", "word"), [([], "empty"), ([" ok"] * 30, "the same")])
def test_answers_that_say_nothing_are_unknown(check, tokens, word):
    report = check(Server(Scripted(lambda prompt: tokens)))
    assert outcome(report) == ("unknown", ["no-signal"])
    assert word in message(report, "no-signal")


def test_one_answer_cut_at_different_lengths_says_nothing(check):
    report = check(Server(Scripted(lambda prompt: [" ok"] * 1000)))
    assert outcome(report) == ("unknown", ["no-signal"])


def test_a_lost_model_does_not_excuse_most_answers(check):
    copied = {}

    def ramble(decoder, slots, tokens):
        """After five words, it writes what depends on the batch."""
        for slot in slots:
            copied[decoder.tokens[slot]] = copied.get(decoder.tokens[slot], 0) + 1
        return [
            token if copied[decoder.tokens[slot]] < 10 else " " + "u" * len(slots)
            for slot, token in zip(slots, tokens, strict=True)
        ]

    report = check(Server(Copier(ramble)))
    assert outcome(report) == ("unknown", ["unclear"])
    assert "lost its place" in message(report, "unclear")


def test_answers_too_short_to_interleave_are_not_blamed_on_the_batch_size(check):
    report = check(Server(Scripted(lambda prompt: prompt.text.split()[:2])), paced_alone=True)
    assert outcome(report) == ("unknown", ["no-overlap"])
    assert "too few pieces" in message(report, "no-overlap")


def test_a_server_that_does_not_stream_has_not_crashed(check):
    def whole(handler):
        text = handler.body["messages"][0]["content"]
        handler.reply(200, {"choices": [{"message": {"content": str(text)[:200]}}]})

    report = check(Server(handler=always(whole)), paced_alone=True)
    assert outcome(report) == ("unknown", ["no-overlap"])
    assert "too few pieces" in message(report, "no-overlap")
