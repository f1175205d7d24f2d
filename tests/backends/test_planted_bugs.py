"""Bugs planted in the shipped kernels and methods, to prove that the checks can fail."""

from contextlib import nullcontext

import numpy as np
import pytest

import gpu_saliency as gs
from gpu_saliency.backends.cuda import graph, staging, streams
from gpu_saliency.methods.scene import Scene
from tests.backends.test_memory import growth, on_a_new_thread
from tests.operations import assert_same, color_results, superpixel_results
from tests.scenes import photo
from tests.simulator import KernelError, StreamError

IMAGES = [photo(0, 301, 37), photo(1, 45, 33)]


def colors(backend):
    return color_results(backend, IMAGES)


def superpixels(backend):
    return superpixel_results(backend, IMAGES, pixels=4096, cells=100)


def plant(simulate, right, wrong):
    simulate(edit=lambda source: source.replace(right, wrong))


@pytest.mark.parametrize(
    ("results", "right", "wrong"),
    [
        (colors, "__syncthreads();  // the tile is whole", ""),
        (
            colors,
            "atomicAdd(tile + 5 * bin + i, at[i])",
            "tile[5 * bin + i] += at[i]",
        ),
        (colors, "first + 16 <= pixel_count", "first < pixel_count"),
        (
            colors,
            "i < 5 * capacity; i += THREADS) tile[i] = 0",
            "i < capacity; i += THREADS) tile[i] = 0",
        ),
        (superpixels, "__syncthreads();  // the direction is whole", ""),
        (superpixels, "__syncwarp();  // the paths and the queue", "//"),
    ],
    ids=["barrier", "atomic", "overrun", "uncleared", "solver barrier", "warp barrier"],
)
def test_the_checker_catches_a_memory_fault(simulate, results, right, wrong):
    plant(simulate, right, wrong)
    with pytest.raises(KernelError, match=r"\.cuh?:\d+"):
        results("cuda")


@pytest.mark.parametrize(
    ("results", "right", "wrong"),
    [
        (colors, "(width + 30) / 16", "(width + 15) / 16"),
        (superpixels, "quiet = changed ? 0 : quiet + 1", "++quiet"),
    ],
    ids=["missed pixels", "early stop"],
)
def test_the_comparison_catches_a_wrong_answer(simulate, results, right, wrong):
    plant(simulate, right, wrong)
    with pytest.raises((AssertionError, KernelError)):
        assert_same(results("cuda"), results("numpy"))


def test_the_stand_in_refuses_a_host_array_in_a_method(simulate, monkeypatch):
    simulate(checked=False)
    monkeypatch.setattr(Scene, "stretch", lambda scene, values: values * np.ones(300, np.float32))
    with pytest.raises(TypeError):
        gs.saliency(IMAGES, "fusion", backend="cuda")


def test_the_stand_in_counts_a_hidden_wait(simulate, monkeypatch):
    cupy = simulate(checked=False)
    gs.saliency(IMAGES, "fusion", backend="cuda")
    stretch = Scene.stretch
    monkeypatch.setattr(
        Scene, "stretch", lambda scene, values: stretch(scene, values) if values.any() else values
    )
    cupy.syncs.clear()
    gs.saliency(IMAGES, "fusion", backend="cuda")
    assert len(cupy.syncs) == 3


def test_the_stand_in_shows_the_leak_of_a_stream_for_each_thread(simulate, monkeypatch):
    cupy = simulate(checked=False)
    monkeypatch.setattr(streams, "_lent_stream", lambda *_: nullcontext(cupy.cuda.Stream.ptds))
    assert growth(cupy, on_a_new_thread) > 2


def test_the_stand_in_catches_a_buffer_that_is_filled_again_too_soon(simulate, monkeypatch):
    simulate(checked=False)
    monkeypatch.setattr(staging, "BUFFER_BYTES", 5000)
    monkeypatch.setattr(staging._Buffer, "_wait", lambda buffer: None)
    with pytest.raises(StreamError, match="overwritten"):
        gs.saliency(IMAGES, "fasa", backend="cuda")


def test_the_checker_catches_edges_beyond_their_room(simulate, monkeypatch):
    plant(simulate, "fits = claim + edges <= room", "fits = true")
    monkeypatch.setattr(graph, "_LEAST_ROOM", 0)
    with pytest.raises(KernelError, match=r"graph\.cu:\d+"):
        gs.saliency([photo(0, 300, 3)] * 2, gs.Fusion(superpixels=100), backend="cuda")
