"""Which files are inputs, and what their outputs are called."""

import glob
import inspect
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_saliency as gs
from gpu_saliency.batch import listing
from gpu_saliency.batch.names import Names
from gpu_saliency.datasets import FILES
from gpu_saliency.datasets.jobs import Input
from gpu_saliency.io.temporary_index import open_index
from gpu_saliency.results.products import PRODUCTS
from tests.batch.support import all_lines, assert_complete, files_in, make, newest_lines, snapshot


def maps_of(out, folder):
    lines = newest_lines(out).values()
    return {os.path.relpath(line["input"], folder): line["outputs"]["map"] for line in lines}


@pytest.mark.parametrize(
    "names",
    [
        {"a/1.jpg": "a/1.jpg.png", "a/1.png": "a/1.png.png", "b/1.jpg": "b/1.png"},
        {"1.JPG": "1.png", "2.b.Jpeg": "2.b.png", ".3.jpg": ".3.png"},
        {"1.png": "1.png", "1.mask.jpg": "1.mask.jpg.png"},
        {"1.jpg": "1.jpg.png", "1.png": "1.png.png", "1.jpg.jpg": "1.jpg.jpg.png"},
        {"1.jpg": "1.jpg.png", "1.png/2.jpg": "1.png/2.png"},
    ],
)
def test_names(run, photos, out, names):
    run(make(photos, *names), "-o", out)
    assert maps_of(out, photos) == names
    assert_complete(out, len(names))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems cannot hold such files")
def test_names_stay_apart_on_a_disk_that_ignores_case_and_accents_forms(run, photos, out):
    run(make(photos, "A.jpg", "a.jpg", "\xe9.jpg", "e\u0301.png"), "-o", out)
    assert files_in(out) == {"A.jpg.png", "a.jpg~2.png", "\xe9.jpg.png", "e\u0301.png.png"}


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(
        st.lists(
            st.sampled_from(["a", "A", ".jpg", ".png", ".mask", ".crop_1x1", "~2", "\xe9" * 120]),
            max_size=3,
        ).map(lambda parts: "".join(["x", *parts, ".jpg"])),
        max_size=12,
    )
)
def test_no_two_inputs_share_a_file(relatives):
    with open_index() as index:
        names = Names(index, [])
        inputs = [Input("", relative=relative, format="files") for relative in relatives]
        assigned = [names.assign(source, has_namesake=False) for source in inputs]
    kinds = [*PRODUCTS, "crop_1x1_png", "crop_1x1_jpg"]
    files = [FILES.output_file(name, kind).lower() for name in assigned for kind in kinds]
    assert len(set(files)) == len(files)
    assert all(len(file.encode()) <= 255 for file in files)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems cannot hold such files")
def test_any_file_name_works_and_is_printed_as_text(run, photos, out):
    names = [os.fsdecode(b"caf\xe9.jpg"), "a\nb.jpg", "[red]*?.jpg", "-x .jpg", "x" * 251 + ".jpg"]
    make(photos, *names)
    (photos / "\x1b[2J[bold]\udcff.jpg").touch()
    said = run(photos, "-o", out, "--save", "map,overlay", status=1)
    assert "\\x1b[2J[bold]\\udcff.jpg: " in said
    assert "\x1b" not in said
    assert len(files_in(out)) == 10
    assert files_in(out) > {name.removesuffix("jpg") + "png" for name in names}
    assert "5 already done" in run(photos, "-o", out, "--save", "map,overlay", status=1)


def test_several_folders_get_a_subfolder_each(run, photos, out):
    make(photos, "cats/1.jpg", "train/images/1.jpg", "val/images/1.jpg", "loose/1.jpg")
    folders = [photos / name for name in ("cats", "train/images", "val/images")]
    run(*folders, photos / "loose/1.jpg", photos / "cats/1.jpg", folders[0], "-o", out)
    assert files_in(out) == {"cats/1.png", "train/images/1.png", "val/images/1.png", "loose/1.png"}
    assert len(all_lines(out)) == 4


def test_a_recorded_name_never_changes(run, photos, out, tmp_path):
    run(make(photos, "1.jpg", "2.mask.jpg"), "-o", out)
    make(photos, "1.png", "2.jpg", first_seed=5)
    assert "2 inputs keep the input's extension" in run(photos, "-o", out)
    run(make(tmp_path / "more", "1.jpg", first_seed=9), "-o", out)
    assert "5 already done" in run(photos, tmp_path / "more", "-o", out)
    assert maps_of(out, photos) == {
        "1.jpg": "1.png",
        "2.mask.jpg": "2.mask.png",
        "1.png": "1.png.png",
        "2.jpg": "2.jpg.png",
        "../more/1.jpg": "1.jpg.png",
    }
    assert_complete(out, 5)


def test_a_folder_is_the_same_however_it_is_named(run, photos, out, tmp_path, monkeypatch):
    run(make(photos, "a/1.jpg"), "-o", out)
    (tmp_path / "link").symlink_to(photos)
    (tmp_path / "deep").symlink_to(photos / "a")
    monkeypatch.chdir(photos)
    spellings = [
        ".",
        "../photos/",
        "../link",
        "../deep/..",
        "a/1.jpg",
        "*/*.jpg",
        f"file://{photos}",
    ]
    for spelling in spellings:
        assert "0 images done, 1 already done" in run(spelling, "-o", "../out")
    assert len(all_lines(out)) == 1


@pytest.mark.parametrize("inside", ["", "maps"])
def test_outputs_among_the_inputs_are_never_inputs(run, photos, tmp_path, inside):
    before = snapshot(make(photos, "1.jpg", "2.png", "a/3.jpg"))
    options = "-o", photos / inside, "--save", "map,mask"
    run(photos, *options)
    assert "0 images done, 3 already done" in run(photos, *options)
    assert "0 images done, 3 already done" in run(*photos.iterdir(), *options)
    assert "3 images done" in run(photos, "-o", tmp_path / "second")
    (photos / inside / "manifest.jsonl").unlink()
    assert "3 images done" in run(photos, *options)
    assert before.items() <= snapshot(photos).items()
    assert maps_of(photos / inside, photos)["2.png"] == ("2.png" if inside else "2.png.png")


def test_another_runs_output_is_an_input_when_it_is_named(run, photos, out, tmp_path):
    run(make(photos, "1.jpg"), "-o", out)
    assert "Outputs of gpu-saliency: 1" in run(out, "-o", tmp_path / "second", status=2)
    assert "1 image done" in run(out / "1.png", "-o", tmp_path / "second")


def test_other_files_are_skipped_and_counted(run, photos, out):
    make(photos, "1.jpg", ".DS_Store", "._1.jpg", "notes.txt", "._0.tar")
    assert "1 image done, 4 non-image files skipped" in run(photos, "-o", out)


def test_a_folder_without_images_is_refused(run, photos, out):
    assert "Found no images" in run(make(photos, "notes.txt"), "-o", out, status=2)


def test_a_lone_file_needs_no_extension(run, photos, out):
    run(make(photos, "download") / "download", "-o", out)
    assert files_in(out) == {"download.png"}


def test_links_are_followed_but_not_in_circles(run, photos, out, tmp_path):
    make(photos, "a/1.jpg")
    (photos / "2.jpg").symlink_to("a/1.jpg")
    (photos / "b").symlink_to(make(tmp_path / "elsewhere", "3.jpg"))
    (photos / "a/up").symlink_to("..")
    (photos / "a/far_up").symlink_to("../..")
    run(photos, "-o", out)
    assert files_in(out) == {"a/1.png", "2.png", "b/3.png"}


def test_a_folder_that_cannot_be_listed_is_a_failure(run, photos, out, monkeypatch):
    make(photos, "1.jpg", "locked/2.jpg")
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert f"Failed: {photos}/locked/" in run(photos, "-o", out, status=1)
    assert "cannot list the folder" in run(photos / "*/*.jpg", "-o", out, status=1)
    assert files_in(out) == {"1.png"}
    monkeypatch.setattr(os, "scandir", scandir)
    run(photos, "-o", out)
    assert [line["status"] for line in gs.read_manifest(out)] == ["ok", "ok"]


def test_globs(run, tmp_path, out):
    photos = make(tmp_path / "trip [2024]", "1.jpg", "a/b/2.jpg", "a/3.png", "a/4.webp")
    run(photos / "**/*.jpg", photos / "*/*.png", "-o", out)
    assert files_in(out) == {"1.png", "a/b/2.png", "a/3.png"}


def test_single_files_keep_the_folders_that_tell_them_apart(run, photos, out):
    make(photos, "a/1.jpg", "b/1.jpg")
    said = run(photos / "a/1.jpg", photos / "b/1.jpg", "/typo/1.jpg", "-o", out, status=1)
    assert files_in(out) == {"a/1.png", "b/1.png"}
    assert "Failed: /typo/1.jpg" in said


@pytest.mark.parametrize(
    ("template", "encoding"),
    [
        ("{0}\n{1}\n", "utf-8"),
        ("{0}\r\n{1}", "utf-8-sig"),
        ("{0}\r\n{1}\r\n", "utf-16"),
        ("{0}\r{1}\r", "utf-8"),
        ("\n  {0} \t\n\n{1}\n{0}\n\n", "utf-8"),
        ("\"{0}\"\n'{1}'\n", "utf-8"),
        ("# made from cover.jpg\npath\n.\n{0}\n{1}\n", "utf-8"),
    ],
)
@pytest.mark.parametrize("start", ["root", "list", "working directory"])
def test_lists_as_people_save_them(run, tmp_path, out, monkeypatch, template, encoding, start):
    names = ["a/caf\xe9 1.jpg", "b/2.jpg"]
    photos = make(tmp_path / "data/photos", *names, "unlisted.jpg")
    monkeypatch.chdir(tmp_path)
    prefix = {"root": photos, "list": "photos", "working directory": "./data/photos"}[start]
    text = template.format(*(f"{prefix}/{name}" for name in names))
    Path("data/list.TXT").write_bytes(text.encode(encoding))
    run("data/list.TXT", "-o", out)
    assert files_in(out) == {"a/caf\xe9 1.png", "b/2.png"}


@pytest.mark.parametrize("line", ["no-such-folder", "1.jpg 7", "notes.json"])
def test_a_listed_path_fails_by_name(run, photos, out, line):
    make(photos, "1.jpg", "download")
    (photos / "notes.json").write_text("{}")
    (photos / "list.txt").write_text(f"1.jpg\n\n{line}\ndownload\n")
    assert f"Failed: {photos / line}: " in run(photos / "list.txt", "-o", out, status=1)
    assert files_in(out) == {"1.png", "download.png"}
    places = {Path(one["input"]).name: one["list_line"] for one in gs.read_manifest(out)}
    assert places == {"1.jpg": 1, line: 3, "download": 4}


def test_a_clip_is_pointed_to_the_video_command(run, photos, out):
    assert "gpu-saliency video" in run(make(photos, "a.mp4") / "a.mp4", "-o", out, status=1)


def test_ranges_and_choices(run, photos, out):
    make(photos, "a-08.jpg", "a-10.jpg", "a-11.jpg", "b-08.jpg", "{1..2}/c.jpg")
    assert "Failed: " + str(photos / "a-09.jpg") in run(
        photos / "a-{08..10}.jpg", photos / "{b,b}-08.jpg", photos / "{1..2}", "-o", out, status=1
    )
    assert files_in(out) == {"a-08.png", "a-10.png", "b-08.png", "c.png"}
    assert "more than" in run(photos / "{0..99999999999}.tar", "-o", out, status=2)


@given(st.lists(st.sampled_from(["*", "**", "a", "?", ".*", "[ab]*", "*.jpg"]), max_size=3))
def test_globs_match_what_the_standard_library_matches(tmp_path, parts):
    make(tmp_path, "a/a/1.jpg", "a/.b/2.jpg", "b/3.jpg", "b/.4.jpg", "a.jpg", ".c/a/5.jpg")
    pattern = "/".join([*parts, "*.jpg"])
    found = [
        one for each in listing.walk(*listing.split_glob(f"{tmp_path}/{pattern}")) for one in each
    ]
    expected = glob.glob(f"{tmp_path}/{pattern}", recursive=True)  # noqa: PTH207
    assert sorted(one.location for one in found) == sorted(set(expected))


def test_a_missing_file_takes_no_name_from_one_that_is_there(run, photos, out):
    make(photos, "1.png")
    said = run(photos / "1.{jpg,png}", "-o", out, status=1)
    assert files_in(out) == {"1.png"}
    assert "keep the input's extension" not in said


def test_the_missing_folder_of_a_choice_is_named(run, photos, out):
    make(photos, "train/1.jpg")
    assert f"folder {photos}/val." in run(photos / "{train,val}", "-o", out, status=2)


def test_a_link_to_a_folder_that_is_gone_fails_by_name(run, photos, out, tmp_path):
    (make(photos, "1.jpg") / "train").symlink_to(tmp_path / "unmounted")
    assert f"{photos}/train/: cannot list the folder" in run(photos, "-o", out, status=1)


def test_folders_deeper_than_pythons_recursion_limit(run, photos, out):
    run(make(photos, "0.jpg"), "-o", out)  # Imports need the usual limit.
    make(photos, "d/" * 149 + "1.jpg")
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        run(photos, "-o", out)
    finally:
        sys.setrecursionlimit(limit)
    assert files_in(out) == {"0.png", "d/" * 149 + "1.png"}
