"""The benchmark of semantic does the work that it claims. Nothing here asserts a speed."""

import json

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from benchmarks import semantic as benchmark
from gpu_saliency.backends import get_backend
from tests.scenes import photo


@pytest.mark.parametrize(("floor", "status"), [(0.1, 0), (0.99, 1)])
def test_the_check_scores_every_third_image_against_its_floor(tmp_path, monkeypatch, floor, status):
    for kind, picture in (("images", photo(1, 40, 30)), ("masks", np.tri(30, 40, dtype=bool))):
        (tmp_path / kind).mkdir()
        for index in range(4):
            Image.fromarray(picture).save(tmp_path / kind / f"{index}.png")
    floors = {tmp_path.name: {"images": 2, "floors": {"semantic": {"max_f": floor}}}}
    monkeypatch.setattr(benchmark, "FLOORS", tmp_path / "floors.json")
    benchmark.FLOORS.write_text(json.dumps(floors))
    assert benchmark.main([str(tmp_path), "--check", "--patches=16", "--backend=numpy"]) == status


@pytest.mark.pytorch
@pytest.mark.filterwarnings("ignore:PyTorch .* cannot use the GPU")
def test_the_timings_run_on_a_cpu_and_a_gpu(simulate, tmp_path, monkeypatch):
    simulate(checked=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.set_num_threads", lambda threads: None)
    monkeypatch.setattr("gpu_saliency.methods.networks.runtime._loaded", {})
    sizes = {"SMALL": (24, 18), "HD": (32, 18), "GPU_BATCHES": [((24, 18), 1)], "NETWORK_BATCH": 5}
    for name, size in sizes.items():
        monkeypatch.setattr(benchmark, name, size)
    benchmark.save_random_model(tmp_path, hidden_size=8, num_attention_heads=2, num_hidden_layers=2)
    method, gpu = gs.Semantic(model=tmp_path, patches=16, superpixels=12), get_backend("cuda")
    for rows in (benchmark.cpu_rows(method, "numpy", 0), benchmark.gpu_rows(method, gpu, 0)):
        assert min(row["ms"].ms for row in rows) > 0
    assert benchmark.gpu_agrees(method, gpu, is_trained=True)
