"""detect and detect_all: inputs, order, errors, laziness and threads."""

import gc
import io
import itertools
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence

import gpu_saliency as gs
from gpu_saliency.api import readahead
from gpu_saliency.backends import get_backend
from gpu_saliency.engine import execution
from tests.scenes import photo

QUICK = {"method": "fasa", "backend": "numpy"}


@pytest.fixture(autouse=True, scope="module")
def _three_threads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPU_SALIENCY_THREADS", "3")
        yield


def scene(number, height=32, width=48):
    """Draw a square whose place tells the number, up to 23."""
    image = np.full((height, width, 3), 240, np.uint8)
    image[10:22, 6 + number % 24 : 18 + number % 24] = (200, 0, 0)
    return image


def number_in(result):
    return int(np.flatnonzero(result.mask().any(axis=0))[0]) - 6


def number_on_device(result):
    return int(np.flatnonzero(result.mask().get().any(axis=0))[0]) - 6


def encode(image, kind="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind, **options)
    return buffer.getvalue()


def workers():
    return [t for t in threading.enumerate() if t.name.startswith(readahead.THREAD_NAME)]


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Batch as for a GPU, compute with NumPy, and record each batch. Tests may set `before`."""
    gpu = SimpleNamespace(on_gpu=True, batch_pixels=5 * 32 * 48, batches=[], before=lambda _: None)
    analyze = readahead.results_of

    def recorded(images, method, backend, maps):
        gpu.batches.append(sum(sample.error is None for sample in images))
        gpu.before(images)
        return analyze(images, method, get_backend("numpy"), maps)

    monkeypatch.setattr(readahead, "get_backend", lambda name, like: gpu)
    monkeypatch.setattr(readahead, "_PATIENCE_SECONDS", 1e9)
    monkeypatch.setattr(readahead, "results_of", recorded)
    return gpu


def test_every_kind_of_input_gives_the_map_of_saliency(backend, tmp_path):
    image = scene(3)
    path = tmp_path / "scene.png"
    path.write_bytes(encode(image))
    inputs = [path, str(path), image, image / 255, encode(image), Image.fromarray(image)]
    expected = gs.saliency(image, "fasa", backend=backend)
    results = list(gs.detect_all(inputs, "fasa", backend=backend))
    assert [result.source for result in results] == [path, str(path), 2, 3, 4, 5]
    for result in [*results, gs.detect(path, "fasa", backend=backend)]:
        np.testing.assert_array_equal(result.map, expected, strict=True)
        assert result.objects == results[0].objects
        assert result.objects[0].center == pytest.approx((15, 16), abs=1)


def test_exif_and_max_size():
    exif = Image.Exif()
    exif[274] = 6
    content = encode(np.rot90(scene(4)), exif=exif)
    assert number_in(gs.detect(content, **QUICK)) == 4
    assert gs.detect(content, exif=False, **QUICK).map.shape == (48, 32)
    for image in (content, scene(4), scene(4) / 255):
        [small] = gs.detect_all([image], max_size=24, **QUICK)
        assert (small.map.shape, small.full_size) == ((16, 24), (48, 32))
        assert small.objects[0].center == pytest.approx((8, 8), abs=1)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.sampled_from(["array", "bytes", "large", "empty", "nan"]), max_size=20))
def test_any_mix_comes_back_in_order(kinds):
    makers = {
        "array": scene,
        "bytes": lambda n: encode(scene(n)),
        "large": lambda n: encode(scene(n, 150, 200)),
        "empty": lambda n: b"",
        "nan": lambda n: scene(n) * np.nan,
    }
    inputs = (makers[kind](n) for n, kind in enumerate(kinds))
    results = list(gs.detect_all(inputs, errors="yield", **QUICK))
    assert len(results) == len(kinds)
    for n, (kind, result) in enumerate(zip(kinds, results, strict=True)):
        if kind in ("empty", "nan"):
            assert str(result.error).startswith(f"image {n}: ")
        else:
            assert (result.error, number_in(result)) == (None, n)


@pytest.mark.parametrize(
    ("bad", "kind", "words"),
    [
        ("no/such\n.jpg", FileNotFoundError, r"'no/such\\n.jpg': cannot open"),
        (encode(scene(0), "JPEG")[:-40], gs.ImageError, "image 2: truncated"),
        (scene(0).astype(np.int64), TypeError, "image 2: .*int64"),
        (scene(0) * 1.0, ValueError, r"image 2: .*\[0, 1\]"),
        (scene(0)[None], ValueError, "image 2: .*shape"),
        (None, TypeError, "image 2: .*NoneType"),
    ],
    ids=["missing", "truncated", "int64", "range", "shape", "none"],
)
def test_an_error_names_its_input_and_comes_after_earlier_results(bad, kind, words):
    results = gs.detect_all([scene(0), scene(1), bad, scene(3)], **QUICK)
    assert [number_in(next(results)) for _ in range(2)] == [0, 1]
    with pytest.raises(kind, match=words):
        next(results)
    assert not workers()
    with pytest.raises(kind):
        gs.detect(bad, **QUICK)


def test_a_source_that_breaks_loses_no_earlier_result():
    def source():
        yield from map(scene, range(5))
        raise OSError("the camera is gone")

    results = gs.detect_all(source(), errors="yield", **QUICK)
    assert [number_in(next(results)) for _ in range(5)] == list(range(5))
    with pytest.raises(OSError, match="the camera is gone"):
        next(results)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"method": "best"}, "Unknown method"),
        ({"backend": "tpu"}, "Unknown backend"),
        ({"errors": "ignore"}, "errors is"),
        ({"channel_axis": 7}, "channel_axis"),
        ({"max_size": 0}, "max_size"),
        ({"max_size": (64, 64)}, "max_size"),
        ({"exif": "no"}, "exif"),
        ({"images": "photos"}, "Use detect"),
        ({"images": b"\x89PNG"}, "Use detect"),
        ({"images": scene(0)}, "is one image"),
        ({"images": np.zeros((2, 3, 8, 8), np.uint8)}, "channel_axis=-3"),
        ({"images": 5}, "not iterable"),
    ],
)
def test_arguments_are_checked_at_the_call(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        gs.detect_all(**{"images": [], **QUICK, **arguments})


def test_batches_and_arrays_of_paths(tmp_path):
    batch = np.stack([scene(n) for n in range(3)])
    paths = np.array([str(tmp_path / f"{n}.png") for n in range(3)])
    for path, image in zip(paths, batch, strict=True):
        Image.fromarray(image).save(path)
    for images, axis in ((batch, -1), (batch.transpose(0, 3, 1, 2), -3), (paths, -1)):
        assert list(map(number_in, gs.detect_all(images, channel_axis=axis, **QUICK))) == [0, 1, 2]
    assert list(gs.detect_all(batch[:0], **QUICK)) == []


def reused_array():
    frame = np.empty_like(scene(0))
    for n in range(12):
        frame[:] = scene(n)
        yield frame


def reused_bytes():
    buffer = bytearray()
    for n in range(12):
        buffer[:] = encode(scene(n))
        yield buffer


def pillow_frames():
    rest = [Image.fromarray(scene(n)) for n in range(1, 12)]
    with Image.open(
        io.BytesIO(encode(scene(0), "TIFF", save_all=True, append_images=rest))
    ) as pages:
        yield from ImageSequence.Iterator(pages)


@pytest.mark.parametrize("source", [reused_array, reused_bytes, pillow_frames])
def test_a_source_may_reuse_its_buffer(source):
    for n, result in enumerate(list(gs.detect_all(source(), **QUICK))):
        assert number_in(result) == n
        np.testing.assert_array_equal(result.crop(1.5), scene(n))
    assert n == 11


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_endless_source_is_read_a_bounded_way_ahead_on_the_callers_thread(ending):
    readers, seen = [], []

    def endless():
        for n in itertools.count():
            readers.append(threading.current_thread())
            yield encode(scene(n))

    results = gs.detect_all(endless(), **QUICK)
    assert (readers, workers()) == ([], [])
    for n in range(60):
        result = next(results)
        seen.append(weakref.ref(result))
        assert number_in(result) == n % 24
        assert len(readers) <= n + 12
    assert set(readers) == {threading.current_thread()}
    gc.collect()
    assert sum(reference() is not None for reference in seen) <= 4
    assert workers()
    if ending == "close":
        results.close()
    del results
    assert not workers()


def test_large_images_shorten_the_queues(monkeypatch):
    monkeypatch.setattr(readahead, "_QUEUE_PIXELS", 32 * 48)
    read = []
    source = (read.append(n) or encode(scene(n)) for n in range(10))
    assert [len(read) for _ in gs.detect_all(source, **QUICK)] == list(range(1, 11))


def test_decoding_overlaps_analysis(monkeypatch):
    """The second file cannot be decoded, nor the first analysed, unless both are under way."""
    meeting = threading.Barrier(2, timeout=30)
    load, analyze = readahead.load, readahead.results_of

    def meeting_load(image, source, options):
        if source == 1:
            meeting.wait()
        return load(image, source, options)

    def meeting_analyze(images, *arguments, **options):
        if images[0].pixels.shape[0] == 33:
            meeting.wait()
        return analyze(images, *arguments, **options)

    monkeypatch.setattr(readahead, "load", meeting_load)
    monkeypatch.setattr(readahead, "results_of", meeting_analyze)
    results = gs.detect_all([encode(scene(0, 33)), encode(scene(1))], **QUICK)
    assert list(map(number_in, results)) == [0, 1]


def test_gpu_batches_are_sized_in_pixels(pretend_gpu):
    inputs = [*map(scene, range(5)), scene(5, 64, 96), b"", scene(7), scene(8)]
    results = list(gs.detect_all(inputs, errors="yield", **QUICK))
    assert sorted(pretend_gpu.batches) == [1, 2, 5]
    assert [r.error is None and number_in(r) for r in results] == [0, 1, 2, 3, 4, 5, False, 7, 8]


def test_three_gpu_batches_are_in_flight_and_no_more_are_read(pretend_gpu):
    meeting = threading.Barrier(3, timeout=30)
    pretend_gpu.before = lambda _: meeting.wait()
    read = []
    results = gs.detect_all((read.append(n) or scene(n) for n in range(100)), **QUICK)
    assert number_in(next(results)) == 0
    assert (len(read), pretend_gpu.batches) == (15, [5, 5, 5])
    results.close()


def test_an_idle_gpu_does_not_wait_for_a_slow_source(pretend_gpu, monkeypatch):
    monkeypatch.setattr(readahead, "_PATIENCE_SECONDS", -1)
    assert list(map(number_in, gs.detect_all(map(scene, range(3)), **QUICK))) == [0, 1, 2]
    assert 1 in pretend_gpu.batches


def test_an_image_too_large_for_memory_fails_alone(pretend_gpu, monkeypatch):
    run_chunk = execution.run_chunk

    def run_in_little_memory(images, *arguments):
        if any(image.shape[0] > 32 for image in images):
            raise MemoryError("no room")
        return run_chunk(images, *arguments)

    monkeypatch.setattr(execution, "run_chunk", run_in_little_memory)
    # Enough for the large image to share a chunk with others.
    images = [scene(0), scene(1, 40), *[scene(2)] * 10]
    first, large, *rest = gs.detect_all(images, errors="yield", **QUICK)
    assert list(map(number_in, [first, *rest])) == [0] + [2] * 10
    assert repr(large.error) == (
        "MemoryError('image 1: out of memory; try a smaller max_size or --max-size (no room)')"
    )


@pytest.fixture
def cupy(simulate, monkeypatch):
    simulated = simulate(checked=False)
    monkeypatch.setitem(sys.modules, "cupy", simulated)
    monkeypatch.setattr(readahead, "_PATIENCE_SECONDS", 1e9)
    monkeypatch.delenv("GPU_SALIENCY_BACKEND", raising=False)
    return simulated


@pytest.mark.parametrize("max_size", [None, 24])
def test_a_batch_on_the_second_gpu_stays_there(cupy, max_size):
    images = np.stack([scene(n) for n in range(3)])
    with cupy.cuda.Device(1):
        batch = cupy.asarray(images.transpose(0, 3, 1, 2))
    options = {"method": "fasa", "channel_axis": -3, "max_size": max_size}
    results = [*gs.detect_all(batch, **options), gs.detect(batch[0], **options)]
    with cupy.cuda.Device(1):
        batch.fill(0)
    for result, image in zip(results, [*images, images[0]], strict=True):
        twin = gs.detect(image.transpose(2, 0, 1), backend="cuda:1", **options)
        pairs = [(result.map, twin.map), (result.mask(), twin.mask())]
        pairs += [(result.cutout(), twin.cutout()), (result.crop(1), twin.crop(1))]
        for on_device, on_host in pairs:
            assert on_device.device.id == 1
            np.testing.assert_array_equal(on_device.get(), on_host, strict=True)
        assert (result.objects, result._repr_png_()) == (twin.objects, twin._repr_png_())


def test_device_inputs_share_one_wait_on_the_callers_thread(cupy):
    batch = cupy.asarray(np.stack([scene(n) for n in range(6)]))
    results = gs.detect_all(batch, "fasa")
    cupy.syncs.clear()
    first = next(results)
    assert (len(cupy.syncs), workers()) == (1, [])
    assert list(map(number_on_device, [first, *results])) == list(range(6))


def test_a_copy_queued_on_a_stream_that_the_source_has_left_is_waited_for(cupy, monkeypatch):
    stream, waits = cupy.cuda.Stream(non_blocking=True), []
    monkeypatch.setattr(stream, "synchronize", lambda: waits.append(len(cupy.launches)))

    def frames():
        with stream:
            yield from (cupy.asarray(scene(n)) for n in range(2))

    results = gs.detect_all(frames(), "fasa", backend="cuda")
    launches_before = len(cupy.launches)
    assert list(map(number_on_device, results)) == [0, 1]
    assert waits == [launches_before]


def test_host_device_and_bad_inputs_mix(cupy):
    bad = cupy.asarray(scene(2) * np.float32(1))
    inputs = [scene(0), cupy.asarray(scene(1)), bad, b"", encode(scene(4))]
    results = list(gs.detect_all(inputs, "fasa", backend="cuda", errors="yield"))
    assert (number_in(results[0]), number_on_device(results[1]), number_in(results[4])) == (0, 1, 4)
    assert str(results[2].error).startswith("image 2: float pixels")
    assert str(results[3].error) == "image 3: the file is empty"


@pytest.mark.parametrize(("order", "axis"), [((0, 3, 1, 2), 1), ((0, 1, 2, 3), 3)])
def test_detect_all_counts_the_channel_axis_in_a_batch_as_saliency_does(order, axis):
    batch = np.stack([photo(0, 48, 36), photo(1, 48, 36)]).transpose(order)
    maps = [result.map for result in gs.detect_all(batch, "fasa", channel_axis=axis)]
    np.testing.assert_array_equal(maps, gs.saliency(batch, "fasa", channel_axis=axis))
