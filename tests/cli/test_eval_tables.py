"""gpu-saliency eval on several datasets."""

import csv
import json
import shutil

import pytest
from markdown_it import MarkdownIt

from tests.cli.test_eval import cli, expected, map_of, mask_of, save

ODD = "[a]_*b*|<i>&$1%#{c}~^\\"
IMAGES = {"one": (0, 1), "two_2": (2,)}
BOTH = "--datasets", "one,two_2"


@pytest.fixture(autouse=True)
def layout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for dataset, indices in IMAGES.items():
        for index in indices:
            save(tmp_path / f"data/{dataset}/masks/{index}.png", mask_of(index))
            save(tmp_path / f"maps/noisy/{dataset}/{index}.png", map_of(index))
            save(tmp_path / f"maps/{ODD}/{dataset}/{index}.png", mask_of(index))


def evaluate(*options):
    return cli("eval", "maps/noisy", f"maps/{ODD}/{{dataset}}", "data/{dataset}/masks", *options)


def cells(*measures):
    return [f"{expected(*IMAGES[name])[one]:.3f}" for name in IMAGES for one in measures]


def test_text_json_and_csv_have_each_dataset(tmp_path):
    result = evaluate(*BOTH, "--per-image", "all.csv")
    datasets, _, noisy, perfect = (line.split() for line in result.stdout.splitlines())
    assert (result.exit_code, datasets, perfect[0]) == (0, [*IMAGES], ODD)
    assert noisy == ["noisy", *cells("max_f", "mae", "s_measure", "e_measure", "boundary_f")]
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        assert [row["maps"] for row in csv.DictReader(file)][::2] == [
            f"maps/noisy/{name}" for name in ("one", "one", "two_2")
        ]
    scores = json.loads(evaluate(*BOTH, "--json").stdout)
    assert [scores[name]["noisy"] for name in IMAGES] == [expected(0, 1), expected(2)]


def test_markdown_shows_names_as_text_and_the_best_in_bold():
    table = evaluate(*BOTH, "--format", "markdown", "--measures", "mae").stdout
    tokens = MarkdownIt("js-default", {"html": True}).parse(table)
    shown = [
        "".join(part.content if part.type == "text" else f"<{part.type}>" for part in one.children)
        for one in tokens
        if one.type == "inline"
    ]
    assert shown == [
        *("Method", "one: MAE", "two_2: MAE", "noisy", *cells("mae")),
        *(ODD, *["<strong_open>0.000<strong_close>"] * 2),
    ]


def test_latex_escapes_names():
    lines = evaluate(*BOTH, "--format", "latex", "--measures", "max_f").stdout.splitlines()
    assert lines[2] == r" & \multicolumn{1}{c}{one} & \multicolumn{1}{c}{two\_2} \\"
    assert lines[6] == " & ".join(["noisy", *cells("max_f")]) + r" \\"
    assert lines[7].split(" & ")[:2] == [
        r"{[}a]\_{*}b{*}\textbar{}\textless{}i\textgreater{}\&\$1\%\#\{c\}"
        r"\textasciitilde{}\textasciicircum{}\textbackslash{}",
        r"\textbf{1.000}",
    ]


def test_one_dataset_needs_no_name():
    result = cli("eval", "maps/noisy/one", "data/one/masks", "--format=markdown", "--quick")
    assert result.stdout.startswith("| Method | Max F | MAE | E-measure | Boundary F |\n")


def test_a_method_that_lacks_a_dataset_gets_dashes():
    shutil.rmtree("maps/noisy/one")
    result = evaluate(*BOTH, "--measures", "count")
    assert (result.exit_code, result.stdout.splitlines()[2].split()) == (1, ["noisy", "-", "1"])
    assert "maps/noisy/one is not a folder" in result.stderr


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--datasets", "one,three"], "data/three/masks is not a folder"),
        ([*BOTH, "--measures", "f"], "max_f"),
        ([*BOTH, "--measures", "s_measure", "--quick"], "--quick"),
        ([*BOTH, "--json", "--format", "latex"], "--json"),
    ],
)
def test_bad_options(options, named):
    result = evaluate(*options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert named in result.stderr
