"""What a run writes for each image, and what it says."""

import dataclasses
import json
import os
import struct
import zlib
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.batch import pipeline, rendering
from gpu_saliency.batch.pools import startup
from gpu_saliency.cli import progress
from gpu_saliency.cli.run import _parse_devices
from gpu_saliency.engine import execution
from tests.batch.support import (
    all_lines,
    assert_complete,
    encoded,
    expected_map,
    files_in,
    make,
    newest_lines,
    numbered,
    picture,
    pixels_of,
)


def test_maps_equal_the_librarys_on_every_backend(run, photos, out, backend):
    for seed, size in enumerate([(64, 48), (1, 1), (1, 40), (33, 21), (20, 50)]):
        make(photos, f"{seed}.png", first_seed=seed, size=size)
    said = run(photos, "-o", out, "--backend", backend)
    for source in photos.iterdir():
        with Image.open(out / source.name) as written:
            assert written.mode == "L"
            np.testing.assert_array_equal(written, expected_map(source, backend=backend))
    assert f"Backend: {get_backend(backend).name}" in said
    assert "Slowest stage: " in said


def test_every_kind_of_output_and_the_manifests_line(run, photos, out):
    source = make(photos, "a/1.png") / "a/1.png"
    run(photos, "-o", out, "--save", "overlay,map", "--save", "mask, cutout", "--set", "bins=6")
    (line,) = all_lines(out)
    outputs = {
        "map": "a/1.png",
        "mask": "a/1.mask.png",
        "cutout": "a/1.cutout.png",
        "overlay": "a/1.overlay.png",
    }
    method = gs.Fasa(bins=6)
    result = gs.detect(source, method, backend="numpy")
    fields = ("box", "center", "ellipse", "score", "area")
    objects = [{name: getattr(found, name) for name in fields} for found in result.objects]
    with Image.open(out / "a/1.png") as written:
        mark = written.text["Software"]
    assert line.pop("time") == pytest.approx(source.stat().st_mtime, abs=3600)
    assert line == {
        "format": "gpu-saliency",
        "version": 1,
        "input": str(source),
        "key": None,
        "row": None,
        "crops": {},
        "boxes": None,
        "boxes_digest": None,
        "subset_row": None,
        "status": "ok",
        "error": None,
        "outputs": outputs,
        "cutout": {"background": None, "trim": False, "checksum": None},
        "width": 64,
        "height": 48,
        "full_width": 64,
        "full_height": 48,
        "objects": json.loads(json.dumps(objects)),
        "confidence": result.confidence,
        "backend": "numpy",
        "settings": {
            "method": "fasa",
            "parameters": dataclasses.asdict(method),
            "qualified_name": "gpu_saliency:Fasa",
            "revision": method.revision,
            "weights": None,
            "changed": ["bins"],
            "member": None,
            "column": None,
            "max_size": None,
            "exif": True,
        },
        "name": "a/1",
        "mark": mark,
        "list": None,
        "list_line": None,
        "moved_from": None,
        "linked_files": None,
        "max_pixels": 256_000_000,
        "finished": True,
        "input_checksum": zlib.crc32(source.read_bytes()),
        "input_checksum_bytes": source.stat().st_size,
        "input_size": source.stat().st_size,
        "input_stamp": str(source.stat().st_mtime_ns),
        "output_sizes": {kind: (out / name).stat().st_size for kind, name in outputs.items()},
        "shard": None,
    }
    square = picture(0)[..., 1] == 30
    np.testing.assert_array_equal(pixels_of(out / "a/1.mask.png"), square * 255)
    cutout = pixels_of(out / "a/1.cutout.png")
    np.testing.assert_array_equal(cutout[..., 3], square * 255)
    np.testing.assert_array_equal(cutout[square, :3], picture(0)[square])
    assert pixels_of(out / "a/1.overlay.png").shape == (48, 64, 3)
    assert objects[0]["area"] == pytest.approx(square.sum(), rel=0.05)
    assert mark.startswith("gpu-saliency version=1 ")


def test_save_none_gives_boxes_and_paints_nothing(run, photos, out, monkeypatch):
    dtypes, analyze = [], rendering.results_of
    monkeypatch.setattr(
        rendering, "results_of", lambda *a, **k: dtypes.append(a[3]) or analyze(*a, **k)
    )
    run(make(photos, "1.png"), "-o", out, "--save", "none")
    rows, columns = np.nonzero(picture(0)[..., 1] == 30)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert all_lines(out)[0]["objects"][0]["box"] == pytest.approx(box, abs=1)
    assert (files_in(out), dtypes) == (set(), [None])


def test_with_max_size_the_boxes_are_on_the_maps_grid(run, photos, out):
    run(make(photos, "1.jpg", size=(640, 480)), "-o", out, "--max-size", 80)
    (line,) = all_lines(out)
    assert [line[key] for key in ("width", "height", "full_width", "full_height")] == [
        80,
        60,
        640,
        480,
    ]
    assert pixels_of(out / "1.png").shape == (60, 80)
    rows, columns = np.nonzero(picture(0, (640, 480))[..., 1] == 30)
    box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / 8
    assert line["objects"][0]["box"] == pytest.approx(box, abs=2)


@pytest.mark.parametrize(("option", "shape"), [("--exif", (64, 48)), ("--no-exif", (48, 64))])
def test_exif_orientation(run, photos, out, option, shape):
    exif = Image.Exif()
    exif[0x0112] = 6
    photos.mkdir()
    (photos / "1.jpg").write_bytes(encoded(0, exif=exif))
    run(photos, "-o", out, option)
    assert pixels_of(out / "1.png").shape == shape


def test_bad_files_are_named_and_the_others_are_done(run, photos, out):
    make(photos, "good.jpg")
    (photos / "empty.jpg").touch()
    (photos / "cut.jpg").write_bytes(encoded(1)[:-150])
    (photos / "link.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "pipe.jpg")
    header = b"IHDR" + struct.pack(">IIBB3x", 20_000, 20_000, 8, 0)
    huge = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + zlib.crc32(header).to_bytes(4)
    (photos / "huge.png").write_bytes(huge + b"\0\0\0\x10IDAT")
    os.truncate(photos / "huge.png", 2**40)  # Sparse, and far too large to read ahead.
    said = run(photos, "-o", out, status=1)
    (photos / "huge.png").unlink()
    causes = {
        "empty.jpg": "empty",
        "cut.jpg": "truncated",
        "link.jpg": "No such file",
        "pipe.jpg": "not a regular file",
        "huge.png": "too large",
    }
    for name, cause in causes.items():
        line = newest_lines(out)[str(photos / name)]
        assert (line["status"], line["outputs"]) == ("error", {})
        assert cause in line["error"]
        assert f"{photos / name}: {line['error']}" in said
    assert files_in(out) == {"good.png"}
    assert "1 image done, 5 failed" in said


def test_an_image_whose_solve_fails_is_an_error(run, photos, out):
    make(photos, "1.jpg")
    run(photos, "-o", out, "--method", "fusion", "--set", "solver_iterations=1", status=1)
    assert "converge" in all_lines(out)[0]["error"]


def test_gpu_batches_are_sized_in_pixels_and_lack_of_memory_fails_one_image(
    run, photos, out, monkeypatch
):
    class Gpu:
        name, device, on_gpu, batch_pixels = "cuda:0", 0, True, 3 * 64 * 48
        xp, working_on, must_compile = np, nullcontext, False
        room_for_maps = staticmethod(lambda images, dtype: None)

    batches, run_chunk = [], execution.run_chunk

    def run_in_little_memory(images, method, backend, *options):
        batches.append(len(images))
        if any(image.shape[1] == 65 for image in images):
            raise MemoryError("no room")
        return run_chunk(images, method, get_backend("numpy"), *options)

    for module in (startup, pipeline, rendering):
        monkeypatch.setattr(module, "get_backend", lambda name: Gpu)
    monkeypatch.setattr(execution, "run_chunk", run_in_little_memory)
    make(numbered(photos, 20), "001.jpg", size=(65, 48))
    assert "001.jpg: out of memory" in run(photos, "-o", out, status=1)
    assert (max(batches), len(files_in(out))) == (3, 19)
    make(photos, "001.jpg")
    run(photos, "-o", out)
    assert_complete(out, 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--save", "map,boxes"], "Cannot save 'boxes'"),
        (["--save", "map,none"], "none alone"),
        (["--shard", "4/4"], "from 0 to N-1"),
        (["--shard", "1"], "I/N"),
        (["--method", "magic"], "Unknown method"),
        (["--set", "bins=0"], "bins"),
        (["--backend", "tpu"], "Unknown backend"),
        (["--devices", "0"], "cannot go with --backend numpy"),
        (["--backend", "auto", "--devices", "gpu"], "GPU numbers"),
        (["--cluster", "tcp://127.0.0.1:1", "--workers", "2"], "neither"),
        (["--out", ""], "empty"),
        (["nothing"], "no file or folder nothing"),
        (["nothing/*.jpg"], "Nothing matches"),
    ],
)
def test_a_bad_call_is_refused_and_writes_nothing(run, photos, out, options, message):
    assert message in run(make(photos, "1.jpg"), "-o", out, *options, status=2)
    assert not out.exists()


def test_an_output_folder_that_is_a_file_is_refused(run, photos):
    assert "is a file" in run(make(photos, "1.jpg"), "-o", photos / "1.jpg", status=2)


def test_devices(monkeypatch):
    monkeypatch.setattr("gpu_saliency.backends.gpu_count", lambda: 3)
    assert _parse_devices("all", "auto") == ["cuda:0", "cuda:1", "cuda:2"]
    assert _parse_devices("2, 0,2", "cuda") == ["cuda:2", "cuda:0"]


def test_progress_without_a_terminal_is_plain_lines(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(progress.time, "monotonic", iter([0, 5, 30]).__next__)
    with progress.Display("image", 6000) as display:
        display.update(200)
        display.update(1500)
    monkeypatch.undo()
    assert capsys.readouterr() == ("", "25%: 1,500 images, 50.0/s, 1 min 30 s left\n")


def test_every_format_that_pillow_opens(run, shared_data, out):
    said = run(shared_data / "formats", "-o", out, "--max-size", 64, status=1)
    assert "208 images done, 1 failed" in said
    assert len(files_in(out)) == 208


def test_crops_of_several_shapes_in_one_pass(run, photos, out):
    make(photos, "1.jpg", size=(1280, 960))
    options = "-o", photos, "--save", "crop", "--aspect", "1:1", "--aspect", "9:16"
    run(photos, *options, "--crop-size", 64)
    (line,) = all_lines(photos)
    shapes = [pixels_of(photos / name).shape[:2] for name in line["outputs"].values()]
    assert shapes == [(64, 64), (64, 36)]
    assert line["width"] < line["full_width"] == 1280
    assert "0 images done, 1 already done" in run(photos, *options, "--crop-size", 64)
    assert "1 image done" in run(photos, *options, "--crop-format", "webp")
    assert pixels_of(photos / "1.crop_1x1.webp").shape[:2] == (960, 960)
    assert len(gs.read_manifest(photos)[0]["outputs"]) == 4


def test_the_manifest_has_each_crops_window(run, photos, out):
    source = pixels_of(make(photos, "1.png", size=(200, 90)) / "1.png")
    options = "--aspect", "1:1", "--aspect", "2:3", "--crop-margin", 0.2, "--crop-format", "png"
    run(photos, "-o", out, "--save", "crop,map", *options)
    (line,) = all_lines(out)
    assert line["crops"].keys() == line["outputs"].keys() - {"map"}
    for kind, (x0, y0, x1, y1) in line["crops"].items():
        np.testing.assert_array_equal(pixels_of(out / line["outputs"][kind]), source[y0:y1, x0:x1])


def test_many_doubtful_cutouts_are_mentioned(run, photos, out):
    make(photos, "1.png", "2.png", "3.png")
    assert "precise" not in run(photos, "-o", out / "clear", "--save", "cutout", method="ensemble")
    Image.new("RGB", (64, 48)).save(photos / "4.png")
    assert "precise" not in run(photos, "-o", out / "maps", method="ensemble")
    said = run(photos, "-o", out / "cutouts", "--save", "cutout", method="ensemble")
    assert "1 of 4 cutouts may be wrong" in said
    assert "--method precise" in said


def test_the_wait_for_the_compiler_is_explained(run, photos, out, monkeypatch):
    assert "Compiling" not in run(make(photos, "1.jpg"), "-o", out)
    monkeypatch.setattr("gpu_saliency.backends.numpy.NumpyBackend.must_compile", True)
    assert "Compiling" not in run(photos, "-o", out)
    assert "Compiling" in run(make(photos, "2.jpg"), "-o", out)
