"""Decoders and handlers that go wrong in the ways that real servers do."""

import itertools
import random
import re
import time

from tests.support.openai_server import Decoder, Handler, HashDecoder, Token


class Faulty(HashDecoder):
    """Loses its way wherever `when(self, slot, running)` holds."""

    def __init__(self, when):
        super().__init__()
        self.when = when

    def step(self, slot, running):
        if self.when(self, slot, running):
            self.states[slot] ^= 1
        return super().step(slot, running)


class Tied(HashDecoder):
    """In company, takes the runner-up for the tenth token of the prompts that `chosen` picks."""

    def __init__(self, chosen, gap=0.1, best=-0.7):
        super().__init__()
        self.chosen, self.gap, self.best = chosen, gap, best

    def step(self, slot, running):
        token = super().step(slot, running)
        if self.lengths[slot] != 10 or not self.chosen(self.prompts[slot]):
            return token
        first, second = token.text, " rival"
        if len(running) > 1:
            first, second = second, first
            self.states[slot] ^= 1
        return Token(first, {first: self.best, second: self.best - self.gap})


class Scripted(Decoder):
    """Answers with the tokens of `script(prompt)`."""

    def __init__(self, script):
        self.script, self.tokens = script, {}

    def prefill(self, slot, prompt):
        self.tokens[slot] = iter(self.script(prompt))
        return next(self.tokens[slot], None)

    def decode(self, slots):
        return [next(self.tokens[slot], None) for slot in slots]


class Copier(Scripted):
    """A model that does as it is asked. `change(self, slots, tokens)` may spoil a decode step."""

    def __init__(self, change=lambda decoder, slots, tokens: tokens):
        super().__init__(lambda prompt: re.findall(r" ?\w+|,", prompt.text.splitlines()[-2]))
        self.change = change

    def decode(self, slots):
        return self.change(self, slots, super().decode(slots))


class Sampler(Copier):
    """Copies, unless it samples. `settings(own, oldest)` gives a slot's temperature and top-k."""

    def __init__(self, settings=lambda own, oldest: (own.temperature, own.top_k)):
        super().__init__()
        self.settings, self.prompts, self.chance = settings, {}, random.Random(0)

    def prefill(self, slot, prompt):
        self.prompts.pop(slot, None)
        self.prompts[slot] = prompt
        return super().prefill(slot, prompt)

    def decode(self, slots):
        oldest = next(prompt for slot, prompt in self.prompts.items() if slot in slots)
        tokens = super().decode(slots)
        for row, slot in enumerate(slots):
            temperature, top_k = self.settings(self.prompts[slot], oldest)
            if temperature and top_k != 1:
                tokens[row] = f" t{self.chance.randrange(1000)}"
        return tokens


class JunkAfterTie(Copier):
    """In company, takes the runner-up for its second token, and then only gives `junk()`."""

    def __init__(self, junk):
        super().__init__()
        self.junk, self.states = junk, {}

    def prefill(self, slot, prompt):
        self.states[slot] = "at the tie"
        return self.sure(super().prefill(slot, prompt))

    def decode(self, slots):
        tokens = super().decode(slots)
        return [self.changed(*pair, len(slots) > 1) for pair in zip(slots, tokens, strict=True)]

    def changed(self, slot, token, in_company):
        if self.states[slot] != "at the tie":
            return self.sure(self.junk() if self.states[slot] == "broken" else token)
        self.states[slot] = "broken" if in_company else "sound"
        return Token(";" if in_company else token, {token: -0.7, ";": -0.75})

    def sure(self, token):
        return token and Token(token, {token: -0.01, " other": -6.0})


class ShortContext(Copier):
    """Dies of a prompt over its max_context_length, as vllm-neuron does."""

    def __init__(self, longest):
        super().__init__()
        self.longest = longest

    def prefill(self, slot, prompt):
        assert self.count(prompt) <= self.longest
        return super().prefill(slot, prompt)


def sampling():
    chance = random.Random(0)
    return Scripted(lambda _: (f" t{chance.randrange(1000)}" for _ in itertools.count()))


def in_company(action):
    """A handler that does `action(handler)` in place of answering, if others are running."""

    class InCompany(Handler):
        def answer(self, job):
            if self.server.engine.running or self.server.engine.waiting:
                self.close_connection = True
                action(self)
            else:
                super().answer(job)

    return InCompany


def always(action):
    class Always(Handler):
        def answer(self, job):
            self.close_connection = True
            action(self)

    return Always


def hang(handler):
    handler.server.engine.stopped.wait()


def trickle(handler, send=lambda handler: handler.send_chunk(b": ping\n\n")):
    handler.start_stream()
    while not handler.server.engine.stopped.wait(0.05):
        send(handler)


def trickle_headers(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nServer: ")
    while not handler.server.engine.stopped.wait(0.05):
        handler.wfile.write(b"x")


def drop_midway(handler, *, cleanly=False):
    handler.start_stream()
    handler.send_token(Token(" t1"))
    time.sleep(0.01)
    if cleanly:
        handler.send_chunk(b"")


class Buffering(Handler):
    """As behind a proxy that holds each stream until it is whole."""

    wbufsize = 1 << 20


class Unchunked(Handler):
    """HTTP/1.0 with CRLF events: the stream ends when the connection does."""

    protocol_version = "HTTP/1.0"

    def start_stream(self):
        self.send_response(200)
        self.end_headers()

    def send_chunk(self, data):
        self.wfile.write(data.replace(b"\n", b"\r\n"))
