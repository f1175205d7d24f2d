"""Every public name is documented with an example, and the manual's links and code work."""

import doctest
import gc
import importlib.util
import inspect
import json
import os
import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from PIL import Image
from skimage import data
from typer.testing import CliRunner

import gpu_saliency as gs
from gpu_saliency.batch import runner
from gpu_saliency.cli import app
from tests.batch.support import InlinePool, encoded, make, make_parquet, make_tar, picture

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [
    *MANUAL,
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("notebooks/*.ipynb")),
]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# A backend calls these; a user only passes a method's parameters around.
BACKEND_HOOKS = {"estimate", "prepare", "rate", "spec"}


def public_objects():
    for module in (gs, gs.metrics):
        for name in module.__all__:
            value = getattr(module, name)
            yield pytest.param(value, id=name)
            if inspect.isclass(value):
                for member, function in public_methods(value):
                    yield pytest.param(function, id=f"{name}.{member}")


def public_methods(cls):
    for name, member in inspect.getmembers(cls):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        ours = (getattr(function, "__module__", None) or "").startswith("gpu_saliency")
        hook = issubclass(cls, gs.methods.Method) and name in BACKEND_HOOKS
        hook |= cls is gs.Scene  # whose methods work only inside `rate`, where the class shows them
        if inspect.isroutine(function) and ours and not hook and not name.startswith("_"):
            yield name, function


@pytest.mark.parametrize("value", list(public_objects()))
def test_docstring_has_a_summary_and_an_example(value):
    # Not inspect.getdoc, which would accept a base class's docstring.
    before, heading, after = inspect.cleandoc(value.__doc__ or "").partition("Examples\n--------\n")
    assert before.split("\n\n")[0].endswith(".")
    assert heading
    assert any(example.want for example in doctest.DocTestParser().get_examples(after))
    assert "+SKIP" not in after


def test_methods_of_classes_are_found():
    assert {"mask", "cutout", "crop", "crop_box", "plot"} <= dict(public_methods(gs.Result)).keys()


def prose(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells)
    return FENCED.sub("", text)


def anchors(page):
    """Name the headings as GitHub does."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        if re.match(r"[a-z]+:", link):
            continue
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert broken_links(page) == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `run` step\n[a](a.md#the-run-step) ![b](b.png) [c](#c) `f[0](x)`")
    assert broken_links(page) == ["b.png", "#c"]


def test_the_manual_names_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    assert [name for name in gs.__all__ if not re.search(rf"(`|gs\.){name}\b", text)] == []


def test_the_source_names_only_pages_that_exist():
    files = [*ROOT.glob("gpu_saliency/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    named = set(re.findall(r"(docs/[\w-]+\.md)(?:#([\w-]+))?", source))
    assert named
    assert [link for link in named if link[1] not in {"", *anchors(ROOT / link[0])}] == []


# A page's first examples read what these commands have written.
EARLIER_COMMANDS = {
    "evaluation.md": [
        f"gpu-saliency run photos -o maps/{method}/{name} --method {method}"
        for method in ("ensemble", "fasa")
        for name in ("ecssd", "sod")
    ],
    "outputs.md": [
        "gpu-saliency run photos -o out",
        "gpu-saliency run train-{0000..0001}.tar -o shards --save map,source",
    ],
    "review.md": ["gpu-saliency run photos blank.png -o out --method fasa"],
}
# What each page's examples must leave behind. A page that is not here has none to run.
WRITTEN = {
    "README.md": "review.html clean-000000.tar cutouts/1.cutout.png cut/cutout.webm tall/crop.mp4",
    "datasets.md": "out/1.mask.png shards/train-0001.tar linked/2.png with-masks.json parts",
    "evaluation.md": "curves.png scores.csv",
    "images.md": "",
    "install.md": "out/1.png",
    "methods.md": "out/1.png",
    "outputs.md": "",
    "own-methods.md": "out/1.png",
    "pictures.md": "cutout.png thumbnail.jpg cutouts/1.cutout.png crops/1.crop_9x16_320px.jpg",
    "python.md": "cutout.png steps.png grid.png",
    "review.md": "review.html clean-000000.tar better/blank.png wide.csv worse.html",
    "video.md": "followed/preview.mp4 cut/cutout.webm tall/b/crop.mp4 tall.mp4",
}


@pytest.fixture(scope="module")
def example_inputs(tmp_path_factory):
    """Make small versions of the files that the examples name. None of them holds a URL."""
    for module in ("av", "matplotlib", "pyarrow"):
        need(module)
    from tests.clips import moving_square, write_clip

    folder = tmp_path_factory.mktemp("examples")
    Image.fromarray(data.coffee()[::2, ::2]).save(folder / "photo.jpg")
    Image.new("RGB", (64, 48), "grey").save(folder / "blank.png")
    make(folder / "photos", "1.jpg", "2.jpg")
    for name in ("masks", "clips", "dinov2"):
        (folder / name).mkdir()
    for seed in range(2):
        Image.fromarray(picture(seed)[..., 1] < 128).save(folder / f"masks/{seed + 1}.png")
        make_tar(folder / f"train-000{seed}.tar", {f"{seed}.jpg": encoded(seed)})
    for name in ("ecssd", "sod"):
        shutil.copytree(folder / "masks", folder / "data" / name / "masks")
    for name in ("clip.mp4", "clips/a.mp4", "clips/b.mp4"):
        write_clip(folder / name, moving_square(4))
    for name in ("config.json", "model.safetensors"):
        (folder / "dinov2" / name).write_text('{"model_type": "dinov2"}')
    paths = ["photos/1.jpg", "photos/2.jpg"]
    (folder / "paths.txt").write_text("\n".join(paths))
    make_parquet(folder / "links.parquet", {"url": paths})
    coco = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 64, "height": 48}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [20, 10, 40, 30]}],
        "categories": [{"id": 1, "name": "square"}],
    }
    (folder / "instances.json").write_text(json.dumps(coco))
    (folder / "my_methods.py").write_text("from tests.batch.support import redness")
    return folder


def need(module):
    return (importlib.import_module if os.environ.get("CI") else pytest.importorskip)(module)


def examples(page):
    """Yield each Python block and each command of ours, except those that name another machine."""
    for language, block in FENCED.findall(page.read_text(encoding="utf-8")):
        commands = re.findall(r"^gpu-saliency .*", block, re.MULTILINE)
        for code in {"python": [block], "sh": commands}.get(language, []):
            if not re.search("://|--cluster", code):
                yield language, code


def run_command(line):
    arguments = []
    for word in shlex.split(os.path.expandvars(line), comments=True)[1:]:
        arguments += sorted(map(str, Path().glob(word))) if "*" in word else [word]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, f"{line}\n{done.output}"


def test_every_page_with_examples_is_run():
    assert {page.name for page in MANUAL if any(examples(page))} == WRITTEN.keys()


def test_examples_that_name_another_machine_are_left_out(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("```sh\ngpu-saliency run s3://a\ngpu-saliency doctor\npip install .\n```")
    assert list(examples(page)) == [("sh", "gpu-saliency doctor")]


@pytest.mark.filterwarnings("ignore:unclosed file.*tar:ResourceWarning")  # webdataset leaves them.
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if page.name in WRITTEN], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, example_inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_inputs, tmp_path / "work"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("GPU_SALIENCY_BACKEND", "numpy")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "0")
    monkeypatch.setattr(runner, "LocalPool", InlinePool)  # Workers would lack the stand-ins.
    for line in EARLIER_COMMANDS.get(page.name, []):
        run_command(line)
    names = {"__name__": __name__}
    for language, code in examples(page):
        if language == "sh":
            run_command(code)
        elif all(map(importlib.util.find_spec, re.findall(r"^import (\w+)", code, re.MULTILINE))):
            exec(code, names)
    need("matplotlib.pyplot").close("all")
    if "webdataset" in names:
        gc.collect()  # Its files must warn in this test, and not in a later one.
    assert [name for name in WRITTEN[page.name].split() if not Path(name).exists()] == []
