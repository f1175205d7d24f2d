"""The benchmarks do the work that they claim. Nothing here asserts a speed."""

import json

import numpy as np
import pytest

import gpu_saliency as gs
from benchmarks import device, host, peers, speed
from gpu_saliency.backends import get_backend
from gpu_saliency.methods import METHODS
from tests.sanitize import every_kernel, run_every_kernel
from tests.scenes import photo


def test_the_plain_array_fasa_is_fasa(gpu):
    found = peers.array_fasa(gpu.xp, gpu.xp.asarray(photo(1))).get()
    expected = gs.saliency(photo(1), "fasa", backend="numpy", dtype="uint8")
    assert np.abs(found.astype(int) - expected).mean() < 2


@pytest.mark.unchecked
def test_the_speed_report_has_each_figure(backend, monkeypatch, tmp_path):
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
    assert [row["size"] for row in report["host"]] == ["40x30", "64x36", "80x60"]
    assert len(report["device"]) == (27 if get_backend(backend).on_gpu else 0)
    assert {"histogram", "paint_bins"} <= {row["µs"] for row in report["stages"]}
    assert "SciPy's CG" in {row["program"] for row in report["peers"]}
    assert report["machine"][0]["numpy"]


@pytest.mark.unchecked
def test_each_aim_is_measured_and_judged(gpu, monkeypatch, capsys):
    aims = [aim._replace(size=(40, 30), count=min(aim.count, 2)) for aim in device.AIMS]
    aims[0], aims[-1] = aims[0]._replace(figure=0), aims[-1]._replace(figure=1e9)
    monkeypatch.setattr(device, "AIMS", [aims[0], aims[3]._replace(figure=0), aims[-1]])
    device.main(["kernels", "--seconds=0"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("| fasa, 2 of 40x30", "Gpixel/s", "met |"),
        ("| fasa, 1 of 40x30", "ms", "missed |"),
        ("| ensemble, 1 of 40x30", "ms", "met |"),
    ]


@pytest.mark.unchecked
def test_the_hosts_report_has_each_figure(gpu, monkeypatch, capsys):
    small = {"SIZE": (40, 30), "COUNT": 2, "BATCH": 2, "STACKS": [((40, 30), 2)]}
    small |= {"THREADS": 2, "DETECTIONS": 2, "SHARDS": 2, "ROUNDS": 1, "DEFAULT_METHOD": "fasa"}
    for name, value in (small | {"METHODS": {"fasa": METHODS["fasa"]}}).items():
        monkeypatch.setattr(host, name, value)
    host.main()
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    figures = {name: cells for name, *cells in rows}
    for name in ("many sizes", "2 of 40x30", "2 threads in turn", "2 shards", "fasa"):
        assert min(float(cell.replace(",", "")) for cell in figures[name]) > 0


def test_the_sanitizers_work_reaches_every_simulated_kernel(simulate):
    cupy = simulate()
    run_every_kernel(METHODS)
    assert {name for name in cupy.launches if not name.startswith("fused_")} == every_kernel()
