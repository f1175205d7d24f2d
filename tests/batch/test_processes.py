"""Real worker processes, and the ways in which they and the command can end."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing, suppress

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from gpu_saliency.backends import gpu_count
from gpu_saliency.batch import dispatch, runner
from gpu_saliency.batch.errors import RunStoppedError
from gpu_saliency.batch.pools import local
from gpu_saliency.batch.pools.process import WorkerProcess
from gpu_saliency.batch.pools.startup import BackendInfo
from gpu_saliency.datasets.settings import Settings
from tests.batch.support import (
    CHECKOUT,
    FATAL_WIDTH,
    Broken,
    Deadly,
    Networked,
    Witnessed,
    all_lines,
    assert_complete,
    encoded,
    expected_map,
    files_in,
    finish,
    make,
    make_parquet,
    make_tar,
    newest_lines,
    numbered,
    pictures_in,
    pixels_of,
    redness,
    start,
    wait_for,
)


def test_the_default_method_on_a_terminal(photos, out):
    make(photos, "1.jpg")
    (photos / "[red]x.jpg").touch()
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "gpu_saliency", "run", photos, "-o", out, "--backend", "numpy"]
    environment = os.environ | {"TERM": "xterm", "PYTHONPATH": str(CHECKOUT)}
    with subprocess.Popen(command, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while text := os.read(screen, 4096):
                shown += text
    os.close(screen)
    assert process.returncode == 1
    assert b"/s, 0.0 s left" in shown
    assert b"[red]x.jpg: the file is empty" in shown
    found = pixels_of(out / "1.png")
    np.testing.assert_array_equal(found, expected_map(photos / "1.jpg", "ensemble"))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_leaves_no_worker_or_partial_file_and_resumes(run, photos, out, how):
    numbered(photos, 400)
    process = start(photos, "-o", out, "--workers", 2)
    wait_for(lambda: any(out.glob("*.png")))
    os.killpg(process.pid, how)
    status, said = finish(process)
    assert "Traceback" not in said
    if how != signal.SIGKILL:
        assert (status, "Interrupted" in said) == (130, True)
        assert not any(out.glob(".*"))
    assert len(list(out.glob("*.png"))) < 400
    for path in out.glob("*.png"):
        with Image.open(path) as image:
            image.verify()
    run(photos, "-o", out)
    assert_complete(out, 400)


@pytest.mark.parametrize("name", ["0.tar", "0.parquet"])
def test_a_killed_run_and_a_rerun_give_the_bytes_of_an_unbroken_one(run, photos, out, name):
    images = [encoded(number % 7) for number in range(300)]
    if name == "0.tar":
        make_tar(photos / name, {f"{number}.jpg": image for number, image in enumerate(images)})
    else:
        make_parquet(photos / name, {"image": images}, row_group_size=70)
    process = start(photos, "-o", out, "--save", "map,source", "--workers", 1)
    wait_for(lambda: any(out.glob(".partial*/*")))
    process.kill()
    finish(process)
    assert not (out / name).exists()
    for folder in (out, out.with_name("unbroken")):
        run(photos, "-o", folder, "--save", "source,map")
    assert files_in(out) == {name}
    assert (out / name).read_bytes() == (out.with_name("unbroken") / name).read_bytes()
    assert len(gs.read_manifest(out)) == 300


def test_a_manifest_that_cannot_grow_stops_the_run_between_lines(run, photos, out):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    process = start(numbered(photos, 30), "-o", out, "--workers", 1, preexec_fn=limit_files)
    status, said = finish(process)
    assert (status, "cannot write" in said) == (1, True)
    assert 0 < len(all_lines(out)) < 30
    run(photos, "-o", out)
    assert_complete(out, 30)


def test_runs_at_once_into_one_folder(photos, out):
    numbered(photos, 60)
    options = [["--shard", "0/2"], ["--shard", "1/2"], [], []]
    runs = [start(photos, "-o", out, "--workers", 1, *more) for more in options]
    statuses, said = zip(*map(finish, runs), strict=True)
    assert statuses in [(0, 0, 0, 0), (0, 0, 0, 2), (0, 0, 2, 0)], said
    assert_complete(out, 60)


def test_an_input_that_kills_its_worker_fails_alone(photos, out):
    make(numbered(photos, 24), "005.jpg", size=(FATAL_WIDTH, 48))
    summary = runner.run([str(photos)], str(out), Settings(Deadly()), backends=["numpy"], workers=1)
    assert (summary.done, summary.failed, len(all_lines(out))) == (23, 1, 24)
    assert "signal 9" in newest_lines(out)[str(photos / "005.jpg")]["error"]
    assert len(files_in(out)) == 23


def test_a_backend_that_always_fails_stops_the_run(photos, out, monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_LOST_ROUNDS", 1)
    arguments = [str(numbered(photos, 40))], str(out), Settings(Broken())
    with pytest.raises(RunStoppedError, match="illegal memory access"):
        runner.run(*arguments, backends=["numpy"], workers=1)


def test_each_device_has_its_own_process_and_a_share(photos, out, monkeypatch):
    used, send = set(), WorkerProcess.send

    def spy(process, call, collect=None):
        used.update([process] if collect else [])
        return send(process, call, collect)

    monkeypatch.setattr(WorkerProcess, "send", spy)
    backends = [f"cuda:{index}" for index in range(2)] if gpu_count() > 1 else ["numpy"] * 2
    runner.run(
        [str(numbered(photos, 30))], str(out), Settings(gs.Fasa()), backends=backends, workers=1
    )
    assert sorted(process.backend for process in used) == backends
    assert len(all_lines(out)) == len(files_in(out)) == 30


@pytest.mark.parametrize(
    ("cores", "gpus", "method", "count"),
    [
        (16, 1, gs.Fasa(), 8),
        (16, 8, gs.Fasa(), 8),
        (2, 1, gs.Fasa(), 1),
        (256, 2, gs.Fasa(), 16),
        (16, 2, Networked(), 2),
    ],
)
def test_enough_processes_feed_each_gpu(monkeypatch, cores, gpus, method, count):
    class Unstarted:
        def __init__(self, backend, forced):
            self.backend = backend

        def send(self, call):
            (answer := Future()).set_result(BackendInfo("cuda:0", True, False))
            return answer

    monkeypatch.setattr(local, "WorkerProcess", Unstarted)
    monkeypatch.setattr(local, "cpu_threads", lambda: cores)
    pool = local.LocalPool([f"cuda:{index}" for index in range(gpus)], None, method)
    pool.start()
    pool.scale(useful_processes=1000, is_remote=False)
    assert (pool.workers(), pool.slots()) == (count, 2 * cores)


def test_a_network_is_fetched_once_and_gets_one_thread_in_each_worker(photos, out, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    method = Networked(log=str(log := photos.parent / "log"))
    runner.run(
        [str(numbered(photos, 8))], str(out), Settings(method), backends=["numpy"], workers=1
    )
    first, *rest = log.read_text().splitlines()
    assert (first, set(rest)) == (f"prepared by {os.getpid()}", {"threads: 1"})


def test_all_the_workers_share_one_large_shard(photos, out, tmp_path):
    members = {f"{number}.bmp": encoded(number, kind="BMP") for number in range(120)}
    shard, log = make_tar(photos / "0.tar", members | {"bad.jpg": b""}), tmp_path / "log"
    settings = Settings(Witnessed(log=str(log)))
    summary = runner.run([str(shard)], str(out), settings, backends=["numpy"], workers=2)
    assert (summary.done, summary.failed, len(set(log.read_text().split()))) == (120, 1, 2)
    maps = pictures_in((out / "0.tar").read_bytes())
    for found, source in zip(maps.values(), members.values(), strict=True):
        np.testing.assert_array_equal(pixels_of(found), expected_map(source))


def test_progress_is_heard_from_inside_a_shard(photos, out, monkeypatch):
    monkeypatch.setattr(dispatch, "_UPDATE_SECONDS", 0.002)
    content, seen = encoded(0), []
    make_tar(photos / "0.tar", {f"{number}.jpg": content for number in range(200)})
    runner.run(
        [str(photos)],
        str(out),
        Settings(gs.Fasa()),
        backends=["numpy"],
        on_update=lambda summary: seen.append((summary.fraction, summary.unrecorded)),
    )
    assert any(0 < (fraction or 0) < 1 and 0 < images < 200 for fraction, images in seen)
    assert seen[-1] == (1, 0)


@pytest.mark.parametrize(("visible", "own"), [(None, "1"), ("3, GPU-8f6a", "GPU-8f6a")])
def test_a_gpus_worker_sees_no_other_gpu(monkeypatch, visible, own):
    monkeypatch.setattr("gpu_saliency.batch.pools.process.gpu_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    seen, start = [], subprocess.Popen

    def start_without_gpus(command, env, **options):
        seen.append(env["CUDA_VISIBLE_DEVICES"])
        return start(command, env=env | {"CUDA_VISIBLE_DEVICES": "-1"}, **options)

    monkeypatch.setattr(subprocess, "Popen", start_without_gpus)
    with closing(local.LocalPool(["cuda:1"], None, gs.Fasa())) as pool:  # noqa: SIM117
        with pytest.raises(gs.BackendError, match="cuda:1 cannot run"):
            pool.start()
    assert seen == [own]


def test_a_gpu_that_is_not_there_is_refused(photos, out):
    with pytest.raises(gs.BackendError):
        runner.run(
            [str(make(photos, "1.jpg"))], str(out), Settings(gs.Fasa()), backends=["cuda:99"]
        )
    assert not out.exists()


def test_workers_on_every_gpu(photos, out):
    if not gpu_count():
        pytest.skip("needs a GPU")
    backends = [f"cuda:{index}" for index in range(gpu_count())]
    runner.run([str(numbered(photos, 300))], str(out), Settings(gs.Fusion()), backends=backends)
    for source in photos.iterdir():
        found = pixels_of(out / f"{source.stem}.png")
        np.testing.assert_array_equal(found, expected_map(source, "fusion", "cuda"))


def test_a_function_of_the_users_in_worker_processes(photos, out):
    make(numbered(photos, 4), "001.jpg", size=(FATAL_WIDTH, 48))
    make(photos, "002.jpg", size=(FATAL_WIDTH + 1, 48))
    (photos.parent / "mine.py").write_text("from tests.batch.support import redness\n")
    arguments = photos, "-o", out, "--method", "mine:redness", "--workers", 2
    status, said = finish(start(*arguments, cwd=photos.parent))
    assert (status, "2 images done, 2 failed" in said) == (1, True), said
    assert "001.jpg: mine:redness raised KeyError" in said
    assert "002.jpg: mine:redness returned no map" in said
    line = gs.read_manifest(out)[0]
    assert line["settings"]["method"] == line["settings"]["qualified_name"] == "mine:redness"
    expected = expected_map(photos / "000.jpg", redness)
    np.testing.assert_array_equal(pixels_of(out / "000.png"), expected)


def start_with_method(photos, out, *lines):
    header = ["import os, signal, subprocess", "def method(image):"]
    (photos.parent / "own.py").write_text("\n".join(header + [f"    {line}" for line in lines]))
    arguments = make(photos, "1.jpg"), "-o", out, "--method", "own:method", "--workers", 1
    return start(*arguments, cwd=photos.parent)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_methods_tool_cannot_read_the_requests_and_ends_with_the_run(photos, out, how):
    tool = "cat; touch started; sleep 100; touch outlived"
    process = start_with_method(photos, out, f"subprocess.run({tool!r}, shell=True)")
    wait_for((photos.parent / "started").exists)
    os.killpg(process.pid, how)
    finish(process)  # The tool shares stderr, so this waits for it too.
    assert not (photos.parent / "outlived").exists()


def test_a_forked_child_does_not_hide_its_workers_death(photos, out):
    lines = "if os.fork(): os._exit(3)", "signal.pause()"
    status, said = finish(start_with_method(photos, out, *lines))
    assert (status, "ended with status 3" in said) == (1, True)


def test_an_unforeseen_error_gives_its_place_and_no_traceback(run, photos, out):
    run(make(photos, "1.jpg"), "-o", out)
    (out / "manifest.jsonl").write_text(json.dumps(all_lines(out)[0] | {"mark": None}))
    command = [sys.executable, "-m", "gpu_saliency", "run", photos, "-o", out]
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT), "PYTHONDEVMODE": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, "AttributeError" in done.stderr) == (1, True)
    assert ("fields.py:" in done.stderr, "Traceback" in done.stderr) == (True, False)
