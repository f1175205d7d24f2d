"""eval scores the right files: never a photo, and never a stale map."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import gpu_saliency as gs
from gpu_saliency.io.images import read_image
from tests.batch.support import make_parquet
from tests.cli.test_eval import cli, mask_of, save
from tests.io.files import encode

KEYS = ["0", "1", "2"]


def image_of(index):
    """Grey, so that nothing but its name tells it from a map."""
    return np.where(mask_of(index), 30, 200).astype(np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, key in enumerate(KEYS):
        save(Path(f"photos/{key}.png"), image_of(index))
        save(Path(f"masks/{key}.png"), mask_of(index))


def run(source, out="out", *options, method="fasa"):
    return cli("run", source, "-o", out, "--method", method, "--backend", "numpy", *options)


def assert_scores(maps, count=3, problem="", masks="masks"):
    result = cli("eval", maps, masks, "--json")
    assert problem in result.stderr
    assert result.exit_code == (1 if problem else 0), result.stderr
    scores = json.loads(result.stdout)
    assert (scores["count"], scores["mae"] < 0.02) == (count, True)
    return scores


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_maps_beside_their_photos():
    run("photos", "photos")
    assert assert_scores("photos")["detection_rate"][0] == 1
    Path("photos/manifest.jsonl").unlink()
    assert_scores("photos")


def test_a_photo_does_not_stand_in_for_a_missing_map():
    for index, key in enumerate(KEYS):
        save(Path(f"mixed/{key}.jpg"), image_of(index))
        save(Path(f"mixed/{key}.png"), mask_of(index))
    Path("mixed/1.png").unlink()
    assert_scores("mixed", 2, "1.jpg is taken for a photo")
    save(Path("mixed/1.png"), np.dstack([image_of(1), image_of(1), ~image_of(1)]))
    assert_scores("mixed", 2, "is in colour")


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda: save(Path("photos/1.png"), ~image_of(2)[::-1, ::-1] // 3), "has changed since"),
        (lambda: save(Path("out/1.png"), image_of(1)), "not the file that the manifest describes"),
        (lambda: (Path("photos/1.png").write_bytes(b""), run("photos")), "failed in the run"),
        (
            lambda: [run(f"photos/{k}.png", "out", "--overwrite", method="rbd") for k in "02"],
            "other settings",
        ),
    ],
)
def test_a_stale_map_is_named_and_left_out(spoil, problem):
    run("photos")
    spoil()
    assert_scores("out", 2, problem)


def test_moving_the_dataset_and_the_results_changes_nothing():
    run("photos")
    Path("photos").rename("moved")
    run("moved", "out", "--overwrite", method="rbd")
    before = assert_scores("out")
    run("moved", "fresh", method="rbd")
    shutil.copytree("out", "copy", copy_function=shutil.copy)
    assert assert_scores("copy") == before == assert_scores("fresh")


def test_two_inputs_of_one_stem_are_not_guessed_between():
    save(Path("photos/1.bmp"), image_of(2))
    run("photos")
    assert_scores("out", 2, "both match one mask")


def test_a_manifest_counts_from_above_and_from_below():
    run("photos", "runs/a")
    shutil.copytree("masks", "all-masks/a")
    assert assert_scores("runs", masks="all-masks")["detection_rate"]
    shutil.copytree("photos", "all-photos/a")
    run("all-photos", "all-photos")
    assert assert_scores("all-photos/a")["detection_rate"]


def test_folders_in_an_object_store():
    store = pytest.importorskip("fsspec").filesystem("memory")
    run("photos")
    for name in ("out", "masks"):
        store.put(name, f"/eval/{name}", recursive=True)
    try:
        assert_scores("memory://eval/masks/")
        remote = assert_scores("memory://eval/out", masks="memory://eval/masks")
        assert remote == assert_scores("out")
    finally:
        store.rm("/eval", recursive=True)


def test_someone_elses_manifest_is_ignored():
    shutil.copytree("masks", "maps")
    Path("maps/manifest.jsonl").write_text('{"source-ref": "1.png"}\n')
    assert_scores("maps")


def test_output_shards_are_scored_by_their_samples_photos():
    members = {}
    for index, key in reversed(list(enumerate(KEYS))):
        members[f"./{key}.depth.png"] = encode(image_of(index + 3), "PNG")
        members[f"./{key}.rgb.png"] = encode(image_of(index), "PNG")
    write_tar("a.tar", members)
    run("a.tar")
    run("photos", "loose")
    assert assert_scores("out") == assert_scores("loose")

    shutil.copy("a.tar", "b.tar")
    run("b.tar")
    assert "both match one mask" in cli("eval", "out", "masks").stderr
    for shard in "ab":
        shutil.copytree("masks", f"by-shard/{shard}")
    assert_scores("out", 6, masks="by-shard")


def test_parquet_is_scored_around_a_bad_row():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    images = [{"bytes": encode(image_of(n), "PNG"), "path": f"{n}.png"} for n in range(3)]
    images[1]["bytes"] = b"broken"
    parquet.write_table(arrow.table({"image": images[::-1]}), "a.parquet")
    run("a.parquet")
    assert_scores("out", 2, "failed in the run")
    with pytest.raises(ValueError, match="failed in the run"):
        gs.metrics.evaluate("out", "masks")


def test_a_folder_of_the_first_release_is_scored():
    out = Path(__file__).parents[1] / "batch/first_release/out"
    with tarfile.open(out / "0.tar") as shard:
        files = {key: shard.extractfile(f"{key}.saliency.png").read() for key in ("k0", "k1")}
    files |= {key: (out / f"{key}.png").read_bytes() for key in ("1", "a/2")}
    maps = [read_image(content).pixels[..., 0] for content in files.values()]
    for key, one in zip(files, maps, strict=True):
        save(Path(f"truth/{key}.png"), one > 128)
    scores = json.loads(cli("eval", out, "truth", "--json").stdout)
    assert scores["count"] == 4
    assert scores["mae"] == pytest.approx(gs.metrics.evaluate(maps, [m > 128 for m in maps]).mae)


def test_a_folder_that_a_later_revision_went_on_with():
    run("photos")
    first, *rest = map(json.loads, Path("out/manifest.jsonl").read_text().splitlines())
    first["settings"]["revision"] -= 1
    first["settings"]["parameters"]["sigma"] += 1  # Its default at the time.
    Path("out/manifest.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in (first, *rest)))
    assert_scores("out")
    first["settings"]["changed"] = ["sigma"]
    Path("out/manifest.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in (first, *rest)))
    assert_scores("out", 2, "other settings")


def test_a_table_with_absolute_paths_in_class_folders():
    rows = []
    for index, key in enumerate(KEYS):
        save(Path(f"classes/{key}/a.png"), mask_of(index))
        content = Path(f"photos/{key}.png").read_bytes()
        rows.append({"bytes": content, "path": f"/home/me/train/{key}/a.png"})
    run(make_parquet(Path("train.parquet"), {"image": rows}))
    assert_scores("out", masks="classes")
