"""The review page, in headless Chromium."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from tests.batch.support import (
    command,
    copies_of_line,
    encoded,
    make,
    make_parquet,
    make_tar,
    picture,
    pixels_of,
)

MARKUP = """<img src=x onerror="document.title='ran'">'" $(true) &amp; <!--"""
CAPTION = "</p></script><script>document.title='ran'</script>" + "w" * 300
# The page is put in frames, because a headless window cannot be as narrow as a phone.
HARNESS = """<meta charset=utf-8>
<iframe width=1280 height=800 srcdoc="PAGE"></iframe><iframe width=360 height=700 srcdoc="PAGE">
</iframe><script>
onload = () => document.body.textContent = JSON.stringify([0, 1].map(number => {
  const page = frames[number].document, all = name => [...page.querySelectorAll(name)];
  const texts = name => all(name).map(element => element.textContent);
  const slider = page.getElementById("slider");
  slider.value = THRESHOLD;
  slider.dispatchEvent(new Event("input"));
  all("details").forEach(details => details.open = true);
  return {
    title: page.title, kept: texts("#kept")[0], commands: texts("code"), names: texts(".name"),
    captions: texts(".caption"), causes: texts("summary"), dropped: texts(".dropped .name"),
    widths: all("img").map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  };
}));
</script>"""


def in_chromium(page, threshold):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    harness = HARNESS.replace("THRESHOLD", str(threshold))
    harness = harness.replace("PAGE", html.escape(page.read_text("utf-8")))
    (file := page.with_name("harness.html")).write_text(harness, "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    options = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={page.parent}/profile"]
    dump = subprocess.run(
        [browser, *options, file.as_uri()], capture_output=True, check=True, timeout=200
    )
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dump.stdout.decode())[1]))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags = path.read_text("utf-8"), []
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(dict(attributes))

    def values(self, attribute):
        return [tag[attribute] for tag in self.tags if attribute in tag]


def test_the_page_in_a_browser(run, photos, tmp_path):
    name, out = f"{MARKUP}.jpg", tmp_path / "the $out"
    (make(photos, name, "long" * 50 + ".jpg") / f"{MARKUP}.txt").write_text(CAPTION)
    Image.new("RGB", (40, 30), "grey").save(photos / "flat.png")
    members = {"0.jpg": encoded(4), "0.txt": b"in a shard", "1.jpg": b"<a>", "2.jpg": b"<b>"}
    make_tar(photos / "a.tar", members)
    make_parquet(photos / "b.parquet", {"image": [encoded(5), b""], "TEXT": ["in a table", ""]})
    run(photos, "-o", out, status=1)
    lines = [line for line in gs.read_manifest(out) if line["width"]]
    lines.sort(key=lambda line: line["confidence"])
    command("review", out, "-o", tmp_path / "a.html", "--where", "input != '$\"'")

    laptop, phone = in_chromium(tmp_path / "a.html", 0.07)
    assert laptop == phone
    assert (laptop["title"], laptop["overflow"]) == (f"Review of {out}", 0)
    assert laptop["names"] == [line["input"].removeprefix(f"{photos}/") for line in lines]
    assert {CAPTION, "in a shard", "in a table"} < set(laptop["captions"])
    assert laptop["widths"] == [line["width"] for line in lines]
    assert [cause[:19] for cause in laptop["causes"]] == [
        "2 not an image in a",
        "1 the file is empty",
    ]
    assert (laptop["kept"], laptop["dropped"]) == ("4 of 5 (80.0%)", ["flat.png"])
    for shown, count in zip(laptop["commands"], ["4 images", "1 image "], strict=True):
        _, *arguments = shlex.split(shown)
        arguments[3] = tmp_path / arguments[3]
        assert arguments[-1].endswith(" 0.07")
        assert f"Wrote {count}" in command(*arguments)


@pytest.mark.parametrize("save", ["map", "mask", "cutout", "none"])
def test_a_thumbnail_has_a_line_around_its_object(run, photos, out, tmp_path, save):
    run(make(photos, "a.png", size=(512, 384)), "-o", out, "--save", save)
    command("review", out, "-o", tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    [address], links = page.values("src"), page.values("href")
    assert not links
    assert address.startswith("data:")
    with urlopen(address) as file:
        red, green, _ = pixels_of(file.read()).astype(int).transpose(2, 0, 1)
    assert "No outlines" not in page.text
    line, square = (
        np.argwhere((green > 150) & (green > red + 60)),
        np.argwhere(picture(0, (512, 384))[..., 1] == 30),
    )
    for end in (np.min, np.max):
        np.testing.assert_allclose(end(line, axis=0), end(square, axis=0) / 2, atol=2)


def test_rare_confidences_are_shown_and_every_image_is_counted(run, photos, out, tmp_path):
    run(make(photos, "a.jpg"), "-o", out)
    confidences = [0.97] * 1000 + [0.0, 0.29, 0.57, 1.0]
    copies_of_line(out, [{"confidence": confidence} for confidence in confidences])
    assert "1,004 images, 300 of them" in command("review", out, "-o", tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    assert page.values("data-confidence")[:4] == ["0.00", "0.29", "0.57", "0.97"]
    counts = json.loads(page.values("data-counts")[0])
    assert {n: c for n, c in enumerate(counts) if c} == {0: 1, 29: 1, 57: 1, 97: 1000, 100: 1}
    assert "No photo: its source cannot be read" in page.text


def test_a_page_of_noise_and_long_captions_would_stay_under_15_mb(run, photos, out, tmp_path):
    noise = np.random.default_rng(0).choice(np.uint8([0, 255]), (256, 256, 3))
    (make(photos, "a.png") / "a.txt").write_text('"' * 10_000)
    Image.fromarray(noise).save(photos / "a.png")
    run(photos, "-o", out)
    command("review", out, "-o", tmp_path / "a.html")
    [card] = re.findall(r"<figure.*</figure>", Page(tmp_path / "a.html").text)
    assert 300 * len(card) < 14e6


def test_a_folder_of_the_first_release_has_a_page(tmp_path):
    command("review", Path(__file__).parent / "first_release/out", "-o", tmp_path / "a.html")
    assert Page(tmp_path / "a.html").values("data-confidence") == ["?"] * 4
