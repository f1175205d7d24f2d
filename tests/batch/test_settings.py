"""A folder's recorded settings, and results of older revisions."""

import dataclasses
import sys

import pytest

import gpu_saliency as gs
from gpu_saliency.methods import METHODS
from tests.batch.support import files_in, make, numbered


def test_a_call_without_a_method_takes_the_folders_settings(run, photos, out):
    run(make(photos, "1.jpg"), "-o", out, "--set", "bins=6", "--no-exif", method="fasa-paper")
    assert "1 image done, 1 already done" in run(make(photos, "2.jpg"), "-o", out, method=None)
    first, second = gs.read_manifest(out)
    assert first["settings"] == second["settings"]
    assert "exif is false there" in run(photos, "-o", out, "--exif", method=None, status=2)


def test_a_new_folder_gets_the_default(run, photos, out):
    assert "Method: ensemble" in run(make(photos, "1.jpg"), "-o", out, method=None)


def test_no_module_is_imported_because_a_manifest_names_it(run, photos, out, tmp_path, monkeypatch):
    run(make(photos, "1.jpg"), "-o", out, method="tests.batch.support:redness")
    manifest = out / "manifest.jsonl"
    manifest.write_text(manifest.read_text().replace("tests.batch.support", "unasked"))
    (tmp_path / "unasked.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert "give --method unasked:redness" in run(photos, "-o", out, method=None, status=2)
    assert "unasked" not in sys.modules


def test_two_methods_of_one_name_do_not_share_a_folder(run, photos, out):
    run(make(photos, "1.jpg"), "-o", out)
    assert "method is" in run(photos, "-o", out, method=f"{__name__}:Fasa", status=2)


class Fasa(gs.Fasa):
    pass


@pytest.mark.parametrize("method", [None, "fasa"])
def test_an_older_revision_stays_until_it_is_renewed(run, photos, out, monkeypatch, method):
    run(numbered(photos, 3), "-o", out, "--set", "bins=6")
    manifest = out / "manifest.jsonl"
    *lines, _ = manifest.read_text().splitlines(keepends=True)  # stopped before its last line
    manifest.write_text("".join(lines).replace('"coverage"', '"dropped_since"'))
    before = (out / "000.png").read_bytes()
    command = photos, "-o", out, "--set", "bins=6"
    with monkeypatch.context() as patch:
        patch.setattr(gs.Fasa, "revision", gs.Fasa.revision + 1)
        patch.setitem(METHODS, "fasa", dataclasses.replace(METHODS["fasa"], sigma=20))
        said = run(*command, method=method)
        assert "1 image done, 2 already done" in said
        assert "2 images from an older revision of fasa" in said
        assert (out / "000.png").read_bytes() == before
        assert "sigma" in run(*command, "--set", "sigma=5", method=method, status=2)
        assert "2 images done, 1 already done" in run(*command, "--overwrite", method=method)
        assert {line["settings"]["parameters"]["sigma"] for line in gs.read_manifest(out)} == {20}
    assert "revision is" in run(*command, method=method, status=2)
    assert len(files_in(out)) == 3
