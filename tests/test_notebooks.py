"""The notebooks run, and what is stored in them is whole and clean."""

import importlib
import json
import os
import re
import runpy
from pathlib import Path

import pytest

from gpu_saliency.backends import gpu_count

FOLDER = Path(__file__).parents[1] / "notebooks"
NAMES = ["1-quick-start.ipynb", "2-papers.ipynb", "3-dataset.ipynb", "4-own-methods.ipynb"]
LOCAL_PATH = re.compile(r"(?<![\w.])/\w+/|[A-Z]:\\")
TIMING = re.compile(r"\d ?(ms|s|min|images/s|/s)\b")


def stored(name):
    return json.loads((FOLDER / name).read_text(encoding="utf-8"))


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell["outputs"]]


def text_of(notebook):
    parts = (out.get("text") or out["data"]["text/plain"] for out in outputs(notebook))
    return "\n".join("".join(part) for part in parts)


def pictures_in_each_cell(notebook):
    return [
        sum(kind.startswith("image/") for out in cell["outputs"] for kind in out.get("data", ()))
        for cell in code_cells(notebook)
    ]


def assert_clean(notebook):
    for output in outputs(notebook):
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr", output["text"]
    assert not LOCAL_PATH.search(text_of(notebook))
    assert not TIMING.search(text_of(notebook))
    assert notebook["metadata"].keys() == {"kernelspec", "language_info"}
    assert not any(cell["metadata"] for cell in notebook["cells"])


def test_every_notebook_is_tested():
    assert sorted(path.name for path in FOLDER.glob("*.ipynb")) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_stored_with_pictures_from_one_clean_run(name):
    notebook = stored(name)
    assert_clean(notebook)
    counts = [cell["execution_count"] for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert sum(pictures_in_each_cell(notebook)) >= 2
    assert (FOLDER / name).stat().st_size < 1_000_000


@pytest.mark.parametrize("name", NAMES)
def test_runs(name, tmp_path, monkeypatch):
    need = importlib.import_module if os.environ.get("CI") else pytest.importorskip
    for module in ("nbclient", "ipykernel", "matplotlib.pyplot"):
        need(module)
    if name == "3-dataset.ipynb":
        for module in ("pandas", "pyarrow", "torch", "webdataset"):
            pytest.importorskip(module)
    if not gpu_count():
        monkeypatch.setenv("GPU_SALIENCY_BACKEND", "numpy")  # Numba would have to compile first.
    monkeypatch.setenv("BETTER_METHOD", "fusion")  # A command's workers have no stand-ins.
    startup = tmp_path / "startup.py"
    startup.write_text("from tests.network import use_stand_ins; use_stand_ins()")
    monkeypatch.setenv("PYTHONSTARTUP", str(startup))
    fresh = runpy.run_path(str(FOLDER / "refresh.py"))["execute"](FOLDER / name)
    assert_clean(fresh)
    assert pictures_in_each_cell(fresh) == pictures_in_each_cell(stored(name))
    if name == "3-dataset.ipynb":  # A command that fails does not fail its cell.
        *statuses, saved = re.findall(r"Exit status: (\d+)", text_of(fresh))
        assert statuses == ["1", "0", "0", "0", "0"]
        assert saved == "0" or "No image is left" in text_of(fresh)  # `fusion` may save none.
        assert "17 images done, 1 failed" in text_of(fresh)
        assert re.search(r"bare texture +[1-9] +0\n", text_of(fresh))
