"""gpu-saliency eval and the accuracy benchmark, on folders as people keep them."""

import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from benchmarks import accuracy
from gpu_saliency import metrics
from gpu_saliency.cli import app
from gpu_saliency.methods import METHODS
from gpu_saliency.metrics import scores, scoring

NAMES = ["a/1", "b/1", "x.y"]
MASK = np.zeros((48, 64), bool)
MASK[16:32, 16:48] = True


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def mask_of(index):
    return np.roll(MASK, 4 * index, axis=1)


def map_of(index):
    noise = np.random.default_rng(index).integers(0, 150, MASK.shape)
    return (100 * mask_of(index) + noise).astype(np.uint8)


def expected(*indices):
    return metrics.evaluate(map(map_of, indices), map(mask_of, indices)).summary()


@pytest.fixture
def folders(tmp_path):
    for index, (name, extension) in enumerate(zip(NAMES, ["png", "BMP", "tif"], strict=True)):
        save(tmp_path / "maps" / f"{name}.png", map_of(index))
        save(tmp_path / "masks" / f"{name}.{extension}", mask_of(index))
    return tmp_path / "maps", tmp_path / "masks"


@pytest.fixture
def dataset(tmp_path):
    for index, name in enumerate(NAMES):
        image = np.where(mask_of(index)[..., None], (220, 30, 30), (150, 170, 150))
        save(tmp_path / "toy/images" / f"{name}.bmp", image.astype(np.uint8))
        save(tmp_path / "toy/masks" / f"{name}.png", mask_of(index))
    return tmp_path / "toy"


def test_pairs_by_relative_path_and_stem_and_ignores_the_rest(folders):
    maps, masks = folders
    for other in ("a/1.mask.png", "a/1.overlay.png", "a/1.jpg", ".ipynb_checkpoints/1.png"):
        save(maps / other, ~MASK)
    (masks / "._2.png").write_bytes(b"resource fork")
    (masks / "notes.txt").write_text("notes")
    result = cli("eval", maps, masks, "--json")
    assert (result.exit_code, result.stderr) == (0, "")
    assert json.loads(result.stdout) == expected(0, 1, 2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "1.* is missing"),
        (lambda path: save(path, MASK[:, :50]), "1.png: The map is 50x48 but its mask is 64x48"),
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "1.png cannot be read"),
        (lambda path: save(path.with_suffix(".PNG"), MASK), "have the same stem"),
    ],
)
def test_a_bad_map_is_named_and_the_others_are_scored(folders, spoil, message):
    maps, masks = folders
    spoil(maps / "b/1.png")
    result = cli("eval", maps, masks, "--json")
    assert result.exit_code == 1
    assert str(maps / "b") in result.stderr
    assert message in result.stderr
    assert json.loads(result.stdout) == expected(0, 2)


def test_a_bad_mask_and_a_map_without_a_mask_are_named(folders):
    maps, masks = folders
    (masks / "a/1.png").write_bytes(b"")
    save(maps / "spare\x1b[2J.png", MASK)
    result = cli("eval", maps, masks, "--json")
    assert result.exit_code == 1
    assert f"{masks / 'a/1.png'} cannot be read" in result.stderr
    assert r"such as spare\x1b[2J" in result.stderr


def test_several_folders_are_compared_on_the_same_images(folders, tmp_path):
    maps, masks = folders
    perfect = shutil.copytree(masks, tmp_path / "[bold]perfect")
    (perfect / "a/1.png").unlink()
    scores = json.loads(cli("eval", maps, perfect, masks, "--json").stdout)
    assert scores[str(maps)] == expected(1, 2)
    assert (scores[str(perfect)]["count"], scores[str(perfect)]["mae"]) == (2, 0)

    table = cli("eval", maps, perfect, masks, "--quick").stdout.splitlines()
    assert table[0].split() == [str(maps), str(perfect)]
    assert table[2].split() == ["Max", "F", f"{expected(1, 2)['max_f']:.3f}", "1.000"]
    assert not any("S-measure" in line for line in table)


def test_plot_is_drawn_but_never_over_an_input(folders, tmp_path):
    pytest.importorskip("matplotlib")
    maps, masks = folders
    assert cli("eval", maps, masks, "--plot", tmp_path / "new/curves.svg").exit_code == 0
    assert f"(max F {expected(0, 1, 2)['max_f']:.3f})" in (tmp_path / "new/curves.svg").read_text()
    for path, message in [(masks / "a/1.png", "would overwrite"), (tmp_path / "c", ".svg")]:
        result = cli("eval", maps, masks, "--plot", path)
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr


def test_calls_with_nothing_to_score_are_refused(folders, tmp_path):
    maps, masks = folders
    (tmp_path / "empty").mkdir()
    for path, message in [
        (tmp_path / "absent", "is not a folder"),
        (tmp_path / "empty", "holds no images"),
        (maps / "a", "The first map is 1 and the first mask is a/1"),
    ]:
        result = cli("eval", path, masks)
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr


def test_a_runs_manifest_gives_the_detection_rate(dataset, tmp_path):
    out = tmp_path / "out"
    run = ["run", dataset / "images", "-o", out, "--method", "fasa", "--backend", "numpy"]
    assert cli(*run, "--save", "map,mask,overlay").exit_code == 0
    save(dataset / "masks/b/1.png", np.roll(MASK, 16, axis=0))
    result = cli("eval", out, dataset / "masks", "--json")
    assert (result.exit_code, result.stderr) == (0, "")
    assert json.loads(result.stdout)["detection_rate"] == [2 / 3] * 10


def test_resizing_is_only_on_request(folders):
    maps, masks = folders
    save(maps / "b/1.png", map_of(1)[::2, ::2])
    assert "--resize" in cli("eval", maps, masks).stderr
    enlarged = Image.open(maps / "b/1.png").resize((64, 48), Image.Resampling.BILINEAR)
    scores = metrics.evaluate([map_of(0), enlarged, map_of(2)], map(mask_of, range(3)))
    assert json.loads(cli("eval", maps, masks, "--json", "--resize").stdout) == scores.summary()


def test_each_images_scores_go_to_a_table_that_keeps_names_as_text(folders, tmp_path):
    maps, masks = folders
    for name in ("=1+1.png", "é,\n007.png"):
        save(masks / name, MASK)
    save(maps / "=1+1.png", MASK)
    assert cli("eval", maps, masks, "--per-image", tmp_path / "new/each.csv").exit_code == 1
    with (tmp_path / "new/each.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row.pop("mask"): row for row in csv.DictReader(file)}
    assert list(rows) == ["'=1+1.png", "a/1.png", "b/1.BMP", "x.y.tif", "é,\n007.png"]
    assert "is missing" in rows["é,\n007.png"]["error"]
    assert (rows["b/1.BMP"].pop("maps"), rows["b/1.BMP"].pop("error")) == (str(maps), "")
    numbers = {name: float(cell) for name, cell in rows["b/1.BMP"].items()}
    assert (len(numbers), numbers.items() < expected(1).items()) == (11, True)
    assert "ends in .csv" in cli("eval", maps, masks, "--per-image", masks / "a/1.png").stderr


def test_links_are_followed_but_never_in_a_circle(folders, tmp_path):
    maps, masks = folders
    (masks / "b").rename(tmp_path / "elsewhere")
    links = {"b": tmp_path / "elsewhere", "a/loop": masks, "a/up": tmp_path, "b/back": masks / "a"}
    for link, target in links.items():
        (masks / link).symlink_to(target)
    result = cli("eval", maps, masks, "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, expected(0, 1, 2))


def test_processes_give_the_same_scores(folders, monkeypatch):
    maps, masks = folders
    for index in range(3, 8):
        save(maps / f"z{index}.png", map_of(index))
        save(masks / f"z{index}.png", mask_of(index))
    (maps / "z7.png").write_bytes(b"")
    monkeypatch.setenv("GPU_SALIENCY_THREADS", "2")
    monkeypatch.setattr("gpu_saliency.metrics.scoring._LEAST_SECONDS_FOR_PROCESSES", 1e-9)
    # Fresh processes do not see this, so they alone can score the last images.
    here = iter([scores.score_image] * 2)
    monkeypatch.setattr(scoring, "score_image", lambda *given, **how: next(here)(*given, **how))
    result = cli("eval", maps, masks, "--json")
    assert json.loads(result.stdout) == expected(*range(7))
    assert "z7.png cannot be read" in result.stderr


def benchmark(*arguments):
    return accuracy.main([*map(str, arguments), "--backend", "numpy"])


def rows(text):
    cells = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]
    return [(name.strip("`"), [float(value) for value in values]) for name, *values in cells]


def test_accuracy_table_has_a_row_for_each_variant(dataset, capsys):
    assert benchmark(dataset, "--method", "fusion", "--set", "superpixels=40,90") == 0
    table = dict(rows(capsys.readouterr().out))
    assert list(table) == ["fusion superpixels=40", "fusion superpixels=90"]
    assert all(values[0] > 0.95 for values in table.values())


@pytest.mark.parametrize(
    ("images", "floors", "status", "message"),
    [
        (3, {"fasa": {"max_f": 0.99, "mae": 0.01}}, 0, "2 of 2 floors hold"),
        (3, {"fasa": {"max_f": 1.01}}, 1, "Missed: toy, fasa: max_f"),
        (3, {"fasa": {"mae": -0.01}}, 1, "Missed: toy, fasa: mae"),
        (3, {"fusion": {"max_f": 0.5}}, 2, "nothing was checked"),
        (4, {"fasa": {"max_f": 0.5}}, 2, "no floors for 3 images of toy"),
    ],
)
def test_accuracy_check_can_fail(dataset, tmp_path, capsys, images, floors, status, message):
    path = tmp_path / "floors.json"
    path.write_text(json.dumps({"toy": {"images": images, "floors": floors}}))
    assert benchmark(dataset, "--method", "fasa", "--check", "--floors", path) == status
    assert message in capsys.readouterr().err


def test_shipped_floors_name_real_methods_and_measures():
    known = {*accuracy.COLUMNS, *accuracy.LOWER_IS_BETTER}
    for dataset in json.loads(accuracy.FLOORS.read_text()).values():
        assert dataset["floors"].keys() <= METHODS.keys()
        assert all(floors.keys() <= known for floors in dataset["floors"].values())


@pytest.mark.parametrize("name", ["fasa", "fusion"])
def test_departures_undo_each_difference_alone(dataset, capsys, name):
    ours, *undone, paper = map(dataclasses.asdict, accuracy.departures(name).values())
    changes = [{k: v for k, v in one.items() if v != ours[k]} for one in undone]
    assert {len(change) for change in changes} == {1}
    assert ours | {k: v for change in changes for k, v in change.items()} == paper
    assert benchmark(dataset, "--departures", "--method", name) == 0
    assert len(rows(capsys.readouterr().out)) == len(undone) + 2


def test_letterbox_scores_the_picture_and_the_bars_apart(dataset, capsys, monkeypatch):
    def all_but_the_ground(images, method, backend):
        return [(image[..., 1] != 170) * np.uint8(200) for image in images], [()] * len(images)

    monkeypatch.setattr(accuracy, "detect", all_but_the_ground)
    assert benchmark(dataset, "--method", "fasa", "--letterbox", "--quick") == 0
    precision = 512 / (512 + 2 * 6 * 64)
    on_frame = 1.3 * precision / (0.3 * precision + 1)
    assert rows(capsys.readouterr().out)[1][1] == pytest.approx([1, 0, on_frame - 1, 200], abs=1e-3)
