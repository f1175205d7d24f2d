"""Users' own functions, cues and maps go through the same pipeline as the built-in methods."""

import dataclasses
import functools
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, special

import gpu_saliency as gs
from gpu_saliency.methods import get_method
from tests.scenes import photo, plain

IMAGES = [photo(0, 48, 36), photo(1, 30, 41), photo(2, 48, 36)]


def red(image, step=1):
    return image[::step, ::step, 0]


def square_scene():
    image = plain(width=80, height=60)
    image[20:40, 30:60] = 250, 20, 20
    return image


def test_a_function_is_a_method_in_every_call(backend):
    image, expected = square_scene(), square_scene()[..., 0]
    options = {"method": red, "backend": backend}
    np.testing.assert_array_equal(gs.saliency(image, dtype="uint8", **options), expected)
    np.testing.assert_allclose(gs.saliency(image[None], **options)[0], expected / 255, 1e-6)
    np.testing.assert_allclose(gs.explain(image, **options)["saliency"], expected / 255, 1e-6)
    for result in (gs.detect(image, **options), *gs.detect_all([image], **options)):
        assert [found.box for found in result.objects] == [(30, 20, 60, 40)]


def test_a_function_gets_its_own_rgb_bytes_whatever_the_input(backend):
    seen = []

    def scribble(image):
        seen.append((image.shape, image.dtype, int(image[0, 0, 2])))
        image[:] = 0
        return image[..., 0]

    rgb = np.full((5, 7, 3), 51, np.uint8)
    gs.saliency([rgb, np.full((5, 7), 0.2)], scribble, backend=backend)
    assert seen == [((5, 7, 3), np.uint8, 51)] * 2
    assert (rgb == 51).all()


@given(sides=st.tuples(*[st.integers(1, 24)] * 4))
def test_a_smaller_map_is_enlarged_bilinearly(backend, sides):
    height, width, more_down, more_across = sides
    coarse = np.random.default_rng(0).random((height, width), np.float32)
    image = np.zeros((height + more_down, width + more_across, 3), np.uint8)
    zoom = np.divide(image.shape[:2], coarse.shape)
    expected = ndimage.zoom(coarse, zoom, order=1, mode="nearest", grid_mode=True)
    found = gs.saliency(image, lambda _: coarse, backend=backend)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_large_image_has_no_seams():
    coarse = np.random.default_rng(0).random((13, 9), np.float32)
    expected = ndimage.zoom(coarse, 77, order=1, mode="nearest", grid_mode=True)
    found = gs.saliency(np.zeros(expected.shape, np.uint8), lambda _: coarse, backend="numpy")
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_larger_map_is_averaged_down(backend):
    stripes = np.tile([0.0, 1.0], (90, 60))
    found = gs.saliency(np.zeros((7, 11), np.uint8), lambda _: stripes, backend=backend)
    np.testing.assert_allclose(found, 0.5, atol=0.02)


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (np.array([[0.1, 0.3]]), [0.1, 0.3]),
        (np.array([[False, True]]), [0, 1]),
        (np.array([[51, 255]], np.uint8), [0.2, 1]),
        (np.array([[0, 13107]], np.uint16), [0, 0.2]),
        (np.array([[-1.0, 9.0]]), special.expit([-1, 9])),
        (np.array([[2.0, 9.0]]), [0, 1]),
        (np.array([[-0.1, 1.1]]), [0, 1]),
        (np.array([[-20.0, 270.0]]), [0, 1]),
        (np.array([[[[0.1, 0.3]]]]), [0.1, 0.3]),
        (np.array([[[0.1], [0.3]]]), [0.1, 0.3]),
        (Image.fromarray(np.array([[51, 255]], np.uint8)).convert("RGB"), [0.2, 1]),
    ],
)
def test_maps_of_any_type_and_range(returned, expected):
    image = np.zeros((1, 2, 3), np.uint8)
    np.testing.assert_allclose(gs.saliency(image, lambda _: returned)[0], expected, 1e-6)
    np.testing.assert_allclose(gs.Result.from_map(image, returned).map[0], expected, 1e-6)


def cone(peak):
    """Logits that fall from the middle of an 80x60 image, by one for every 4 pixels."""
    return peak - np.hypot(*np.ogrid[-30:30, -40:40]).round() / 4


@pytest.mark.parametrize("peak", [-0.5, 1.1, 6.2])
def test_logits_put_the_outline_where_they_cross_zero(backend, peak):
    image, logits = square_scene(), cone(peak)
    results = gs.detect(image, lambda _: logits, backend=backend), gs.Result.from_map(image, logits)
    for result in results:
        np.testing.assert_array_equal(result.mask(), logits > 0)
        assert [found.area for found in result.objects] == [(logits > 0).sum()] * (peak > 0)


def test_logits_and_a_dim_heat_map_keep_their_own_rules_in_one_batch(backend):
    def either(image):
        return cone(1.1) if image[0, 0, 0] else special.expit(cone(-1))

    images = [np.full((60, 80, 3), level, np.uint8) for level in (0, 9, 0)]
    alone = [gs.detect(image, either, backend=backend).objects for image in images]
    assert [one.objects for one in gs.detect_all(images, either, backend=backend)] == alone
    assert alone[0][0].area > alone[1][0].area == (cone(1.1) > 0).sum()


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError: division by zero"),
        (lambda: np.zeros((4, 4, 3)), r"shape \(H, W\), not \(4, 4, 3\)"),
        (lambda: np.zeros((0, 4)), "sides must be 1 to"),
        (lambda: None, r"shape \(H, W\)"),
        (lambda: np.array([[0, np.nan]]), "NaN"),
        (lambda: np.array([[0, np.inf]]), "infinity"),
        (lambda: np.array([["a"]]), "real numbers"),
    ],
)
def test_a_bad_function_fails_that_image_by_name(backend, outcome, cause):
    def fussy(image):
        return outcome() if image.shape == IMAGES[1].shape else red(image)

    first, failed, last = gs.detect_all(IMAGES, fussy, errors="yield", backend=backend)
    assert (first.error, last.error) == (None, None)
    with pytest.raises(gs.MethodError, match=f"image 1: .*fussy .*{cause}"):
        failed.mask()
    with pytest.raises(gs.MethodError, match=f"Image 1: .*fussy .*{cause}"):
        gs.saliency(IMAGES, fussy, backend=backend)


def test_the_functions_own_traceback_is_kept():
    with pytest.raises(gs.MethodError) as caught:
        gs.detect(IMAGES[0], lambda image: {}["weights"])
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_function_that_reuses_its_buffer_is_called_by_one_thread_at_a_time(monkeypatch):
    monkeypatch.setenv("GPU_SALIENCY_THREADS", "4")
    buffer, busy = np.empty((2, 2), np.float32), threading.Lock()

    def model(image):
        assert busy.acquire(blocking=False)
        buffer[:] = image[0, 0, 0] / 255
        time.sleep(0.001)
        busy.release()
        return buffer

    results = gs.detect_all([plain((level, 0, 0), 4, 4) for level in range(40)], model)
    assert [round(float(result.map[0, 0]) * 255) for result in results] == list(range(40))


@pytest.mark.parametrize(
    "as_function",
    [lambda m: m.predict, lambda m: functools.partial(m.predict), lambda m: lambda i: m.predict(i)],
    ids=["bound", "partial", "lambda"],
)
def test_separate_calls_of_a_function_also_run_one_at_a_time(as_function):
    class Model:
        busy = threading.Lock()

        def predict(self, image):
            assert self.busy.acquire(blocking=False)
            time.sleep(0.02)
            self.busy.release()
            return red(image)

    model = Model()
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda image: gs.detect(image, as_function(model)), IMAGES)
    assert len(list(results)) == len(IMAGES)


def test_a_result_from_a_map_has_objects_and_pictures(backend, tmp_path):
    Image.fromarray(square_scene()).save(path := tmp_path / "a.png")
    coarse = np.zeros((6, 8))
    coarse[2:4, 3:6] = 1
    result = gs.Result.from_map(path, coarse, backend=backend)
    assert result.source == path
    assert result.objects[0].box == pytest.approx((30, 20, 60, 40), abs=1)
    assert result.cutout()[30, 45].tolist() == [250, 20, 20, 255]
    with pytest.raises(ValueError, match="NaN"):
        gs.Result.from_map(path, coarse * np.nan)


@dataclass(frozen=True)
class UnlikeBorder(gs.SuperpixelMethod):
    channels: str = "lab"
    gains: tuple[float, ...] = (1.0, 1.0, 1.0)
    notes: dict = field(default_factory=dict)
    strength: float | None = 5

    def rate(self, scene):
        rows = {"l": scene.lightness, "a": scene.a, "b": scene.b}
        colors = scene.stack(*(rows[c] * g for c, g in zip(self.channels, self.gains, strict=True)))
        scene.stages["unlike"] = unlike = scene.distance(colors, scene.mean(colors, scene.border))
        return scene.smooth(unlike, self.strength)


def test_a_cue_with_ordinary_fields_runs_on_every_backend(backend):
    method = UnlikeBorder("ab", (1, 2), superpixels=50)
    result = gs.detect(square_scene(), method, backend=backend)
    assert result.objects[0].box == (30, 20, 60, 40)
    assert "unlike" in gs.explain(square_scene(), method, backend=backend)
    assert pickle.loads(pickle.dumps(method)) == method


def test_a_cue_that_gives_nan_fails_that_image_by_name(backend):
    class Logarithm(gs.SuperpixelMethod):
        def rate(self, scene):
            with np.errstate(all="ignore"):
                return scene.xp.log(scene.lightness - 1) / scene.present

    dark = square_scene() * (square_scene() > 200)
    dark[0, :3] = 0
    method = Logarithm(superpixels=50)
    good, bad = gs.detect_all([square_scene(), dark], method, errors="yield", backend=backend)
    assert good.error is None
    with pytest.raises(gs.MethodError, match=r"image 1: .*Logarithm.*NaN"):
        bad.mask()


def test_a_cue_of_the_wrong_shape_is_named():
    class Colors(gs.SuperpixelMethod):
        def rate(self, scene):
            return scene.colors

    with pytest.raises(gs.MethodError, match=r"Colors.rate .* \(1, 1, 300\), not \(1, 3, 300\)"):
        gs.saliency(IMAGES[0], Colors)


def test_different_algorithms_have_different_identities():
    namesake = type("Fusion", (gs.Fusion,), {})
    revised = type("Fusion", (gs.Fusion,), {"revision": 99})
    methods = [
        *("fusion", "fusion-paper", namesake(), revised(), red, functools.partial(red, step=2)),
        *(UnlikeBorder(), UnlikeBorder(notes={"mask": np.eye(2), "folder": Path("a")})),
    ]
    specs = [repr(get_method(method).spec()) for method in methods]
    assert len(set(specs)) == len(methods)
    assert get_method("fusion").spec().name == "gpu_saliency:Fusion"
    with pytest.raises(TypeError, match="no lasting description"):
        dataclasses.replace(UnlikeBorder(), notes={"model": object()}).spec()


def test_a_method_is_imported_by_name_and_pickled_by_name():
    method = get_method(f"{__name__}:red")
    assert pickle.loads(pickle.dumps(method)) is method
    assert method.spec().name == f"{__name__}:red"
    assert get_method(f"{__name__}:UnlikeBorder") == UnlikeBorder()
    with pytest.raises(ImportError, match="no_such_module:model"):
        get_method("no_such_module:model")
    with pytest.raises(TypeError, match="IMAGES must be a function"):
        get_method(f"{__name__}:IMAGES")


def test_a_prior_that_multiplies_ensembles_rating_does_not_brighten_the_border(backend):
    class Central(gs.Ensemble):
        def rate(self, scene):
            return super().rate(scene) * (1 - scene.border)

    found = gs.saliency(square_scene(), Central(plain_background=False), backend=backend)
    assert found[0].max() < 0.05
    assert found.max() > 0.95
