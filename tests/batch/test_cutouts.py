"""`run --background` and `--trim`, and how a rerun treats them."""

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from tests.batch.support import (
    encoded,
    make,
    make_tar,
    newest_lines,
    pixels_of,
    read_tar,
    snapshot,
)


def expected(source, **options):
    return gs.detect(source, "fasa", backend="numpy").cutout(**options)


def test_other_options_replace_the_cutouts_and_the_same_ones_do_nothing(run, photos, out):
    make(photos, "a.png")
    for words, options in [
        ([], {}),
        (["--background", "white", "--trim"], {"background": "white", "trim": True}),
        (["--background", "blur"], {"background": "blur"}),
        ([], {}),
    ]:
        run(photos, "-o", out, "--save", "cutout", *words)
        cutout = pixels_of(out / "a.cutout.png")
        np.testing.assert_array_equal(cutout, expected(photos / "a.png", **options))
        before = snapshot(out)
        run(photos, "-o", out, "--save", "cutout", *words)
        assert snapshot(out) == before


def test_a_changed_background_image_redoes_a_shard(run, photos, out, tmp_path):
    make_tar(photos / "0.tar", {"a.png": encoded(0, kind="PNG")})
    for color in ((0, 0, 255), (0, 255, 0)):
        Image.new("RGB", (9, 9), color).save(tmp_path / "wall.png")
        run(photos, "-o", out, "--save", "cutout", "--background", tmp_path / "wall.png")
        cutout = pixels_of(read_tar((out / "0.tar").read_bytes())["a.cutout.png"])
        assert tuple(cutout[0, 0]) == color


def test_a_run_for_other_pictures_renews_a_cutout_as_it_was_saved(run, photos, out):
    run(make(photos, "a.png"), "-o", out, "--save", "cutout", "--background", "black")
    run(make(photos, "a.png", first_seed=5), "-o", out, "--save", "mask")
    cutout = pixels_of(out / "a.cutout.png")
    np.testing.assert_array_equal(cutout, expected(photos / "a.png", background="black"))
    [line] = newest_lines(out).values()
    assert line["cutout"] == {"background": "black", "trim": False, "checksum": None}


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--trim"], "--trim needs --save cutout"),
        (["--background", "white"], "--background needs --save cutout"),
        (["--save", "cutout", "--background", "whyte"], "whyte"),
        (["--save", "cutout", "--background", "memory://wall.png"], "on a disk"),
        (["--save", "cutout", "--background", __file__], "background"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(run, photos, out, words, named):
    assert named in run(make(photos, "a.png"), "-o", out, *words, status=2)
    assert not out.exists()
