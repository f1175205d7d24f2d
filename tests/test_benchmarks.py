"""Each benchmark script runs to its end on tiny inputs. No speed or layout is asserted."""

import json

import numpy as np
import pytest
from PIL import Image
from skimage import data

import gpu_saliency as gs
from benchmarks import device, host, peers, pictures, speed
from gpu_saliency.methods import METHODS
from tests.sanitize import every_kernel, run_every_kernel
from tests.scenes import photo


def test_the_plain_array_fasa_is_fasa(gpu):
    found = peers.array_fasa(gpu.xp, gpu.xp.asarray(photo(1))).get()
    expected = gs.saliency(photo(1), "fasa", backend="numpy", dtype="uint8")
    assert np.abs(found.astype(int) - expected).mean() < 2


@pytest.mark.unchecked
def test_speed_runs(backend, monkeypatch, tmp_path):
    sizes = {"SMALL": (40, 30), "HD": (64, 36), "LARGE": (80, 60)}
    for name, size in sizes.items():
        monkeypatch.setattr(speed, name, size)
    for name in ("GPU_BATCHES", "CPU_BATCHES"):
        monkeypatch.setattr(speed, name, dict.fromkeys(sizes.values(), 2))
    sections = [f"--section={name}" for name in ("host", "device", "stages", "peers")]
    path = tmp_path / "speed.json"
    speed.main(
        [f"--backend={backend}", "--method=fasa", "--seconds=0", f"--json={path}", *sections]
    )
    report = json.loads(path.read_text())
    assert all(report[section] for section in ("host", "stages", "peers"))


@pytest.mark.unchecked
def test_device_runs(gpu, monkeypatch, capsys):
    aims = [aim._replace(size=(40, 30), count=min(aim.count, 2)) for aim in device.AIMS]
    monkeypatch.setattr(device, "AIMS", [aims[0], aims[-1]])
    device.main(["kernels", "--seconds=0"])
    assert "40x30" in capsys.readouterr().out


@pytest.mark.unchecked
def test_host_runs(gpu, monkeypatch, capsys):
    small = {"SIZE": (40, 30), "COUNT": 2, "BATCH": 2, "STACKS": [((40, 30), 2)]}
    small |= {"THREADS": 2, "DETECTIONS": 2, "SHARDS": 2, "ROUNDS": 1, "DEFAULT_METHOD": "fasa"}
    for name, value in (small | {"METHODS": {"fasa": METHODS["fasa"]}}).items():
        monkeypatch.setattr(host, name, value)
    host.main()
    assert "40x30" in capsys.readouterr().out


def test_pictures_runs(tmp_path, capsys):
    portrait = np.full((512, 256, 3), 255, np.uint8)
    portrait[20:140, 68:188] = data.astronaut()[55:175, 165:285]
    for folder, pixels in {"images": portrait, "masks": portrait.min(axis=2) < 255}.items():
        (tmp_path / folder).mkdir()
        Image.fromarray(pixels).save(tmp_path / folder / "a.png")
    pictures.main([str(tmp_path)])
    assert "ensemble" in capsys.readouterr().out


def test_the_sanitizers_work_reaches_every_simulated_kernel(simulate):
    cupy = simulate()
    run_every_kernel(METHODS)
    assert {name for name in cupy.launches if not name.startswith("fused_")} == every_kernel()
