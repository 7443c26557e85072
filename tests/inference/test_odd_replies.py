"""Replies that are not what OpenAI's format promises. NXPATCH_TEST_FUZZ sets how many are tried."""

import contextlib
import io
import json
import os
import random
from types import SimpleNamespace

import pytest

from nxpatch.report.errors import BadInput
from nxpatch.report.json import render_json
from nxpatch.verify.inference.check import verify_server
from nxpatch.verify.inference.client import Answer, Client
from nxpatch.verify.session import Session
from tests.support.inference import outcome
from tests.support.openai_server import Handler, Server

pytestmark = pytest.mark.slow

INFINITE = float("inf")  # what 1e400 is read as
ODD = [
    *(None, True, -5, 0, 1, 0.5, INFINITE, -INFINITE, float("nan"), 10**400, 1 << 23),
    *("", "7", "\ud800", "\x1b[2J\0", "x" * 5000, "error", [], [None], [[1]], {}, {"a": {}}),
]


@pytest.mark.parametrize("count", [-5, 0, INFINITE, float("nan"), 10**400, "7", True, [1]])
def test_what_cannot_be_a_token_count_is_no_count(count):
    answer = Answer(0)
    answer.add({"usage": {"prompt_tokens": count, "completion_tokens": count}}, 0)
    assert (answer.prompt_tokens, answer.completion_tokens) == (None, None)


@pytest.mark.parametrize("count", [-5, INFINITE, 1 << 23])
def test_wrong_token_counts_spoil_neither_verdict_nor_figures(check, count):
    class Miscounting(Handler):
        def send_event(self, event):
            usage = {"prompt_tokens": count, "completion_tokens": count}
            super().send_event(event | {"usage": usage} if "usage" in event else event)

    report = check(Server(handler=Miscounting))
    assert outcome(report) == ("pass", [])
    for row in report.details["inference"]["throughput"]:
        assert 1 < row["tokens_per_second"] / row["requests_per_second"] < 100


def spoiled(value, chance, rate):
    if chance.random() < rate:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {key: spoiled(inner, chance, rate) for key, inner in value.items()}
    return [spoiled(one, chance, rate) for one in value] if isinstance(value, list) else value


def reply(body, chance, rate):
    if body is None:
        listing = {"data": [{"id": "m", "root": "m", "parent": None, "max_model_len": 4096}]}
        return json.dumps(spoiled(listing, chance, 0.2)).encode()
    word = f" t{len(str(body.get('messages')))}"
    top = [{"token": word, "logprob": -0.7}, {"token": "b", "logprob": -0.8}]
    logprobs = {"content": [{"token": word, "top_logprobs": top}]}
    events = [
        {"choices": [{"delta": {"content": word}, "logprobs": logprobs, "finish_reason": None}]},
        {"choices": [{"text": word, "logprobs": {"tokens": ["b"], "top_logprobs": [{"b": -1}]}}]},
        {"choices": [{"delta": {}, "finish_reason": "stop"}], "error": None},
        {"usage": spoiled({"prompt_tokens": 50, "completion_tokens": 2}, chance, rate * 10)},
    ]
    lines = (f"data: {json.dumps(spoiled(event, chance, rate))}\n\n" for event in events)
    data = "".join(lines).encode()
    if chance.random() < rate * 5:
        at = chance.randrange(len(data))
        data = data[:at] + chance.choice([b"", b"[" * 100_000, chance.randbytes(4) + data[at:]])
    return data


def test_no_reply_ends_in_a_traceback_or_a_pass(monkeypatch, brief_timing, tmp_path):
    def respond(client, session, route, body, patience):
        raw = io.BytesIO(reply(body, chance, rate))
        response = SimpleNamespace(
            status_code=400 if chance.random() < rate else 200,
            is_redirect=False,
            reason="Bad",
            raw=SimpleNamespace(
                read=lambda size, **_: raw.read(size), read1=lambda size, **_: raw.read(size)
            ),
        )
        return contextlib.nullcontext(response)

    monkeypatch.setattr(Client, "_open", respond)
    session = Session(logs=tmp_path)
    for seed in range(int(os.environ.get("NXPATCH_TEST_FUZZ", "40"))):
        chance = random.Random(seed)
        rate = chance.choice([0.0005, 0.003, 0.02, 0.1])
        try:
            report = verify_server("127.0.0.1:1", session, model=None, batch_size=2, min_speedup=2)
        except BadInput:
            continue
        assert report.status != "pass"  # nothing was streamed side by side
        json.loads(render_json(report), parse_constant=pytest.fail)
        "".join(finding.message for finding in report.findings).encode()
