import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from gpu_saliency.batch import runner
from gpu_saliency.cli import app
from tests.batch.support import InlinePool


@pytest.fixture
def run(monkeypatch):
    """Call the command in this process, check its exit status and return what it printed."""
    monkeypatch.setattr(runner, "LocalPool", InlinePool)

    def call(*arguments, status=0, method="fasa"):
        defaults = ["--backend", "numpy", *(["--method", method] if method else [])]
        result = CliRunner().invoke(
            app, ["run", *defaults, *map(str, arguments)], catch_exceptions=False
        )
        assert status in (None, result.exit_code), result.output
        return result.output

    return call


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def site(monkeypatch):
    """Serves its `files` by path and query, with no length. A path may have `refusals` first.

    `streams` has the raw pieces of other answers, of which `sent` counts the bytes.
    """
    pytest.importorskip("requests")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(files={}, refusals={}, requests=Counter(), logins=set(), wait="1")
    site.sends_lengths, site.streams, site.sent, site.agents = False, {}, 0, set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests[self.path] += 1
            site.logins.add(self.headers["Authorization"])
            site.agents.add(self.headers["User-Agent"])
            if self.path in site.streams:
                with suppress(OSError):
                    for piece in site.streams[self.path]():
                        site.sent += self.wfile.write(piece)
                return
            refusals = site.refusals.get(self.path)
            status = refusals.pop() if refusals else 200 if self.path in site.files else 404
            self.send_response(status)
            self.send_header("Retry-After", "0" if status != 429 else site.wait)
            if "cut" in self.path:
                self.send_header("Content-Length", "99999")
            elif site.sends_lengths and status == 200:
                self.send_header("Content-Length", str(len(site.files[self.path])))
            self.end_headers()
            self.wfile.write(site.files[self.path] if status == 200 else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()
