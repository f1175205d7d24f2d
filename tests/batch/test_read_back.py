"""Reading a run's results back."""

import shutil

import numpy as np
import pytest

import gpu_saliency as gs
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.reader import read_stored
from gpu_saliency.datasets.verification import StoredError
from tests.batch.support import encoded, expected_map, make, make_tar, numbered, pixels_of


def stored(out, kind="map"):
    return [content for _, content in read_stored(out, gs.read_manifest(out), kind)]


def test_each_input_has_one_line_after_reruns_in_parts(run, photos, out):
    run(numbered(photos, 6), "-o", out, "--save", "none")
    for part in (0, 1):
        run(photos, "-o", out, "--shard", f"{part}/2")
    for path, content in zip(sorted(photos.iterdir()), stored(out), strict=True):
        np.testing.assert_array_equal(pixels_of(content), expected_map(path))
    assert "saved no mask" in str(stored(out, "mask")[0])


def test_a_folder_without_a_manifest_is_an_error(photos):
    with pytest.raises(FileNotFoundError, match="has no manifest"):
        gs.read_manifest(make(photos, "1.jpg"))


def test_stale_outputs_are_refused(run, photos, out):
    make_tar(numbered(photos, 4) / "a.tar", {"1.jpg": encoded(1)})
    run(photos, "-o", out)
    shutil.copy(out / "003.png", out / "000.png")
    (out / "001.png").unlink()
    make(photos, "002.jpg", first_seed=9)
    (photos / "003.jpg").touch()
    (out / "a.tar").write_bytes((out / "a.tar").read_bytes()[:-512])
    *refused, sound, cut = stored(out)
    assert [type(one) for one in (*refused, cut, sound)] == [StoredError] * 4 + [bytes]
    assert "has changed" in str(refused[2])


def test_a_tar_of_our_maps_is_not_ours(run, photos, out):
    run(make(photos, "1.jpg"), "-o", out)
    theirs = make_tar(out / "a.tar", {"1.png": (out / "1.png").read_bytes()})
    assert FORMATS["files"].read_mark(str(out / "1.png"))
    assert not FORMATS["tar"].read_mark(str(theirs))
