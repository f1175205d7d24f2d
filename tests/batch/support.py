"""Small datasets, and readers of a run's results that share no code with the writer."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import gpu_saliency as gs
from gpu_saliency.batch import pipeline
from gpu_saliency.batch.pools import startup
from gpu_saliency.cli import app

CHECKOUT = Path(__file__).parents[2]
FATAL_WIDTH = 37


class InlinePool:
    """Runs the real unit of work in this process, which spares a test the start of its workers."""

    def __init__(self, backends, workers, method):
        self.backend, self.method = backends[0], method

    def start(self):
        return startup.start_backend(self.method, self.backend)

    def warm_up(self):
        startup.warm_up(self.method, self.backend)

    def scale(self, useful_processes, is_remote):
        pass

    def workers(self):
        return 1

    slots = workers

    def submit(self, jobs, config, collect, spread):
        future = Future()
        try:
            future.set_result(pipeline.run_task(jobs, config, self.backend, 1, collect))
        except OSError as error:
            future.set_exception(error)
        return future

    def close(self):
        pass


def picture(seed, size=(64, 48)):
    """A square on a plain background. The seed decides where, so a map shows its input."""
    width, height = size
    rng = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), 235, np.uint8)
    x, y = rng.integers(width // 8, width // 2 + 1), rng.integers(height // 8, height // 2 + 1)
    pixels[y : y + height // 3, x : x + width // 3] = 200, 30, 20
    return pixels


def encoded(seed, size=(64, 48), kind="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(picture(seed, size)).save(file, kind, **options)
    return file.getvalue()


def make(folder, *names, first_seed=0, size=(64, 48)):
    for seed, name in enumerate(names, first_seed):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(seed, size, "PNG" if name.lower().endswith("png") else "JPEG"))
    return folder


def numbered(folder, count, size=(64, 48)):
    return make(folder, *(f"{number:03}.jpg" for number in range(count)), size=size)


def make_tar(path, members, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def read_tar(content):
    with tarfile.open(fileobj=io.BytesIO(content), mode="r|") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def pictures_in(shard):
    return {name: data for name, data in read_tar(shard).items() if not name.endswith(".json")}


def pixels_of(source):
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        return np.asarray(image)


def expected_map(source, method="fasa", backend="numpy"):
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        pixels = np.asarray(image.convert("RGB"))
    return gs.saliency(pixels, method, backend=backend, dtype="uint8")


def command(*arguments, status=0):
    """Call a subcommand in this process, check its exit status and return what it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def copies_of_line(out, changes):
    """Replace a manifest by changed copies of its first line, for inputs that do not exist."""
    line = all_lines(out)[0]
    copies = (line | {"input": f"/gone/{n}.jpg"} | change for n, change in enumerate(changes))
    (out / "manifest.jsonl").write_text("".join(json.dumps(copy) + "\n" for copy in copies))


def all_lines(out):
    files = sorted(out.glob("manifest*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def newest_lines(out):
    """The lines that count, by input."""
    return {line["input"]: line for line in sorted(all_lines(out), key=lambda line: line["time"])}


def files_in(out):
    """Everything but the manifest, hidden files included."""
    files = (path for path in out.rglob("*") if path.is_file())
    return {path.relative_to(out).as_posix() for path in files if path.suffix != ".jsonl"}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_complete(out, count, method="fasa"):
    """Each of ``count`` inputs has its own right map, and the folder holds nothing else."""
    lines = newest_lines(out)
    assert [line["status"] for line in lines.values()] == ["ok"] * count
    assert files_in(out) == {line["outputs"]["map"] for line in lines.values()}
    assert len(files_in(out)) == count
    for source, line in lines.items():
        found = pixels_of(out / line["outputs"]["map"])
        np.testing.assert_array_equal(found, expected_map(source, method))


def start(*arguments, preexec_fn=lambda: None, **options):
    """Start the real command, in a process group of its own as a shell would."""

    def prepare():
        # Tests that a script has put in the background would pass on that they ignore Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        preexec_fn()

    command = [sys.executable, "-m", "gpu_saliency", "run", "--method=fasa", "--backend=numpy"]
    command += map(str, arguments)
    return subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": str(CHECKOUT)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=prepare,
        **options,
    )


def finish(process):
    """Return the status and stderr. Workers share stderr, so this also waits for each to end."""
    try:
        _, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    return process.returncode, errors


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


@dataclass(frozen=True, kw_only=True)
class Deadly(gs.Fasa):
    """Kills its process at an image of one width, as a crashing decoder or lack of memory would."""

    def estimate(self, backend, batch):
        if FATAL_WIDTH in batch.layout[:, 1:]:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().estimate(backend, batch)


@dataclass(frozen=True, kw_only=True)
class Broken(gs.Fasa):
    def estimate(self, backend, batch):
        raise RuntimeError("an illegal memory access was encountered")


@dataclass(frozen=True, kw_only=True)
class Witnessed(gs.Fasa):
    """Notes in a file who computes."""

    log: str = os.devnull

    def estimate(self, backend, batch):
        self.note(self.witness())
        return super().estimate(backend, batch)

    def witness(self):
        return os.getpid()

    def note(self, text):
        with Path(self.log).open("a") as file:
            file.write(f"{text}\n")


@dataclass(frozen=True, kw_only=True)
class Networked(Witnessed):
    has_network = True

    def prepare(self):
        self.note(f"prepared by {os.getpid()}")

    def witness(self):
        return f"threads: {os.environ['OMP_NUM_THREADS']}"


def make_parquet(path, columns, **options):
    pyarrow = pytest.importorskip("pyarrow")
    path.parent.mkdir(parents=True, exist_ok=True)
    pytest.importorskip("pyarrow.parquet").write_table(pyarrow.table(columns), path, **options)
    return path


def redness(image):
    """A function as a method. It fails on two widths."""
    if image.shape[1] == FATAL_WIDTH:
        raise KeyError("no such layer")
    found = (image[::2, ::2, 1] < 100).astype(float)
    return found * np.nan if image.shape[1] == FATAL_WIDTH + 1 else found
