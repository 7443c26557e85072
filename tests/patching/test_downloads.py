"""Patches from a URL, served on loopback."""

import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nxpatch.patching.definition import download
from tests.support.patching import core_diff, done, patch_folder, returning, sha256

pytestmark = pytest.mark.slow

FIX = core_diff(1, 100).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        answers = self.server.answers
        answer = answers[min(self.server.requests, len(answers) - 1)]
        self.server.requests += 1
        if answer in ("redirect", "slow headers"):
            return self.stall(answer)
        self.send_response(answer if isinstance(answer, int) else 200)
        if answer == "cut":
            self.send_header("Content-Length", "1000")
        self.end_headers()
        try:
            if isinstance(answer, bytes):
                self.wfile.write(answer)
            while answer in ("endless", "trickle"):
                self.wfile.write(b"x" * (1 << 16 if answer == "endless" else 1))
                time.sleep(0.02 * (answer == "trickle"))
            if answer == "silent":
                self.rfile.read()
        except OSError:
            pass

    def stall(self, answer):
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.0 302 Found\r\nLocation: /next\r\nX: ")
            self.wfile.write(b"\r\n\r\n" * (answer == "redirect"))
            for _ in range(200):
                self.wfile.write(b"x")
                time.sleep(0.02)
            self.server.heard_out = True

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.requests, server.heard_out = [FIX], 0, False
        server.url = f"http://127.0.0.1:{server.server_port}/pull/7.diff"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_diff_from_a_url_is_cached_for_offline_use(demo, server):
    done(demo.apply(f"{server.url}?token=hush", sha256=sha256(FIX).upper()))
    assert (demo.states(), demo.core.read_text()) == ({"7": "applied"}, returning(1, 100))
    assert not any(b"hush" in one.read_bytes() for one in demo.store.rglob("*") if one.is_file())
    done(demo.revert(server.url))
    done(demo.apply(server.url, sha256=sha256(FIX), id="named"))
    assert (demo.states(), server.requests) == ({"named": "applied"}, 1)


def test_a_damaged_cache_is_fetched_again(demo, server):
    done(demo.apply(server.url, sha256=sha256(FIX), dry_run=True))
    (download.cache_folder() / "downloads" / sha256(FIX)).write_text(core_diff(1, 666))
    done(demo.apply(server.url, sha256=sha256(FIX)))
    assert demo.core.read_text() == returning(1, 100)


def test_whole_files_from_urls(demo, server):
    server.answers = [b"A = 1\n", b"B = 1\n"]
    changes = [
        {"path": path, "file": server.url, "sha256": sha256(data)}
        for path, data in zip(("demo/core.py", "demo/old.py"), server.answers, strict=True)
    ]
    done(demo.apply(patch_folder(demo.work, "card", changes)))
    assert (demo.core.read_text(), (demo.site / "demo/old.py").read_text()) == (
        "A = 1\n",
        "B = 1\n",
    )


def test_a_url_without_a_pin_is_never_fetched(demo, server):
    folder = patch_folder(demo.work, "card", [{"diff": server.url}])
    demo.refused("usage", lambda: demo.apply(server.url), code=2)
    demo.refused("usage", lambda: demo.apply(server.url, sha256="abc"), code=2)
    demo.refused("input.invalid", lambda: demo.apply(folder), code=2)
    assert server.requests == 0


def test_passing_faults_are_retried(demo, server):
    server.answers = [503, "cut", FIX]
    done(demo.apply(server.url, sha256=sha256(FIX)))


def test_the_body_of_a_redirect_is_not_read(demo, server):
    server.answers = ["redirect", FIX]
    done(demo.apply(server.url, sha256=sha256(FIX)))
    assert not server.heard_out


@pytest.mark.parametrize(
    ("answer", "id", "code", "requests"),
    [
        (b"<html>Sign in", "patch.hash-mismatch", 1, 1),
        (404, "download.failed", 3, 1),
        (500, "download.failed", 3, 3),
        ("silent", "download.failed", 3, 3),
        ("trickle", "download.failed", 3, 1),
        ("slow headers", "download.failed", 3, 1),
        ("redirect", "download.failed", 3, 31),
        ("endless", "input.too-large", 2, 1),
    ],
)
def test_a_bad_download_changes_nothing(demo, server, monkeypatch, answer, id, code, requests):
    if answer == "silent":
        monkeypatch.setattr(download, "SILENCE_SECONDS", 0.3)
    if answer in ("trickle", "slow headers"):
        monkeypatch.setattr(download, "TOTAL_SECONDS", 0.3)
    server.answers = [answer]
    demo.refused(id, lambda: demo.apply(server.url, sha256=sha256(FIX)), code)
    assert (server.requests, server.heard_out) == (requests, False)
    assert not (download.cache_folder() / "downloads").exists()


def test_sync_takes_a_url_with_its_hash(demo, server):
    demo.listing({"url": server.url, "sha256": sha256("other"), "id": "theirs"})
    demo.refused("patch.hash-mismatch", demo.sync)
    demo.listing({"url": server.url, "sha256": sha256(FIX), "id": "theirs"})
    done(demo.sync())
    assert (demo.states(), demo.core.read_text()) == ({"theirs": "applied"}, returning(1, 100))
