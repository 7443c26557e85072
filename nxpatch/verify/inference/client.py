"""Speaks HTTP to an OpenAI-compatible server."""

from __future__ import annotations

import contextlib
import json
import textwrap
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import requests
import urllib3

from nxpatch.verify.inference.address import Address, api_key
from nxpatch.verify.inference.answer import Answer, Fault, error_text

MAX_RESPONSE_BYTES = 4 << 20
_CONNECT_SECONDS = 10.0


class Client:
    """Its calls block for as long as a server trickles, so `Traffic` makes them in threads."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.key = api_key()

    def models(self, patience: float, abandoned: threading.Event) -> Any:
        with self._exchange("models", None, patience) as response:
            return json.loads(b"".join(_chunks(response, abandoned)))

    def complete(
        self,
        route: str,
        body: Mapping[str, Any],
        patience: float,
        abandoned: threading.Event,
        on_text: Callable[[Answer], None],
    ) -> Answer:
        answer = Answer(sent=time.monotonic())
        with self._exchange(route, body, patience) as response:
            whole = False
            for event, now in _events(_chunks(response, abandoned)):
                if event == b"[DONE]":
                    whole = True
                    break
                answer.add(json.loads(event), now)
                on_text(answer)
            if not (whole or answer.finish_reason):
                raise Fault("broken", "a stream that ended with no finish_reason and no [DONE]")
        answer.ended = time.monotonic()
        return answer

    @contextlib.contextmanager
    def _exchange(
        self, route: str, body: Mapping[str, Any] | None, patience: float
    ) -> Iterator[requests.Response]:
        try:
            with requests.Session() as session, self._open(session, route, body, patience) as reply:
                if reply.status_code != 200:
                    raise Fault("status", _status_text(reply), reply.status_code)
                yield reply
        except Fault as fault:
            raise Fault(fault.kind, self._quotable(fault.detail), fault.status) from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise self._network_fault(error, patience) from None
        except (ValueError, TypeError, AttributeError, KeyError, OverflowError, RecursionError):
            raise Fault("malformed", "a reply that is not in OpenAI's format") from None

    def _open(
        self, session: requests.Session, route: str, body: Any, patience: float
    ) -> requests.Response:
        # Even with redirects off, requests would read a redirect's whole body.
        session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
        return session.request(
            "GET" if body is None else "POST",
            self.address.route(route),
            json=body,
            headers={"Accept-Encoding": "identity"},  # compression holds tokens back
            # As `auth` and not as a header, which ~/.netrc would override.
            auth=self._authorise if self.key and not self.address.base.username else None,
            proxies=dict.fromkeys(("http", "https", "all"), "") if self.address.local else None,
            timeout=(min(patience, _CONNECT_SECONDS), patience),
            allow_redirects=False,
            stream=True,
        )

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.key}"
        return request

    def _network_fault(self, error: BaseException, patience: float) -> Fault:
        if isinstance(error, (requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError)):
            return stalled(patience)
        connected = not isinstance(error, requests.RequestException) or any(
            isinstance(cause, urllib3.exceptions.ProtocolError) for cause in error.args
        )
        while cause := error.__cause__ or error.__context__:
            error = cause
        reason = self._quotable(getattr(error, "strerror", None) or str(error))
        if connected:
            return Fault("broken", "a connection that closed before the answer ended")
        return Fault("unreachable", f"no connection ({reason})")

    def _quotable(self, text: str) -> str:
        """Servers quote a wrong key back."""
        text = text.replace(self.key, "REDACTED") if self.key else text
        return textwrap.shorten(text[:2000], 300, placeholder=" ...").rstrip(".")


def stalled(patience: float) -> Fault:
    return Fault("stalled", f"no whole answer in {patience:.0f} s")


def _status_text(response: requests.Response) -> str:
    status = f"HTTP {response.status_code}"
    if response.is_redirect:
        return f"{status}, a redirect to {response.headers['Location'].partition('?')[0]}"
    text = response.raw.read(1 << 16, decode_content=True).decode(errors="replace")
    with contextlib.suppress(ValueError):
        text = error_text(json.loads(text))
    return f"{status}: {response.reason if text.lstrip()[:1] in ('', '<') else text}"


def _chunks(response: requests.Response, abandoned: threading.Event) -> Iterator[bytes]:
    """Data as soon as it comes. `iter_content` waits for a full block unless it is chunked."""
    size = 0
    while not abandoned.is_set() and (chunk := response.raw.read1(1 << 16, decode_content=True)):
        size += len(chunk)
        if size > MAX_RESPONSE_BYTES:
            raise Fault("broken", f"a reply of over {MAX_RESPONSE_BYTES >> 20} MiB")
        yield chunk


def _events(chunks: Iterator[bytes]) -> Iterator[tuple[bytes, float]]:
    """Each server-sent event and when it came; or the whole body, if it was not streamed."""
    pending, other, streamed = b"", [], False
    for chunk in chunks:
        now = time.monotonic()
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            if not line.startswith(b"data:"):
                other.append(line)
            elif data := line[5:].strip():
                streamed = True
                yield data, now
    if pending.strip() in (b"data: [DONE]", b"data:[DONE]"):
        yield b"[DONE]", time.monotonic()
    elif not streamed and (body := b"\n".join([*other, pending]).strip()):
        yield body, time.monotonic()
        yield b"[DONE]", time.monotonic()  # a body that was cut short would not have parsed
