"""One class and its entry in `FORMATS` give a format that runs, resumes, exports and is scored."""

import json
import re
import zipfile
from contextlib import contextmanager

import pytest
from PIL import Image
from typer.testing import CliRunner

import gpu_saliency as gs
from gpu_saliency.cli import app
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import EncodedImage
from gpu_saliency.datasets.shards import ShardFormat, ShardWriter
from tests.batch.support import encoded, files_in, picture


class ZipWriter(ShardWriter):
    def _begin(self, file, first):
        self._archive = zipfile.ZipFile(file, "w")
        self._archive.writestr("made_by", str(self._config.mark(self._job)))

    def _store(self, image, outcome):
        names = {kind: f"{image.key}.{kind}.png" for kind in outcome.pictures}
        for kind, content in outcome.pictures.items():
            self._archive.writestr(names[kind], content)
        return names

    def _end(self):
        self._archive.close()


class ZipFormat(ShardFormat):
    name, writer, extension = "zip", ZipWriter, re.compile(r"\.zip\Z")

    def _images(self, file, report, config):
        with zipfile.ZipFile(file) as archive:
            for row, name in enumerate(archive.namelist()):
                yield EncodedImage(archive.read(name), name, name.partition(".")[0], row)

    def find_mark(self, head):
        found = re.match(rb"PK.{28}made_by(.*?)PK", head, re.DOTALL)
        return found[1].decode() if found else ""

    @contextmanager
    def _open_output(self, file):
        with zipfile.ZipFile(file) as archive:
            yield lambda name, row: archive.read(name)


def test_a_new_format_is_one_entry(run, photos, tmp_path, monkeypatch):
    pytest.importorskip("pycocotools")
    monkeypatch.setitem(FORMATS, "zip", ZipFormat())
    for folder in (photos, masks := tmp_path / "masks"):
        folder.mkdir()
    with zipfile.ZipFile(photos / "a.zip", "w") as archive:
        for seed in range(2):
            archive.writestr(f"{seed}.jpg", encoded(seed))
            Image.fromarray(picture(seed)[..., 1] == 30).save(masks / f"{seed}.png")

    assert "2 images done" in run(photos, "-o", photos, "--save", "map,mask")
    said = run(photos, "-o", photos, "--save", "map,mask")
    assert "0 images done, 2 already done" in said
    assert "1 earlier output skipped" in said
    assert files_in(photos) == {"a.zip", "a.zip.zip"}
    assert gs.metrics.evaluate(photos, masks).max_f > 0.95
    export = CliRunner().invoke(app, ["export", str(photos), "-o", str(tmp_path / "coco.json")])
    assert export.exit_code == 0, export.output
    annotations = json.loads((tmp_path / "coco.json").read_text())["annotations"]
    assert [bool(annotation["segmentation"]) for annotation in annotations] == [True, True]
