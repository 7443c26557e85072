"""Sequences of calls in vllm-neuron's pattern, with what each graph must receive.

A step is the prefill of one request into any free slot, or one decode of all running requests,
slots ascending.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nxpatch.verify.host import prompts
from nxpatch.verify.host.prompts import Prompt

_SEED = 0
_RANDOM_SCHEDULES = 280
_PREFILLS = 2000  # about as many in all, however large the batches


@dataclass(frozen=True)
class Request:
    """A request as it stands at one step."""

    number: int
    prompt: Prompt
    slot: int
    generated: int = 0

    def __str__(self) -> str:
        return f"request {self.number} (slot {self.slot}, {self.prompt})"

    @property
    def tokens(self) -> list[int]:
        return [100 * self.number + self.generated] if self.generated else self.prompt.tokens

    @property
    def positions(self) -> list[int]:
        length = len(self.prompt.tokens)
        return [length + self.generated - 1] if self.generated else list(range(length))

    @property
    def top_k(self) -> int:
        return 1 + self.number % 200

    def expected(self) -> dict[str, Any]:
        """Its row of the graph's inputs, without padding."""
        row = {
            "slot": self.slot,
            "tokens": self.tokens,
            "positions": self.positions,
            "top_k": self.top_k,
        }
        if self.generated:
            rotary = max(self.prompt.rotary[-1]) + self.generated
            return row | {"attended": self.positions[0], "rotary": [[rotary]] * 3}
        return row | {
            "attended": len(self.tokens),
            "rotary": [list(axis) for axis in zip(*self.prompt.rotary, strict=True)],
            "embedded": self.prompt.image_places,
            "deepstacked": self.prompt.image_places,
        }


@dataclass(frozen=True)
class Step:
    requests: Sequence[Request]

    @property
    def graph(self) -> str:
        return "decode" if self.requests[0].generated else "prefill"

    @property
    def grids(self) -> list[list[int]]:
        return self.requests[0].prompt.grids if self.graph == "prefill" else []

    def arguments(self) -> dict[str, Any]:
        return {
            "tokens": [request.tokens for request in self.requests],
            "positions": [request.positions for request in self.requests],
            "slots": [request.slot for request in self.requests],
            "top_k": [request.top_k for request in self.requests],
            "grids": self.grids,
        }


@dataclass
class Schedule:
    batch_size: int
    steps: list[Step] = field(default_factory=list)
    running: dict[int, Request] = field(default_factory=dict)  # by slot
    admitted: int = 0

    def admit(self, prompt: Prompt, slot: int) -> Schedule:
        """Any request that had the slot has finished."""
        self.admitted += 1
        self.running[slot] = Request(self.admitted, prompt, slot)
        self.steps.append(Step([self.running[slot]]))
        return self

    def decode(self, times: int = 1) -> Schedule:
        for _ in range(times):
            self.running = {
                slot: replace(request, generated=request.generated + 1)
                for slot, request in sorted(self.running.items())
            }
            self.steps.append(Step(list(self.running.values())))
        return self


def plan(batch_sizes: Sequence[int]) -> list[Schedule]:
    """The same on every run. Simple schedules come first, because they make the clearest report."""
    schedules = [Schedule(1).admit(prompt, 0).decode(4) for prompt in prompts.PROMPTS]
    sizes = [size for size in batch_sizes if size > 1]
    schedules += [schedule for size in sizes for schedule in _simple(size)]
    chance = random.Random(_SEED)
    for size in sizes:
        count = min(_RANDOM_SCHEDULES, _PREFILLS // (size // 2 + 3)) // len(sizes)
        schedules += [_random(size, chance) for _ in range(count)]
    return schedules


def bucket_filling() -> list[Schedule]:
    return [Schedule(1).admit(prompt, 0).decode() for prompt in prompts.BUCKET_FILLING]


def _simple(size: int) -> Iterator[Schedule]:
    last = size - 1
    yield Schedule(size).admit(prompts.SHORT_TEXT, last).decode()
    yield Schedule(size).admit(prompts.LARGE_IMAGE, 0).admit(prompts.SHORT_TEXT, last).decode()
    yield Schedule(size).admit(prompts.SHORT_TEXT, last - 1).admit(prompts.LONG_TEXT, last).decode()
    yield Schedule(size).admit(prompts.LARGE_IMAGE, 0).admit(prompts.SHORT_TEXT, 0).decode()
    full = Schedule(size)
    for slot in range(size):
        full.admit(prompts.SMALL_IMAGE if slot % 2 else prompts.LONG_TEXT, slot)
    yield full.decode(4)


def _random(size: int, chance: random.Random) -> Schedule:
    schedule = Schedule(size)
    arrivals = chance.randint(1, size)
    for _ in range(3):
        free = [slot for slot in range(size) if slot not in schedule.running]
        for slot in chance.sample(free, min(arrivals, len(free))):
            schedule.admit(chance.choice(prompts.PROMPTS), slot)
        schedule.decode(chance.randint(1, 2))
        for slot in list(schedule.running):
            if chance.random() < 0.3:
                del schedule.running[slot]
        arrivals = chance.randint(0 if schedule.running else 1, 2)
    return schedule
