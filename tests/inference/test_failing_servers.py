"""Servers that crash, hang, refuse or talk nonsense."""

import functools
import socket

import pytest

from nxpatch.verify.inference import rounds
from nxpatch.verify.inference.check import verify_server
from nxpatch.verify.session import Session
from tests.support import faulty_servers as faults
from tests.support.cli import nxpatch
from tests.support.inference import message, outcome
from tests.support.openai_server import Server

pytestmark = pytest.mark.slow


def quick(**options):
    return Server(step_seconds=0.0005, max_model_len=128, **options)


def test_an_engine_that_dies_in_a_batch_fails_with_its_reason(check):
    def crash(decoder, slot, running):
        assert len(running) < 2, "expected 25 inputs"

    report = check(quick(decoder=faults.Faulty(crash)))
    assert outcome(report) == ("fail", ["crash"])
    assert "expected 25 inputs" in message(report, "crash")
    assert "batch 1 of" in message(report, "crash")


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda handler: None, ("fail", ["crash"])),
        (faults.drop_midway, ("fail", ["crash"])),
        (functools.partial(faults.drop_midway, cleanly=True), ("fail", ["crash"])),
        (lambda handler: handler.refuse(500, "boom"), ("fail", ["server-error"])),
        (lambda handler: handler.refuse(400, "bad shape"), ("fail", ["server-error"])),
        (lambda handler: handler.refuse(429, "slow down"), ("unknown", ["rate-limited"])),
    ],
    ids=["no reply", "dropped", "cut short", "500", "400", "429"],
)
def test_a_request_that_fails_only_in_company(check, action, expected):
    assert outcome(check(quick(handler=faults.in_company(action)))) == expected


@pytest.mark.parametrize("action", [faults.hang, faults.trickle])
def test_a_hang_in_a_batch_fails_without_a_timeout(check, monkeypatch, action):
    monkeypatch.setattr(rounds, "LEAST_PATIENCE", 1.0)
    report = check(quick(handler=faults.in_company(action)), timeout=None)
    assert outcome(report) == ("fail", ["hang"])


@pytest.mark.parametrize("action", [faults.hang, faults.trickle, faults.trickle_headers])
def test_the_timeout_ends_the_process(action):
    with Server(handler=faults.always(action)) as server:
        result = nxpatch("verify", "--url", server.url, "--timeout", "1", timeout=60)
    assert result.code == 3
    assert result.only("verify.timeout")


def test_wrong_answers_are_reported_even_if_the_server_then_dies(check):
    def spoil_then_crash(decoder, slot, running):
        assert len(running) < 2 or len(server.requests) < 36
        return len(running) > 1

    server = Server(faults.Faulty(spoil_then_crash))
    assert outcome(check(server)) == ("fail", ["cross-talk", "crash"])


def test_an_endless_stream_is_cut_off(check):
    def flood(handler):
        faults.trickle(handler, lambda handler: handler.send_chunk(b"x" * (2 << 20)))

    report = check(Server(handler=faults.always(flood)))
    assert "over 4 MiB" in message(report, "crash")


@pytest.mark.parametrize("body", ["<html>", [1], {"choices": [7]}, {"choices": [{"text": 5}]}])
def test_another_kind_of_server_is_unknown(check, body):
    server = Server(handler=faults.always(lambda handler: handler.reply(200, body)))
    assert outcome(check(server)) == ("unknown", ["not-understood"])


@pytest.mark.parametrize(
    ("status", "expected"),
    [(500, ("fail", ["server-error"])), (503, ("unknown", ["unreachable"]))],
)
def test_errors_from_the_start(check, status, expected):
    server = Server(handler=faults.always(lambda handler: handler.refuse(status, "no")))
    assert outcome(check(server)) == expected


def test_nothing_listening_is_unknown():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{reserved.getsockname()[1]}"
        report = verify_server(url, Session(), model=None, batch_size=4, min_speedup=None)
    assert outcome(report) == ("unknown", ["unreachable"])
    assert "Connection refused" in message(report, "unreachable")
