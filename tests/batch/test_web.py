"""URLs as people have them, on a server on 127.0.0.1 that answers only plain GETs."""

import base64
import itertools
import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest

import gpu_saliency as gs
from gpu_saliency.io.digests import digest
from gpu_saliency.io.storage import web
from gpu_saliency.io.urls import redact
from tests.batch.support import (
    command,
    encoded,
    expected_map,
    files_in,
    finish,
    make,
    make_parquet,
    make_tar,
    pixels_of,
    read_tar,
    snapshot,
    start,
    wait_for,
)

web_client = pytest.importorskip("gpu_saliency.io.storage.web_client")

OK = b"HTTP/1.0 200 OK\r\n"


def listed(site, folder, *paths):
    (folder / "urls.txt").write_text("".join(f"{site.url}{path}\n" for path in paths))
    return folder / "urls.txt"


def test_queries_and_no_extensions(run, site, out, tmp_path):
    paths = ["/a.jpg", "/b.jpg?width=640", "/photo?id=1", "/photo?id=2", "/c.jpg?sig=a%2Fb%3D"]
    site.files = {path: encoded(seed) for seed, path in enumerate(paths)}
    run(listed(site, tmp_path, *paths), "-o", out)
    assert set(site.requests.values()) == {1}
    assert len(files_in(out)) == 5
    assert files_in(out) > {"a.png", "c.png"}
    for line in gs.read_manifest(out):
        found = pixels_of(out / line["outputs"]["map"])
        np.testing.assert_array_equal(found, expected_map(encoded(line["list_line"] - 1)))
    before = [line["list_line"] for line in gs.read_manifest(out)]
    assert "5 already done" in run(listed(site, tmp_path, *paths[::-1]), "-o", out)
    assert [6 - line["list_line"] for line in gs.read_manifest(out)] == before


def test_a_url_that_is_signed_anew_or_has_expired_is_done(run, site, out):
    first, second = (f"/photo?id=1&X-Amz-Date={n}&X-Amz-Signature={n}" for n in (1, 2))
    site.files = dict.fromkeys([first, second], encoded(0))
    run(site.url + first, "-o", out)
    site.refusals[first] = [403]
    for path in (first, second):
        assert "0 images done, 1 already done" in run(site.url + path, "-o", out)


def test_no_secret_is_shown_or_stored(run, site, out, tmp_path):
    login = site.url.replace("//", "//me:SECRET@")
    site.files = dict.fromkeys(["/1.jpg?sig=SECRET&v=SECRET", "/cut.jpg?k=SECRET"], encoded(0))
    site.refusals["/2.jpg?token=SECRET"] = [403]
    urls = [login + path for path in (*site.files, *site.refusals, "/gone?key=SECRET")]
    said = run(*urls, "http://me:SECRET@/1.jpg?a=SECRET", "-o", out, status=1)
    assert "1 image done, 4 failed" in said
    assert "2.jpg: cannot open the file: the server answered 403" in said
    said += run(f"{login}/list.txt?sig=SECRET", "-o", out, status=2)
    said += run(urls[0], "-o", f"{login}/out?sig=SECRET", status=2)
    assert "SECRET" not in f"{said} {snapshot(tmp_path)}"
    assert site.logins == {f"Basic {base64.b64encode(b'me:SECRET').decode()}"}


def test_a_busy_server_is_asked_again_when_it_says_but_not_for_ever(
    run, site, out, tmp_path, monkeypatch
):
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waits.append))
    site.files = dict.fromkeys(["/1.jpg", "/2.jpg"], encoded(0))
    site.refusals = {"/1.jpg": [429] * 3, "/2.jpg": [503] * 99}
    assert "answered 503" in run(listed(site, tmp_path, *site.files), "-o", out, status=1)
    assert (files_in(out), site.requests) == ({"1.png"}, {"/1.jpg": 4, "/2.jpg": 5})
    assert waits[:3] == [1, 1, 1]


def test_lists_shards_and_tables_without_a_length(run, site, out, tmp_path):
    shard = make_tar(tmp_path / "0.tgz", {"1.jpg": encoded(1)}, "w:gz").read_bytes()
    table = make_parquet(tmp_path / "0.parquet", {"image": [encoded(2)]}).read_bytes()
    site.files = {f"/set/{n}.tgz?sig=1": shard for n in range(2)} | {"/set/2.parquet": table}
    site.files["/set/all.txt?sig=2"] = f"2.parquet\n{site.url}/set/{{0..1}}.tgz?sig=1".encode()
    run(f"{site.url}/set/all.txt?sig=2", "-o", out)
    assert files_in(out) == {"0.tar", "1.tar", "2.parquet"}
    assert "3 already done" in run(f"{site.url}/set/all.txt?sig=2", "-o", out)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("a?sv=1&se=1&sp=r&sig=1", "a?sv=1&se=2&sp=r&sig=2", True),
        ("a?Expires=1&Signature=1&Key-Pair-Id=1", "a?Expires=2&Signature=2&Key-Pair-Id=1", True),
        ("a.jpg?token=1", "a.jpg?token=2#top", True),
        ("a?x=1&y=2", "a?y=2&x=1", True),
        ("download?token=1", "download?token=2", False),
        ("download?jwt=1", "download?jwt=2", False),
        ("a.jpg?versionId=1&X-Amz-Signature=1", "a.jpg?versionId=2&X-Amz-Signature=1", False),
        ("a.jpg?s=100", "a.jpg?s=200", False),
    ],
)
def test_which_urls_are_one_input(one, other, same):
    first, second = (redact(f"https://host/{path}") for path in (one, other))
    assert (first == second) == same


@pytest.mark.parametrize("key", ["?token", ";jsessionid"])
def test_urls_whose_tokens_choose_the_file_are_two_inputs(run, site, out, tmp_path, key):
    seeds = {f"/a.jpg{key}=SECRET1": 0, f"/a.jpg{key}=SECRET2": 1}
    seeds |= {f"/b.jpg{key}=SECRET1": 2, f"/b.jpg{key}=SECRET2": 2}
    site.files = {path: encoded(seed) for path, seed in seeds.items()}
    urls = listed(site, tmp_path, *seeds)
    assert "3 images done" in run(urls, "-o", out)
    for line in gs.read_manifest(out):
        expected = expected_map(encoded(min(line["list_line"] - 1, 2)))
        np.testing.assert_array_equal(pixels_of(out / line["outputs"]["map"]), expected)
    assert "0 images done, 3 already done" in run(urls, "-o", out)
    assert "SECRET" not in str(snapshot(out))


def test_a_badly_written_url_keeps_its_secret(run, site, out, tmp_path):
    path = "/1.jpg?sig=SECRET"
    site.files = {path: encoded(0)}
    lines = [before + site.url + path for before in ("7,", "cat\t", "#", "<")]
    lines += [site.url.replace("http", "HTTP") + path, site.url.replace("//", "//[") + path]
    (tmp_path / "urls.txt").write_text("\n".join(lines))
    said = run(tmp_path / "urls.txt", "-o", out, status=1)
    assert "1 image done, 5 failed" in said
    assert "SECRET" not in f"{said} {snapshot(out)}"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:a/b@host/1.jpg", "https://host/1.jpg"),
        ("https://me:a#b@host/1@2x.jpg", "https://host/1@2x.jpg"),
        ("https://me:a@b@host/1.jpg", "https://host/1.jpg"),
        ("https://me@work:a@host/1.jpg", "https://host/1.jpg"),
        ("sftp://me:a/b@host/1.jpg", "sftp://host/1.jpg"),
        ("https://host:8080/1@2x.jpg", "https://host:8080/1@2x.jpg"),
        ("https://[::1]:8080/1@2x.jpg", "https://[::1]:8080/1@2x.jpg"),
        ("s3://bucket/a:b@2x.jpg", "s3://bucket/a:b@2x.jpg"),
    ],
)
def test_passwords_that_nobody_escaped(url, shown):
    assert redact(url) == shown


def test_a_wait_that_is_no_whole_number(run, site, out, monkeypatch):
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=lambda _: None))
    site.files, site.refusals, site.wait = {"/1.jpg": encoded(0)}, {"/1.jpg": [429]}, "0.5"
    assert "1 image done" in run(f"{site.url}/1.jpg", "-o", out)


def test_a_dataset_that_has_moved_to_a_server_takes_over_by_its_content(run, site, photos, out):
    run(make(photos, "1.jpg", "2.jpg"), "-o", out)
    site.files = {"/1.jpg": encoded(0), "/2.jpg": encoded(9)}
    site.sends_lengths = True
    assert "1 image done, 1 already done" in run(f"{site.url}/{{1,2}}.jpg", "-o", out)
    assert files_in(out) == {"1.png", "2.png", "2.jpg.png"}


def test_a_manifest_that_holds_a_session_resumes_and_does_not_show_it(run, site, out):
    """0.3.0 kept the parameters of a URL's path in its name."""
    urls = [f"{site.url}/a.jpg;s=64;jsessionid=SECRET{n}?id=1" for n in (1, 2)]
    site.files = {url.removeprefix(site.url): encoded(0) for url in urls}
    run(urls[0], "-o", out)
    old_name = urls[0].replace("?id=1", f"#{digest('id=1')}")
    manifest = out / "manifest.jsonl"
    manifest.write_text(manifest.read_text().replace(redact(urls[0]), old_name))
    assert "SECRET" in manifest.read_text()
    assert "0 images done, 1 already done" in run(urls[1], "-o", out)
    assert "SECRET" not in str(gs.read_manifest(out))


def test_a_recorded_name_is_not_fetched_without_its_query(run, site, out):
    site.files = {"/a.jpg": encoded(0)}
    said = run(redact(f"{site.url}/a.jpg?id=1"), "-o", out, status=1)
    assert "Give the original URL" in said
    with pytest.raises(gs.ImageError, match="Give the original URL"):
        gs.detect(redact(f"{site.url}/a.jpg?id=1"))
    assert not site.requests


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.csv.gz", "t.tsv", "excel.csv"])
def test_links_in_a_column(run, site, photos, out, name):
    pandas = pytest.importorskip("pandas")
    paths = ["/a,b.jpg", "/{1..2}.jpg?w=1&sig=SECRET", "/gone.jpg"]
    site.files = {"/a,b.jpg": encoded(0), "/%7B1..2%7D.jpg?w=1&sig=SECRET": encoded(1)}
    links = [*(site.url + path for path in paths), None, "near.jpg", "."]
    table = pandas.DataFrame({"caption": ['a "red", square'] * 6, "url": links})
    make(photos, "near.jpg", first_seed=4)
    if name.endswith("parquet"):
        table.to_parquet(photos / name)
    else:
        style = {"t.tsv": {"sep": "\t"}, "excel.csv": {"sep": ";", "encoding": "utf-8-sig"}}
        table.to_csv(photos / name, index=False, **style.get(name, {}))
    assert "--column" in run(photos / name, "-o", out / "unnamed", status=1)
    said = run(photos / name, "-o", out, "--column", "url", status=1)
    lines = sorted(gs.read_manifest(out), key=lambda line: line["list_line"])
    assert [(line["list_line"], line["status"]) for line in lines] == [
        (1, "ok"), (2, "ok"), (3, "error"), (5, "ok"), (6, "error"),
    ]  # fmt: skip
    assert "SECRET" not in said + str(lines)
    for line in (line for line in lines if line["status"] == "ok"):
        found = pixels_of(out / line["outputs"]["map"])
        np.testing.assert_array_equal(found, expected_map(encoded(line["list_line"] - 1)))
    assert "2 failed, 3 already done" in run(photos, "-o", out, "--column", "url", status=1)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.txt"])
def test_export_and_review_find_whole_links_and_captions(run, site, out, tmp_path, name):
    site.files = {f"/a.jpg?id={n}&sig=SECRET": encoded(n) for n in range(3)}
    urls, table = [site.url + path for path in site.files], tmp_path / name
    if name == "t.parquet":
        make_parquet(table, {"url": urls, "caption": list("012")})
    elif name == "t.csv":
        table.write_text("caption,url\n" + "".join(f"{n},{url}\n" for n, url in enumerate(urls)))
    else:
        table.write_text("\n".join(urls))
    run(table, "-o", out, "--column", "url")
    site.files["/a.jpg?id=2&sig=SECRET"] = encoded(9)

    assert "has changed" in command("export", out, "-o", tmp_path / "a.tar", status=1)
    members = read_tar(shard := (tmp_path / "a-000000.tar").read_bytes())
    found = {
        content: members.get(key.removesuffix("jpg") + "txt")
        for key, content in members.items()
        if key.endswith(".jpg")
    }
    assert found == {encoded(n): None if name == "t.txt" else b"%d" % n for n in range(2)}
    command("review", out, "-o", tmp_path / "a.html")
    assert (page := (tmp_path / "a.html").read_bytes()).count(b"No photo") == 1
    assert b"SECRET" not in shard + page


def test_an_exported_list_of_links_with_queries_can_be_run(run, site, out, tmp_path):
    site.files = {f"/photo?id={n}&sig=SECRET": encoded(n) for n in range(2)}
    source = make_parquet(tmp_path / "t.parquet", {"url": [site.url + one for one in site.files]})
    run(source, "-o", out / "0", "--column", "url")
    for step in range(2):
        command("export", out / str(step), "-o", listing := tmp_path / f"{step}.txt")
        assert "SECRET" not in listing.read_text()
        assert "2 images done" in run(listing, "-o", out / str(step + 1))
    first, last = ([(x["input"], x["objects"]) for x in gs.read_manifest(out / n)] for n in "02")
    assert first == last
    source.unlink()
    assert "0 images done, 2 failed" in run(listing, "-o", out / "3", status=1)
    assert "/photo" not in site.requests


def test_only_the_first_table_of_images_is_fetched_to_look_for_links(run, site, out, tmp_path):
    table = make_parquet(tmp_path / "t.parquet", {"left": [encoded(0)]}).read_bytes()
    site.files = dict.fromkeys(["/0.parquet", "/1.parquet"], table)
    assert "2 images done" in run(f"{site.url}/{{0..1}}.parquet", "-o", out, "--column", "left")
    assert site.requests == {"/0.parquet": 2, "/1.parquet": 1}


def test_a_table_that_cannot_give_all_its_links_is_refused(run, tmp_path, out):
    (table := tmp_path / "t.csv").write_text('text,link\n"12 inch,a.jpg\nb,b.jpg\n')
    assert "Its columns are text, link" in run(table, "-o", out, "--column", "url", status=2)
    assert "in line 3" in run(table, "-o", out, "--column", "link", status=2)


def test_detect_takes_urls_and_members_of_remote_shards(site, tmp_path):
    shard = make_tar(tmp_path / "0.tar", {"1.jpg": encoded(1)}).read_bytes()
    site.files = {"/1.jpg": encoded(1), "/0.tar?sig=1": shard}
    for path in ("/1.jpg", "/0.tar?sig=1::1.jpg"):
        assert gs.detect(site.url + path, "fasa").objects == gs.detect(encoded(1), "fasa").objects
    with pytest.raises(gs.ImageError, match=r"2.jpg': cannot open the file: .*404"):
        gs.detect(f"{site.url}/2.jpg?token=SECRET")


def test_the_program_gives_its_name(run, site, out):
    """Wikimedia answers 403 to a User-Agent that starts with "python-requests"."""
    site.files = {"/a.jpg": encoded(0)}
    run(f"{site.url}/a.jpg", "-o", out)
    assert [agent.split()[0] for agent in site.agents] == ["gpu-saliency"]


@pytest.mark.parametrize(
    ("name", "later", "status"),
    [
        ("a.jpg", b"<html>Please sign in.</html>", 0),
        ("photo", b"", 0),
        ("a.jpg", encoded(1)[:-200], 1),
        ("a.tar", b"<html>Please sign in.</html>", 1),
    ],
    ids=["login", "empty", "damaged", "shard"],
)
def test_no_later_answer_undoes_a_result(run, site, out, tmp_path, name, later, status):
    def content(seed):
        image = encoded(seed, (64 + 16 * seed, 48))
        shard = make_tar(tmp_path / "a.tar", {"1.jpg": image} | {"2.txt": bytes(20_000 * seed)})
        return shard.read_bytes() if name == "a.tar" else image

    site.files, site.sends_lengths = {f"/{name}": content(0)}, True
    run(url := f"{site.url}/{name}", "-o", out)
    before, site.files[f"/{name}"] = snapshot(out), later
    said = run(url, "-o", out, status=status)
    assert ("its earlier result is kept" if status else "1 already done") in said
    assert "result is kept" in run(url, "-o", out, "--save", "mask", status=1)
    assert snapshot(out) == before
    site.files[f"/{name}"] = content(1)
    run(url, "-o", out)
    assert [line["width"] for line in gs.read_manifest(out)] == [80]


def trickle(start):
    yield start
    while True:
        time.sleep(0.002)
        yield b"x"


@pytest.mark.parametrize(
    "beginning",
    [OK + b"\r\n" + encoded(0)[:100], OK + b"Server: "],
    ids=["content", "headers"],
)
@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [("_SLOW_SECONDS", 0.05, "under 60 kB a minute"), ("_DEADLINE_HOURS", 1e-5, "takes more than")],
)
def test_a_trickle_is_given_up(run, site, out, monkeypatch, beginning, limit, value, words):
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(web_client, limit, value)
    site.streams = {"/a.jpg": lambda: trickle(beginning)}
    assert words in run(f"{site.url}/a.jpg", "-o", out, status=1)


@pytest.mark.parametrize(
    ("name", "beginning", "words"),
    [
        ("camera", b"\r\n--frame\r\n", "not an image"),
        ("a.jpg", b"\r\n" + encoded(0), "limit of 0.003 GB"),
        ("a.tar", b"\r\n", "limit of 0.005 GB"),
        ("a.tar", b"Content-Length: 6000000\r\n\r\n", "limit of 0.005 GB"),
    ],
    ids=["webcam", "image", "shard", "stated"],
)
def test_an_endless_answer_is_given_up(run, site, out, monkeypatch, name, beginning, words):
    monkeypatch.setattr(web, "_MOST_IMAGE_BYTES", 3_000_000)
    monkeypatch.setattr(web, "_MOST_FILE_BYTES", 5_000_000)
    rest = [] if b"Length" in beginning else itertools.repeat(bytes(100_000), 2000)
    site.streams = {f"/{name}": lambda: itertools.chain([OK + beginning], rest)}
    assert words in run(f"{site.url}/{name}", "-o", out, status=1)
    assert site.sent < 50e6


def test_ctrl_c_does_not_wait_for_a_slow_server(run, site, out):
    site.files = {"/a.jpg": encoded(0)}
    run(f"{site.url}/a.jpg", "-o", out)
    site.streams = {"/a.jpg": lambda: trickle(OK + b"Server: ")}
    process = start(f"{site.url}/a.jpg", "-o", out)
    wait_for(lambda: site.sent)
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process)[0] == 130
    assert site.requests["/a.jpg"] == 2  # It would have been asked again after a minute.


def test_an_image_is_compared_by_content_where_its_server_gives_no_version(run, site, out):
    for seed, expected in [(0, "1 image done"), (0, "1 already done"), (1, "1 image done")]:
        site.files = {"/a.bmp": encoded(seed, kind="BMP")}
        assert expected in run(f"{site.url}/a.bmp", "-o", out)
    np.testing.assert_array_equal(pixels_of(out / "a.png"), expected_map(site.files["/a.bmp"]))


def test_a_slow_but_steady_download_is_finished(run, site, out, monkeypatch):
    def steady():
        yield OK + b"\r\n"
        for at in range(0, len(content), 100):
            time.sleep(0.005)
            yield content[at : at + 100]

    monkeypatch.setattr(web_client, "_SLOW_BYTES", 1)
    monkeypatch.setattr(web_client, "_SLOW_SECONDS", 0.01)
    content, site.streams = encoded(0), {"/a.jpg": steady}
    assert "1 image done" in run(f"{site.url}/a.jpg", "-o", out)
