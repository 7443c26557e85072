"""What a server said to one request, and when."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

FaultKind = Literal["unreachable", "status", "broken", "malformed", "stalled"]

_REASONING_AND_CONTENT = ("reasoning_content", "reasoning", "content")
_MASKED = -1000.0  # some servers give -9999 for each token that greedy sampling rules out


class Fault(Exception):
    """A request that got no whole answer."""

    def __init__(self, kind: FaultKind, detail: str, status: int = 0) -> None:
        super().__init__(detail)
        self.kind, self.detail, self.status = kind, detail, status

    @property
    def refusal(self) -> bool:
        """The server is well, but does not take this request."""
        return self.status in (400, 404, 405, 413, 415, 422, 501)


@dataclass(frozen=True)
class Step:
    token: str
    top: dict[str, float]  # log probabilities of the likeliest tokens


@dataclass
class Answer:
    sent: float  # these times are from time.monotonic()
    ended: float = 0.0
    arrivals: list[float] = field(default_factory=list)  # one for each piece of text
    text: str = ""
    steps: list[Step] = field(default_factory=list)  # empty without logprobs
    finish_reason: str = ""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @property
    def tokens(self) -> int:
        return self.completion_tokens or len(self.arrivals)

    def add(self, event: Any, now: float) -> None:
        """Take in one streamed event, or a whole response, of either completions route."""
        if event.get("error") or event.get("object") == "error":
            raise Fault("broken", f"an error in the stream: {error_text(event)}")
        if (usage := event.get("usage")) and usage.get("prompt_tokens"):
            self.prompt_tokens = int(usage["prompt_tokens"])
            self.completion_tokens = int(usage.get("completion_tokens") or 0)
        for choice in event.get("choices") or ():
            message = choice.get("delta") or choice.get("message") or {}
            *thoughts, content = (message.get(key) or "" for key in _REASONING_AND_CONTENT)
            if piece := max(thoughts) + content + (choice.get("text") or ""):
                self.text += piece
                self.arrivals.append(now)
            self.steps += _steps(choice.get("logprobs") or {})
            self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)
        if self.finish_reason in ("abort", "error"):
            raise Fault("broken", f"an answer that ended in {self.finish_reason!r}")


def error_text(document: Any) -> str:
    """The message in an error body, as OpenAI, vLLM and FastAPI lay it out."""
    for key in ("error", "message", "detail"):
        if isinstance(document, dict) and document.get(key):
            document = document[key]
    return str(document)


def _steps(logprobs: Any) -> list[Step]:
    rows = [
        (entry["token"], {one["token"]: one["logprob"] for one in entry.get("top_logprobs") or ()})
        for entry in logprobs.get("content") or ()
    ] or zip(logprobs.get("tokens") or (), logprobs.get("top_logprobs") or (), strict=False)
    return [
        Step(
            str(token),
            {text: p for text, p in (top or {}).items() if p is not None and p > _MASKED},
        )
        for token, top in rows
    ]
