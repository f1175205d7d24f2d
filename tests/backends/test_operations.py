"""Single operations on every backend, against SciPy, scikit-image and known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist
from skimage.morphology import reconstruction

from gpu_saliency.backends import get_backend
from gpu_saliency.backends.constants import LAB_UNITS
from gpu_saliency.backends.numpy.surround import reconstruct
from gpu_saliency.backends.tables import Histogram, Status, WorkingImages
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.images import Images
from gpu_saliency.methods import Fusion
from gpu_saliency.methods.scene import Scene
from tests import literal
from tests.operations import DEFAULT_MODEL, edges_by_image
from tests.scenes import noise, photo, plain

CROSS = ndimage.generate_binary_structure(2, 1)


def scene_of(backend, *images, **parameters):
    chosen = get_backend(backend)
    return Scene(chosen, chosen.load(Images(list(images))), Fusion(**parameters))


def matrix(graph, values, index=0):
    starts = to_host(graph.starts)[index]
    parts = (edges_by_image(graph, table)[index] for table in (values, graph.neighbors))
    return csr_array((*parts, starts - starts[0]), (len(starts) - 1,) * 2).astype(float)


def spiral(side):
    """A bright path, one pixel wide, that winds from the border to the middle."""
    plane, (y, x), (down, across) = np.zeros((side, side), np.uint8), (1, -1), (0, 1)
    lengths = [side - 1, *(n for n in range(side - 3, 0, -2) for _ in range(2))]
    for length in lengths:
        for _ in range(length):
            y, x = y + down, x + across
            plane[y, x] = 31
        down, across = across, -down
    return plane


def from_border(plane):
    seed = plane.copy()
    seed[1:-1, 1:-1] = 0
    return reconstruction(seed, plane, footprint=CROSS)


def surroundedness(backend, lab):
    chosen, (_, height, width) = get_backend(backend), lab.shape
    grids = np.array([[0, 0, width, height, width, height, 1, 1]], np.int32)
    padded = np.zeros((1, 3, max(height * width, 1024)), np.uint16)
    padded[0, :, : height * width] = lab.reshape(3, -1)
    working = WorkingImages(chosen.xp.asarray(grids), chosen.xp.asarray(padded), 1)
    return to_host(chosen.surroundedness(working))[0, :, : height * width].reshape(lab.shape)


def test_histogram_sums_are_those_of_its_bins(backend):
    image, chosen = photo(0, 301, 290), get_backend(backend)
    histogram = chosen.histogram(chosen.load(Images([image])), 8)
    y, x = np.indices(image.shape[:2]).reshape(2, -1)
    expected = [
        np.bincount(to_host(histogram.pixel_bins), w, 512) for w in (None, x, y, x**2, y**2)
    ]
    np.testing.assert_array_equal(to_host(histogram.sums)[0], expected)


@pytest.mark.unchecked
def test_sums_of_one_color_are_exact_at_the_greatest_width(backend):
    """Whole tiles in one bin are the worst case for a block's 32-bit sums."""
    width, height, chosen = 65_535, 260, get_backend(backend)
    sums = to_host(chosen.histogram(chosen.load(Images([plain(9, width, height)])), 8).sums)[
        0, :, 0
    ]
    x, y = np.arange(width), np.arange(height)
    assert sums.tolist() == [
        width * height,
        x.sum() * height,
        y.sum() * width,
        (x**2).sum() * height,
        (y**2).sum() * width,
    ]


def test_colors_are_rated_from_the_sums_of_the_largest_image(backend):
    """Two colours fill the top and the rest of 65,535 x 65,535 pixels, 16 times 256 million."""
    side, chosen = 65_535, get_backend(backend)
    line, sums = np.arange(side), np.zeros((1, 5, 8), np.int64)
    for color, rows in ((0, line[:5000]), (7, line[5000:])):
        moments = line.sum() * len(rows), rows.sum() * side
        squares = (line**2).sum() * len(rows), (rows**2).sum() * side
        sums[0, :, color] = side * len(rows), *moments, *squares
    batch = chosen.load(Images([plain(width=1, height=1)]))
    layout = np.array([[0, side, side]])
    batch = type(batch)(
        **vars(batch) | {"layout": chosen.xp.asarray(layout), "host_layout": layout}
    )
    ranges = np.array([[[0, -9000, -9000], [30_000, 9000, 9000]]], np.int32)
    histogram = Histogram(2, chosen.xp.asarray(ranges), chosen.xp.asarray(sums), None)
    rectangles = to_host(chosen.rate_colors(batch, histogram, DEFAULT_MODEL).rectangles)[0]
    rest = line[5000:]
    np.testing.assert_allclose(
        rectangles[:, 7], [32_767, rest.mean(), line.var(), rest.var()], 1e-5
    )


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 99))
def test_reconstruction_equals_scikit_images(width, height, seed):
    planes = np.moveaxis(noise(width, height, seed) // 8, 2, 0)
    np.testing.assert_array_equal(reconstruct(planes), [from_border(plane) for plane in planes])


def test_reconstruction_follows_a_spiral_to_its_end(backend):
    # Paths three pixels wide survive the median.
    path = np.kron(spiral(21), np.ones((3, 3), np.uint8))
    blocked = path.copy()
    blocked[3:6, 9:12] = 12
    planes = np.stack([path, blocked, 31 - blocked])
    expected = []
    for plane in planes:
        levels = ndimage.median_filter(plane, 3, mode="nearest")
        expected.append(levels - from_border(levels) + 31 - levels - from_border(31 - levels))
    assert expected[0].max() == 0 < expected[1][27:36, 27:36].max()
    np.testing.assert_array_equal(surroundedness(backend, planes.astype(int) * 32 + 31), expected)


@pytest.mark.parametrize("size", [(1, 9), (2, 2), (3, 340), (80, 61)])
def test_surroundedness_equals_a_flood_fill_of_every_threshold(backend, size):
    lab = np.moveaxis(photo(1, *size), 2, 0).astype(np.uint16) * 3
    expected = literal.surroundedness(lab / LAB_UNITS)
    np.testing.assert_array_equal(surroundedness(backend, lab), expected)


def test_downscaling_averages_boxes(backend):
    small = noise(40, 30)
    large = np.kron(small, np.ones((6, 6, 1), np.uint8))
    checks = (np.indices(large.shape[:2]).sum(axis=0) % 2 * 2 - 1)[..., None]
    large = (large + checks * np.minimum(np.minimum(large, 255 - large), 9)).astype(np.uint8)
    lab = to_host(scene_of(backend, small, large, working_pixels=1200).working.lab)
    np.testing.assert_array_equal(lab[0], lab[1])


def test_superpixel_tables_describe_the_labels(backend):
    scene = scene_of(backend, photo(0, 160, 120))
    labels = to_host(scene.superpixels.labels).reshape(120, 160)
    used = np.unique(labels)
    lab = to_host(scene.working.lab).reshape(3, 120, 160) / LAB_UNITS
    colors = [ndimage.mean(plane, labels, used) for plane in lab] - np.array([[0], [128], [128]])
    np.testing.assert_allclose(to_host(scene.superpixels.colors)[0][:, used], colors, atol=1e-3)
    graph = scene.graph()
    lengths = matrix(graph, graph.lengths).toarray()[np.ix_(used, used)]
    adjacent = literal.touching(labels)[np.ix_(used, used)]
    expected = cdist(colors.T, colors.T)
    np.testing.assert_allclose(lengths, expected * adjacent, atol=1e-3)
    nearest = np.where(adjacent, expected, np.inf).min(axis=1).mean()
    edges = expected[adjacent]
    np.testing.assert_allclose(
        to_host(graph.statistics).ravel(),
        [edges.min(), edges.max(), edges.std(), nearest],
        atol=1e-3,
    )


def ranking_system(scene, damping):
    graph = scene.graph(join_border=True, two_hops=True)
    affinity = scene.backend.weigh(graph, graph.statistics[0], 10 / graph.statistics[1], 1, 0)
    return affinity, affinity.degrees + damping * scene.mean(affinity.degrees) * scene.present


@pytest.mark.parametrize("damping", [0, 0.015])
def test_solver_agrees_with_a_direct_solve(backend, damping):
    scene = scene_of(backend, photo(0, 160, 120), photo(3, 90, 200), noise(9, 7))
    affinity, diagonals = ranking_system(scene, damping)
    present = to_host(scene.present)
    targets = (np.random.default_rng(0).random((3, 3, 300)) < [[0.3], [0.03], [0]]) * present
    status = scene.xp.zeros(3, np.int32)
    solved = scene.backend.solve(affinity, diagonals, 0.99, scene.xp.asarray(targets), 1000, status)
    assert not to_host(status).any()
    for index, found in enumerate(to_host(solved)):
        system = np.diag(to_host(diagonals)[index, 0] + (1.0 - present[index, 0]))
        system = system - 0.99 * matrix(affinity.graph, affinity.weights, index).toarray()
        expected = np.linalg.solve(system, targets[index].T).T
        assert (np.abs(found - expected).max(axis=1) <= 1e-4 * expected.max(axis=1)).all()


@pytest.mark.parametrize(
    ("iterations", "coupling", "target"), [(3, 0.99, 1), (1000, 3, 1), (1000, 0.99, np.nan)]
)
def test_solver_flags_only_the_image_that_fails(backend, iterations, coupling, target):
    scene = scene_of(backend, photo(0, 64, 48), photo(1, 64, 48))
    affinity, diagonals = ranking_system(scene, 0)
    targets = scene.xp.asarray(np.float32([[[0]], [[target]]])) * scene.present
    status = scene.xp.zeros(2, np.int32)
    solved = scene.backend.solve(affinity, diagonals, coupling, targets, iterations, status)
    assert to_host(status).tolist() == [0, Status.NOT_CONVERGED]
    assert not to_host(solved).any()


@pytest.mark.parametrize(("sigma", "shortening"), [(2, 0), (7, 3), (500, 0)])
def test_geodesics_agree_with_scipys(backend, sigma, shortening):
    scene = scene_of(backend, photo(2, 120, 90), superpixels=100)
    graph = scene.graph(join_border=shortening > 0)
    each_node = scene.xp.asarray(np.eye(100, dtype=np.float32)[None])
    found = scene.backend.geodesic_sums(
        graph, each_node, scene.each_image(sigma), scene.each_image(shortening)
    )
    lengths = matrix(graph, graph.lengths)
    lengths.data = np.maximum(lengths.data - shortening, 1e-9)
    expected = np.exp(-(floyd_warshall(lengths) ** 2) / (2 * sigma**2))
    np.testing.assert_allclose(to_host(found)[0], expected, atol=1e-5)


def test_contrast_sums_nearby_color_distances(backend):
    scene = scene_of(backend, photo(2, 120, 90))
    colors, positions = (
        to_host(t)[0].T for t in (scene.superpixels.colors, scene.superpixels.positions)
    )
    pairs = cdist(colors, colors) * np.exp(-cdist(positions, positions, "sqeuclidean") / 0.18)
    found = to_host(scene.backend.contrast(scene.superpixels, scene.border, 0.3))
    np.testing.assert_allclose(found[0, 0], pairs @ to_host(scene.border)[0, 0], 1e-4)


def test_row_statistics_leave_out_what_is_no_member(backend):
    chosen = get_backend(backend)
    values = chosen.xp.asarray(np.float32([[[2, 99, 4, 10], [5, 0, 5, 5]], [[1, 2, 3, 4]] * 2]))
    members = chosen.xp.asarray(np.float32([[[1, 0, 2, 1]], [[0, 0, 0, 0]]]))
    assert to_host(chosen.mean(values, members)).ravel().tolist() == [5, 5, 0, 0]
    stretched = to_host(chosen.stretch(values, members))
    assert stretched.reshape(4, 4).tolist() == [[0, 0, 0.25, 1], *[[0] * 4] * 3]


def test_an_infinitely_distant_non_member_spoils_no_similar_mean(backend):
    chosen = get_backend(backend)
    tables = [[0, 0, -np.inf]], [[1, 3, 5]], [[1, 1, 0]]
    with np.errstate(invalid="ignore"):
        means = chosen.similar_means(*(chosen.xp.asarray(np.float32([t])) for t in tables))
    assert to_host(means).ravel() == pytest.approx([2, 2, 0])


@pytest.mark.parametrize("resampling", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
@given(st.tuples(*[st.integers(1, 90)] * 4), st.integers(0, 1000))
def test_numba_resizes_to_pillows_levels(resampling, sides, seed):
    pytest.importorskip("numba")
    width, height, *size = sides
    image = np.random.default_rng(seed).integers(0, 256, (height, width + 1, 3), np.uint8)[:, 1:]
    expected = Image.fromarray(image).resize((size[0], height), resampling).resize(size, resampling)
    found = get_backend("numba").resample(image, tuple(size), resampling)
    np.testing.assert_array_equal(found, expected)
