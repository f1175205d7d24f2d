"""All that surrounds the network, on every backend, with the stand-in for it."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.images import Images
from gpu_saliency.methods.ensemble import appearance
from gpu_saliency.methods.semantic import method as semantic
from gpu_saliency.methods.semantic.network import PatchFeatures
from gpu_saliency.methods.semantic.patches import PatchRater
from tests.methods.semantic import literal
from tests.network import StandIn
from tests.scenes import letterboxed, noise, photo, plain

SMALL = gs.Semantic(patches=50, superpixels=80, working_pixels=2000)


def squares(backend, images, windows, side):
    chosen = get_backend(backend)
    windows = chosen.xp.asarray(np.array(windows, np.int32))
    return to_host(chosen.squares(chosen.load(Images(images)), windows, side))


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 30), st.data())
def test_squares_are_pillows_to_the_bit(backend, width, height, side, data):
    left, top = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    images = [noise(7, 5), noise(width, height)]
    found = squares(backend, images, [(0, 0, 7, 5), (left, top, width - left, height - top)], side)
    for square, image in zip(found, [images[0], images[1][top:, left:]], strict=True):
        narrow = Image.fromarray(image).resize((side, len(image)), Image.Resampling.BILINEAR)
        np.testing.assert_array_equal(
            square, narrow.resize((side, side), Image.Resampling.BILINEAR)
        )


@pytest.mark.unchecked
def test_the_longest_side_overflows_nothing_in_a_square(gpu):
    images, windows = [photo(1, 65_535, 1)], [(0, 0, 65_535, 1)]
    for side in (2, 56):
        found = squares(gpu.name, images, windows, side).astype(int)
        np.testing.assert_allclose(found, squares("numpy", images, windows, side), atol=1)


@given(st.integers(1, 11), st.integers(1, 11), st.integers(1, 70))
def test_inner_products(backend, rows, columns, depth):
    chosen, random = get_backend(backend), np.random.default_rng(depth)
    one, other = (
        chosen.xp.asarray(random.random((2, count, depth), np.float32)) for count in (rows, columns)
    )
    for pair in ((one, other), (one, one)):
        expected = np.einsum("nrc,nkc->nrk", *map(to_host, pair), dtype=float)
        np.testing.assert_allclose(to_host(chosen.inner_products(*pair)), expected, rtol=1e-5)


@pytest.mark.parametrize("nodes", [1, 37])
def test_a_graph_of_all_pairs_is_solved_as_its_matrix_is(backend, nodes):
    chosen, random = get_backend(backend), np.random.default_rng(nodes)
    xp, points = chosen.xp, random.random((3, nodes, 5), np.float32)
    targets, status = random.random((3, 2, nodes), np.float32), xp.zeros(3, np.int32)
    affinity = chosen.join_all(chosen.inner_products(xp.asarray(points), xp.asarray(points)))
    solved = chosen.solve(affinity, affinity.degrees + 1, 0.9, xp.asarray(targets), 100, status)
    for own, target, x in zip(points.astype(float), targets, to_host(solved), strict=True):
        weights = own @ own.T
        matrix = np.diag(weights.sum(axis=1) + 1) - 0.9 * weights
        np.testing.assert_allclose(x.T, np.linalg.solve(matrix, target.T), rtol=1e-4)
    assert not to_host(status).any()


def described(images, across):
    side = across * StandIn.patch_side
    windows = [(0, 0, *image.shape[1::-1]) for image in images]
    return StandIn().extract_features(get_backend("numpy"), squares("numpy", images, windows, side))


def literally(seen, index):
    seen = seen._replace(attention=seen.attention[:, 1:])
    return literal.rate_patches(*(table[index].astype(float) for table in seen))


@pytest.mark.parametrize("across", [4, 9])
def test_the_patches_are_rated_as_in_float64(backend, across):
    chosen, seen = get_backend(backend), described([photo(1), photo(3)], across)
    status = chosen.xp.zeros(2, np.int32)
    rated = PatchRater(chosen, PatchFeatures(*map(chosen.xp.asarray, seen)), 200, status).rate()
    for index in range(2):
        *stages, confidence = literally(seen, index)
        np.testing.assert_allclose(to_host(rated.stages)[index, 1:4], stages, atol=2e-3)
        assert to_host(rated.confidence)[index].item() == pytest.approx(confidence, abs=1e-4)


def test_the_whole_method_is_as_in_float64(backend):
    image, numpy = photo(0, 60, 45), get_backend("numpy")
    scene = gs.Scene(numpy, numpy.load(Images([image])), SMALL)
    used = np.flatnonzero(scene.present)
    bits = np.unpackbits(scene.superpixels.touching[0].view(np.uint8), axis=1, bitorder="little")
    *_, chances, confidence = literally(described([image], 7), 0)
    tables = (table[0].T[used].astype(float) for table in (scene.positions, appearance(scene, 10)))
    values = np.zeros_like(scene.present)
    values[0, 0, used] = literal.outline(chances, *tables, bits[np.ix_(used, used)])
    expected = numpy.paint_superpixels(scene.batch, scene.superpixels, values, "float32")
    result = gs.detect(image, SMALL, backend=backend)
    np.testing.assert_allclose(result.map.ravel(), expected, atol=5e-3)
    assert result.confidence == pytest.approx(confidence, abs=1e-4)


def test_a_gpu_takes_a_large_batch_in_parts_with_one_wait(simulate, monkeypatch):
    cupy, images = simulate(checked=False), [photo(index, 40, 30) for index in range(5)]
    whole = gs.saliency(images, SMALL, backend="cuda")
    monkeypatch.setattr(semantic, "_PAIRS_AT_ONCE", 2 * 49**2)
    cupy.syncs.clear()
    cupy.launches.clear()
    np.testing.assert_array_equal(gs.saliency(images, SMALL, backend="cuda"), whole)
    assert (len(cupy.syncs), cupy.launches.count("join_all")) == (1, 2 * 3)


def test_a_solve_over_the_patches_that_fails_is_an_error(backend):
    one_superpixel = gs.Semantic(patches=50, superpixels=1, solver_iterations=2)
    with pytest.raises(gs.ConvergenceError):
        gs.saliency(photo(1, 40, 30), one_superpixel, backend=backend)


def test_bars_score_zero_and_leave_the_picture_as_it_would_be(backend):
    picture = photo(1, 80, 60)
    barred = gs.detect(letterboxed(picture, 9), SMALL, backend=backend)
    bare = gs.detect(picture[2:-2], SMALL, backend=backend)
    np.testing.assert_array_equal(barred.map, np.pad(bare.map, ((11, 11), (0, 0))))
    assert barred.confidence == bare.confidence


def test_a_subject_on_a_plain_background_is_exact_and_sure(backend):
    image = plain(255, 120, 90)
    image[20:50, 70:100] = 200, 0, 0
    result = gs.detect(image, SMALL, backend=backend)
    np.testing.assert_array_equal(result.mask(), image[..., 1] == 0)
    assert result.confidence > 0.9


def test_slow_libraries_are_imported_only_by_a_call():
    slow = {"torch", "transformers", "huggingface_hub", "scipy", "numba", "av", "pyarrow"}
    code = (
        "import sys, gpu_saliency.cli, gpu_saliency as gs; gs.Semantic().spec(); "
        f"sys.exit(' '.join({slow} & sys.modules.keys()) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
