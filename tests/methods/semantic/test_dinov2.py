"""Running DINOv2 and reading its features, on tiny networks with random weights."""

import functools
import importlib
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import gpu_saliency as gs
from benchmarks.semantic import save_random_model
from gpu_saliency.backends import get_backend, gpu_count
from gpu_saliency.core.arrays import to_host
from gpu_saliency.methods.networks import runtime
from gpu_saliency.methods.semantic import network
from tests.scenes import photo

pytestmark = pytest.mark.pytorch
TINY = {"hidden_size": 24, "num_attention_heads": 3, "num_hidden_layers": 4}
SQUARES = np.stack([photo(index, 70, 70) for index in range(3)])
IMAGES = [photo(0, 60, 45), photo(1, 31, 50), photo(2, 60, 45)]


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def method(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_loaded", {})
    return gs.Semantic(model=save_random_model(tmp_path, **TINY), patches=25, superpixels=60)


def by_transformers(torch, folder, leading):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folder, attn_implementation="eager").double()
    pixels = (SQUARES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        planes = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        outputs = model(planes, output_hidden_states=True, output_attentions=True)
        tokens = torch.stack([outputs.hidden_states[3], outputs.hidden_states[4]], 1)
        unit = torch.nn.functional.normalize(model.layernorm(tokens), dim=3)
        attention = torch.stack(outputs.attentions[2:], 1)[..., 0, leading:].mean(2)
        cosines = (unit[:, :, leading:] * unit[:, :, :1]).sum(3)
        lengths = tokens[:, :, leading:].norm(dim=3)
        return unit[:, 0, leading:], unit[:, 1, leading:], attention, cosines, lengths


def assert_close(found, expected, tolerance):
    for table, wanted in zip(found, expected, strict=True):
        assert to_host(table).dtype == np.float32
        wanted = wanted.numpy()
        np.testing.assert_allclose(to_host(table), wanted, atol=tolerance * abs(wanted).max())


@pytest.mark.parametrize(
    ("options", "leading", "precision", "tolerance"),
    [
        ({"registers": True}, 5, "float32", 1e-4),
        ({"registers": False, "qkv_bias": False}, 1, "float32", 1e-4),
        ({"registers": True, "use_swiglu_ffn": True, "num_register_tokens": 2}, 3, "float32", 1e-4),
        ({"registers": True}, 5, "float16", 0.01),
        ({"registers": True}, 5, "bfloat16", 0.03),
    ],
)
def test_the_features_are_those_of_eager_attention_in_float64(
    torch, tmp_path, options, leading, precision, tolerance
):
    from gpu_saliency.methods.semantic.dinov2 import Dinov2

    folder = save_random_model(tmp_path, **TINY, **options)
    net = Dinov2(folder, None, getattr(torch, precision))
    expected = by_transformers(torch, folder, leading)
    assert_close(net.forward(torch.from_numpy(SQUARES)), expected, tolerance)  # as one batch
    assert_close(net.extract_features(get_backend("numpy"), SQUARES), expected, tolerance)


@pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
@pytest.mark.parametrize("own_stream", [False, True])
def test_cuda_keeps_the_pass_on_the_device_and_the_stream(torch, method, own_stream):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU that torch can use")
    backend = get_backend("cuda")
    with backend.xp.cuda.Stream(non_blocking=True) if own_stream else nullcontext():
        net = network.load_network(method.model, backend.device)
        seen = net.extract_features(backend, backend.xp.asarray(SQUARES))
        assert all(isinstance(table, backend.xp.ndarray) for table in seen)
        assert_close(seen, by_transformers(torch, method.model, 5), 0.01)


def test_a_gpu_pass_joins_the_backends_stream_and_its_lack_of_memory_is_a_memory_error(
    torch, method, monkeypatch
):
    net, events = network.load_network(method.model, None), []

    @contextmanager
    def on_stream(stream):
        events.append(stream)
        yield
        events.append("left")

    def forward(squares):
        if len(squares) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 1 GiB.")
        return ["table"] * 5

    def gpu_on(handle):
        cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=handle))
        pool = SimpleNamespace(free_all_blocks=lambda: events.append("freed"))
        xp = SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: pool)
        return SimpleNamespace(xp=xp, adopt=events.append)

    monkeypatch.setattr(net, "device", torch.device("cuda", 1))
    monkeypatch.setattr(net, "forward", forward)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr(torch.cuda, "default_stream", lambda device: ("default", device.index))
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda handle, device: (handle, device.index))
    for handle, stream in ((0, "default"), (1, "default"), (4096, 4096)):
        net.extract_features(gpu_on(handle), SQUARES[:1])
        assert events == [(stream, 1), *["table"] * 5, "left"]
        events.clear()
    with pytest.raises(MemoryError, match="CUDA out of memory"):
        net.extract_features(gpu_on(0), SQUARES)
    assert "freed" in events


@pytest.mark.parametrize("sees_the_gpu", [False, True])
def test_a_gpu_that_pytorch_cannot_use_warns_and_gives_the_cpus_map(
    torch, method, simulate, monkeypatch, sees_the_gpu
):
    def without_kernels(*shape, device=None, real=torch.ones, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return real(*shape, device=device, **options)

    simulate(checked=False)
    monkeypatch.setattr(runtime, "_loaded", {})
    monkeypatch.setattr(torch, "ones", without_kernels)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: sees_the_gpu)
    with pytest.warns(RuntimeWarning, match="runs on the CPU"):
        found = gs.saliency(IMAGES[0], method, backend="cuda")
    assert np.abs(found - gs.saliency(IMAGES[0], method, backend="numpy")).mean() < 1 / 255


def test_threads_share_one_load_and_an_image_has_the_same_bits_in_any_batch(method, monkeypatch):
    from gpu_saliency.methods.networks import pretrained

    reads, load = [], pretrained._load
    monkeypatch.setattr(pretrained, "_load", lambda *a, **k: reads.append(a) or load(*a, **k))
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(lambda image: gs.saliency(image, method, backend="numpy"), IMAGES))
    for found, wanted in zip(gs.saliency(IMAGES, method, backend="numpy"), alone, strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert len(reads) == 1


def test_a_callers_pytorch_settings_change_nothing_and_stay(torch, method, monkeypatch):
    expected = gs.saliency(IMAGES[0], method, backend="numpy")
    monkeypatch.setattr(runtime, "_loaded", {})
    monkeypatch.setenv("GPU_SALIENCY_THREADS", "1")
    threads, seed = torch.get_num_threads(), torch.get_rng_state()
    with torch.autocast("cpu", torch.float16), torch.device("meta"):
        found = gs.saliency(IMAGES[0], method, backend="numpy")
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (torch.get_num_threads(), torch.is_grad_enabled()) == (threads, True)
    assert torch.equal(torch.get_rng_state(), seed)


def test_damaged_or_missing_weights_are_an_error(method, tmp_path):
    from safetensors.numpy import load_file, save_file

    file = tmp_path / "model.safetensors"
    tensors = load_file(file)
    save_file({key: value for key, value in tensors.items() if ".3." not in key}, file)
    with pytest.raises(gs.ModelError, match=r"lacks \d+ weights"):
        gs.saliency(IMAGES[0], method, backend="numpy")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(gs.ModelError, match="Cannot read the model"):
        gs.saliency(IMAGES[0], method, backend="numpy")


def map_in_a_child(method):
    return gs.saliency(IMAGES[0], method, backend="numpy")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("is_loaded", [True, False], ids=["loaded", "not-loaded"])
def test_a_pool_that_is_forked_after_pytorch_has_used_threads(
    torch, method, monkeypatch, request, is_loaded
):
    monkeypatch.setenv("GPU_SALIENCY_THREADS", "2")
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    torch.ones(1 << 20).exp()  # This is large enough to start the threads.
    expected = map_in_a_child(method)
    if not is_loaded:
        runtime._loaded.clear()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(map_in_a_child, [method]).get(60)
    np.testing.assert_allclose(found, expected, atol=0.02)
