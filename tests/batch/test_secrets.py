"""Whatever the form of a URL, no command or call shows or stores the secret that is planted in it.

A URL that can be fetched leads to this test's own server. The others are malformed.
"""

import re
import shlex
import socket
import tempfile
import traceback
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import gpu_saliency as gs
from gpu_saliency.cli import app
from tests.batch.support import encoded, make, make_parquet, make_tar, snapshot
from tests.urls import SECRET, urls_with_secrets

QUICK = "--method fasa --backend numpy"
REPORTS = [
    "export out -o results/a.csv",
    "export out -o results/a.json",
    "export out -o results/a.parquet",
    "export out -o results/a.txt",
    "export out -o results/shard.tar",
    "review out -o results/a.html",
]


class Files(dict):
    """Has these files under any folder and with any parameters."""

    def __contains__(self, path):
        return any(name in path for name in self)

    def __missing__(self, path):
        return next(content for name, content in self.items() if name in path)


@pytest.fixture
def urls(run, site, tmp_path, monkeypatch):
    """Gives the strategy for a file's URLs. The server has ok.jpg, bad.jpg and ok.tar."""
    resolve = socket.getaddrinfo

    def only_here(host, port, *rest, **options):
        assert f"http://{host}:{port}" == site.url
        return resolve(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_here)
    shard = make_tar(tmp_path / "0.tar", {"1.jpg": encoded(0), "2.jpg": b""}).read_bytes()
    site.files = Files({"ok.jpg": encoded(0), "bad.jpg": b"<html>", "ok.tar": shard})
    return lambda file: urls_with_secrets(site.url.removeprefix("http://"), file)


def said(command, url=""):
    """Return what a command prints, without the line breaks and frames that could split a word."""
    arguments = [word.replace("URL", url) for word in shlex.split(command)]
    return re.sub(r"[\s│]", "", CliRunner().invoke(app, arguments, catch_exceptions=False).output)


@pytest.mark.parametrize("table", ["urls.txt", "urls.csv", "urls.parquet"])
@settings(max_examples=2)
@given(data=st.data())
def test_a_run_and_all_that_is_made_from_it(urls, site, tmp_path, table, data):
    pytest.importorskip("pyarrow")
    files = [f"{n}{name}" for n in range(3) for name in ("ok.jpg", "bad.jpg", "ok.tar", "gone")]
    links = [f"{site.url}/ok.jpg?key={SECRET}", *(data.draw(urls(file)) for file in files)]
    with chdir(tempfile.mkdtemp(dir=tmp_path)):
        if table == "urls.parquet":
            make_parquet(Path(table), {"url": links})
        else:
            quote = '"' if table == "urls.csv" else ""
            Path(table).write_text("\n".join(["url", *(quote + link + quote for link in links)]))
        column = "" if table == "urls.txt" else "--column url"
        shown = [said(f"run {table} -o out --save map,mask {column} {QUICK}") for _ in range(2)]
        shown += map(said, REPORTS)
        shown += [repr(result) for result in gs.read_results("out")]
        Path(table).unlink()
        assert len(gs.read_manifest("out")) > len(files) / 2
        assert len(list(Path("results").iterdir())) >= len(REPORTS)
        assert SECRET not in f"{shown} {snapshot(Path())}"


@pytest.mark.parametrize(
    "command",
    [
        f"run URL -o other {QUICK}",
        f"run 1.jpg -o other --save cutout --background URL {QUICK}",
        f"run 1.jpg -o other --boxes URL {QUICK}",
        f"video URL -o other {QUICK}",
        f"video 1.jpg URL -o other {QUICK}",
        f"video 1.jpg -o other --save cutout --background URL {QUICK}",
        "export URL -o a.csv",
        "export out -o a.csv --relative-to URL --overwrite",
        "review URL -o a.html",
        "eval URL out",
        "eval out URL",
        "doctor URL",
        "URL",
    ],
)
def test_a_url_as_an_argument(run, urls, tmp_path, monkeypatch, command):
    monkeypatch.chdir(make(tmp_path, "1.jpg"))
    run("1.jpg", "-o", "out")

    @settings(max_examples=10)
    @given(st.sampled_from(["ok.jpg", "gone.txt", "gone.mp4", "gone"]).flatmap(urls))
    def check(url):
        assert SECRET not in said(command, url)

    check()
    assert SECRET not in str(snapshot(tmp_path))


@pytest.mark.parametrize(
    "call",
    [
        lambda url: gs.detect(url, "fasa", backend="numpy"),
        lambda url: gs.detect(url, len, backend="numpy"),
        lambda url: gs.thumbnail(url, (8, 8), "fasa", backend="numpy"),
        lambda url: list(gs.detect_video(url)),
        gs.read_manifest,
        lambda url: gs.metrics.evaluate([url], [url]),
    ],
    ids=["detect", "failing-method", "thumbnail", "video", "manifest", "evaluate"],
)
@given(data=st.data())
def test_results_and_tracebacks_in_python(urls, call, data):
    url = data.draw(st.sampled_from(["ok.jpg", "bad.jpg", "gone"]).flatmap(urls))
    try:
        shown = repr(call(url))
    except (ImportError, OSError, ValueError) as error:
        shown = "".join(traceback.format_exception(error))
    assert SECRET not in shown
