"""The CUDA backend's conduct: arrays on the device, streams, waits and launches."""

import sys
import threading
from collections import namedtuple
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.core.arrays import is_on_device, like, to_host
from gpu_saliency.core.images import Images
from gpu_saliency.engine import chunks
from gpu_saliency.engine.execution import Want, execute
from gpu_saliency.methods import METHODS
from tests.scenes import photo

IMAGES = [photo(index, 37 + 4 * index, 29 - index) for index in range(8)]
STACK = np.stack([photo(index, 37, 29) for index in range(6)])


def test_device_arrays_of_any_layout_give_device_maps(gpu):
    stack = gpu.xp.asarray(STACK)
    expected = gs.saliency(STACK, "fasa", backend=gpu.name)
    planar = gpu.xp.asarray(np.moveaxis(STACK / np.float32(255), 3, 1).copy())
    cases = [
        (gs.saliency(stack, "fasa"), expected),
        (gs.saliency(stack[1:], "fasa"), expected[1:]),  # starts at an odd address
        (gs.saliency(stack[::-2], "fasa"), expected[::-2]),
        (gs.saliency(stack[3], "fasa"), expected[3]),
        (gs.saliency(planar, "fasa", channel_axis=-3), expected),
        (gs.saliency([stack[5], stack[0, :9], stack[2]], "fasa")[2], expected[2]),
    ]
    for found, wanted in cases:
        assert isinstance(found, gpu.xp.ndarray)
        np.testing.assert_array_equal(found.get(), wanted)
    np.testing.assert_array_equal(stack.get(), STACK)


@pytest.mark.parametrize("name", ["cuda", "numpy"])
def test_each_map_of_a_mixed_list_goes_where_its_image_was(gpu, name):
    found = gs.saliency([IMAGES[0], gpu.xp.asarray(IMAGES[1]), IMAGES[2]], "fasa", backend=name)
    assert [is_on_device(plane) for plane in found] == [False, True, False]
    for plane, wanted in zip(found, gs.saliency(IMAGES[:3], "fasa", backend=name), strict=True):
        np.testing.assert_array_equal(to_host(plane), wanted)


@pytest.mark.parametrize("place", ["host", "device"])
def test_a_stream_chosen_by_use_is_still_current_after_a_call(gpu, place):
    chosen = gpu.xp.cuda.Stream(non_blocking=True).use()
    try:
        gs.saliency(gpu.xp.asarray(STACK) if place == "device" else STACK, "fasa", backend=gpu.name)
        assert gpu.xp.cuda.get_current_stream() == chosen
    finally:
        gpu.xp.cuda.Stream.null.use()


def test_threads_share_a_backend(gpu):
    expected, found = gs.saliency(IMAGES, "fasa", backend=gpu.name), {}

    def work(index):
        found[index] = [gs.saliency(IMAGES[index], "fasa", backend=gpu.name) for _ in range(3)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index in range(4):
        np.testing.assert_array_equal(found[index], [expected[index]] * 3)


def test_a_call_too_large_for_one_set_of_launches_is_cut(gpu, monkeypatch):
    expected = gs.saliency(STACK, "fasa", backend=gpu.name)
    monkeypatch.setattr(chunks, "_GPU_CHUNK_PIXELS", 2500)
    np.testing.assert_array_equal(gs.saliency(gpu.xp.asarray(STACK), "fasa").get(), expected)
    np.testing.assert_array_equal(gs.saliency(list(STACK), "fasa", backend=gpu.name), expected)


def test_auto_follows_an_array_to_its_gpu(simulate, monkeypatch):
    cupy = simulate()
    monkeypatch.setenv("GPU_SALIENCY_BACKEND", "numpy")
    with cupy.cuda.Device(1):
        image = cupy.asarray(IMAGES[0])
    assert get_backend("auto", image).name == get_backend("cuda", image).name == "cuda:1"
    for name in ("auto", "cuda:0"):
        assert gs.saliency(image, "fasa", backend=name).device.id == 1


def activity(cupy, images, method):
    """Count one call's waits, kernel launches and array operations."""
    before = len(cupy.syncs), len(cupy.launches), cupy.array_operations
    execute(Images(images), METHODS[method], get_backend("cuda"), Want("uint8", objects=True))
    return np.subtract(
        (len(cupy.syncs), len(cupy.launches), cupy.array_operations), before
    ).tolist()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("place", ["host", "device"])
def test_a_call_waits_once_and_its_launches_do_not_grow(simulate, method, place):
    cupy = simulate(checked=False)
    get_backend("cuda")
    images = [cupy.asarray(image) if place == "device" else image for image in IMAGES[:5]]
    few, many = activity(cupy, images[:2], method), activity(cupy, images, method)
    assert few == many
    assert few[0] == (4 if method == "precise" else 1)  # It chooses its prompts on the host.


@pytest.mark.parametrize("wrong", ["dtype", "strides", "host", "device"])
def test_the_launcher_refuses_what_cupy_would_pass(simulate, wrong):
    cupy = simulate()
    with cupy.cuda.Device(1):
        elsewhere = cupy.zeros(1, np.int32)
    argument = {
        "dtype": cupy.zeros(1, np.int64),
        "strides": cupy.zeros(8, np.int32)[::2],
        "host": np.zeros(1, np.int32),
        "device": elsewhere,
    }[wrong]
    with pytest.raises(TypeError, match="total must be a contiguous int32 array on GPU 0"):
        get_backend("cuda").launch("probe.probe", 1, 32, argument)


Device = namedtuple("Device", "index")


class Tensor:
    """As much of a CUDA tensor as the backend uses, over a simulated array."""

    is_cuda = True
    device = property(lambda self: Device(self.array.device.id))

    def __init__(self, array):
        self.array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype

    def detach(self):
        return self

    def clone(self):
        return Tensor(self.array.copy())

    def to(self, device):
        return self

    def new_empty(self, size, device):
        return np.empty(size, self.dtype)

    def data_ptr(self):
        return self.array.data.ptr

    def stride(self):
        return tuple(stride // self.dtype.itemsize for stride in self.array.strides)

    def reshape(self, shape):
        return Tensor(self.array.reshape(shape))

    def as_strided(self, size, stride, storage_offset):
        rows = self.array[storage_offset:][: size[0] * stride[0]].reshape(size[0], -1)
        return Tensor(rows[:, :: stride[1]][:, : size[1]])

    def __len__(self):
        return len(self.array)

    def __getitem__(self, key):
        return Tensor(self.array[key])

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream):
        if stream == 2:
            raise BufferError("PyTorch refuses the per-thread default stream")
        if self.device.index != sys.modules["torch"].devices[-1]:
            raise BufferError("PyTorch exports only from its own current device")
        return self.array.__dlpack__()


@pytest.fixture
def cupy(simulate):
    return simulate(checked=False)


@pytest.fixture
def torch(cupy, monkeypatch):
    """Also notes CuPy's stream at each export, for which PyTorch's is made to wait."""

    def from_dlpack(array):
        if isinstance(array, Tensor):
            return Tensor(array.__dlpack__(stream=1).simulated_array)
        torch.exported_on.add(cupy.cuda.get_current_stream().ptr)
        return Tensor(array)

    @contextmanager
    def device(index):
        torch.devices.append(index)
        yield
        torch.devices.pop()

    torch = SimpleNamespace(
        Tensor=Tensor,
        from_dlpack=from_dlpack,
        cat=lambda tensors: Tensor(cupy.concatenate([tensor.array for tensor in tensors])),
        cuda=SimpleNamespace(
            current_stream=lambda device: torch.stream,
            is_initialized=lambda: True,
            device=device,
            empty_cache=lambda: setattr(cupy, "memory_limit", None),
        ),
        devices=[0],
        stream=SimpleNamespace(cuda_stream=0),
        exported_on=set(),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


@pytest.mark.parametrize(("handle", "stream"), [(0, 1), (0x7770, 0x7770)])
@pytest.mark.parametrize("launch_pixels", [2**28, 2500], ids=["whole", "cut"])
@pytest.mark.parametrize(
    "call",
    [
        lambda batch: gs.saliency(batch, "fasa")[4],
        lambda batch: gs.saliency([batch[n % 6, : 40 - 2 * n] for n in range(12)], "fasa")[4],
        lambda batch: gs.detect(batch[4], "fasa").map,
    ],
    ids=["stack", "list", "detect"],
)
def test_tensors_come_and_go_on_pytorchs_current_stream(
    cupy, torch, monkeypatch, call, launch_pixels, handle, stream
):
    monkeypatch.setattr(chunks, "_GPU_CHUNK_PIXELS", launch_pixels)
    torch.stream.cuda_stream = handle
    found = call(Tensor(cupy.asarray(STACK / np.float32(255))))
    assert {taken_on.ptr for taken_on in cupy.dlpack_imports} == torch.exported_on == {stream}
    np.testing.assert_array_equal(found.array.get(), gs.saliency(STACK[4], "fasa", backend="cuda"))


@pytest.mark.usefixtures("torch")
def test_a_tensor_may_be_on_another_gpu_than_pytorchs_current_one(cupy):
    with cupy.cuda.Device(1):
        image = Tensor(cupy.asarray(STACK[0]))
    found, expected = gs.saliency(image, "fasa"), gs.saliency(STACK[0], "fasa", backend="cuda")
    np.testing.assert_array_equal(like(found, image).array.get(), expected)
    assert found.device.index == 1


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("images", [STACK, STACK[0]], ids=["several", "one"])
def test_pytorchs_cache_is_emptied_before_a_retry(cupy, images):
    expected = gs.saliency(images, "fasa", backend="cuda")
    cupy.memory_limit = 0
    np.testing.assert_array_equal(gs.saliency(images, "fasa", backend="cuda"), expected)


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("stream", ["null", "ptds"])
def test_a_list_may_mix_tensors_with_other_arrays(cupy, stream):
    images = [Tensor(cupy.asarray(IMAGES[0])), cupy.asarray(IMAGES[1]), IMAGES[2]]
    with getattr(cupy.cuda.Stream, stream):
        found = gs.saliency(images, "fasa")
    assert list(map(type, found)) == list(map(type, images))
    expected = gs.saliency(IMAGES[:3], "fasa", backend="cuda")
    for plane, wanted in zip([found[0].array, *found[1:]], expected, strict=True):
        np.testing.assert_array_equal(to_host(plane), wanted)


@pytest.mark.usefixtures("torch")
def test_seeds_may_be_a_tensor_while_the_image_is_on_the_host(cupy):
    seeds = STACK[0, ..., 0] > 128
    found = gs.manifold_ranking(STACK[0], Tensor(cupy.asarray(seeds)), backend="cuda")
    np.testing.assert_array_equal(found, gs.manifold_ranking(STACK[0], seeds, backend="cuda"))
