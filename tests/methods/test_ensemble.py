"""The ensemble and its operations, against float64 versions with dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special
from scipy.spatial.distance import cdist

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.backends.tables import Status
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.images import Images
from tests.operations import edges
from tests.scenes import awkward_images, noise, overlap, photo, plain, with_noise

sizes = st.lists(st.tuples(st.integers(1, 50), st.integers(1, 40)), min_size=1, max_size=3)


def segment(backend, images, pixels, cells, compactness=20):
    batch = backend.load(Images(images))
    working = backend.downscale(batch, batch.windows, pixels, cells)
    return working, backend.slic(working, compactness, 4)


def unpadded(working, planes, index):
    width, height = to_host(working.grids)[index, 4:6]
    return to_host(planes)[index, ..., : width * height].reshape(-1, height, width).astype(int)


def expected_roughness(lightness):
    medians = [ndimage.median_filter(lightness, size, mode="nearest") for size in ((1, 3), (3, 1))]
    return np.minimum(np.abs(lightness - np.array(medians)), 255)


def joined(labels, nodes, far):
    """Join touching superpixels and, if `far`, those on the border and then second neighbours."""
    matrix = np.eye(nodes)
    matrix[labels[:, 1:], labels[:, :-1]] = matrix[labels[1:], labels[:-1]] = 1
    matrix += matrix.T
    if far:
        matrix[np.ix_(border_of(labels), border_of(labels))] = 1
        matrix = matrix @ matrix
    return (matrix > 0) & ~np.eye(nodes, dtype=bool)


def border_of(labels):
    return np.unique([*labels[0], *labels[-1], *labels[:, 0], *labels[:, -1]])


@given(sizes)
def test_roughness_is_the_distance_to_a_median_of_three(backend, sizes):
    backend = get_backend(backend)
    images = [noise(*size, seed) for seed, size in enumerate(sizes)]
    working = backend.downscale(batch := backend.load(Images(images)), batch.windows, 1030, 4)
    planes = backend.roughness(working)
    assert planes.dtype == np.uint8
    for index in range(len(images)):
        expected = expected_roughness(unpadded(working, working.lab, index)[0])
        np.testing.assert_array_equal(unpadded(working, planes, index), expected)
        assert to_host(planes)[index].sum() == expected.sum()  # so the padding is 0


@given(sizes, st.integers(1, 70), st.integers(1, 6), st.booleans())
def test_edges_weigh_the_likeness_of_their_ends(backend, sizes, nodes, dimensions, far):
    backend = get_backend(backend)
    working, superpixels = segment(backend, [photo(1, *size) for size in sizes], 1024, nodes)
    features = np.random.default_rng(0).normal(0, 1, (len(sizes), dimensions, nodes))
    graph = backend.connect(superpixels, far, far)
    found = backend.weigh_features(graph, backend.xp.asarray(features.astype(np.float32)), 0.01)
    masks = np.array(
        [joined(unpadded(working, superpixels.labels, i)[0], nodes, far) for i in range(len(sizes))]
    )
    weights = masks * [np.exp(-cdist(table.T, table.T)) + 0.01 for table in features]
    np.testing.assert_allclose(edges(graph, found.weights), weights[masks], 1e-5)
    np.testing.assert_allclose(to_host(found.degrees)[:, 0], weights.sum(axis=2), 1e-5)


@given(st.integers(1, 70), st.integers(1, 6), st.integers(1, 9), st.sampled_from([1, 1000]))
def test_similar_means_weigh_members_by_likeness(backend, nodes, dimensions, rows, scale):
    backend, random = get_backend(backend), np.random.default_rng(nodes)
    features = random.normal(0, scale, (2, dimensions, nodes)).astype(np.float32)
    values = random.random((2, rows, nodes), np.float32)
    members = random.integers(0, 3, (2, 1, nodes)).astype(np.float32)
    found = backend.similar_means(*map(backend.xp.asarray, (features, values, members)))
    expected = np.zeros(values.shape)
    for image, node in np.argwhere(members[:, 0]):
        likeness = np.exp(-cdist(features[image].T, features[image, :, node][None]))[:, 0]
        expected[image, :, node] = np.average(values[image], 1, likeness * members[image, 0])
    np.testing.assert_allclose(to_host(found), expected, 1e-5, 1e-7)


def stretched(values):
    return (values - values.min()) / np.ptp(values)


def laplacian(weights):
    return np.diag(weights.sum(axis=1)) - weights


def expected_values(lab, labels, method):
    """Write the method out densely, for superpixels that are numbered without gaps."""
    nodes, (height, width) = labels.max() + 1, labels.shape
    x, y = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    planes = [lab[0] / 8, *(lab[1:] / 8 - 128), *(expected_roughness(lab[0]) / 8), x, y]
    means = np.array([ndimage.mean(plane, labels, range(nodes)) for plane in planes]).T
    features, positions = means[:, :5], means[:, 5:]
    features[:, 1:3] *= 60 / (features[:, :1] + 10)
    features[:, 3:] = method.texture_weight * np.log(features[:, 3:] + 0.2)
    features = (features - features.mean(axis=0)) / np.hypot(features.std(axis=0), 5)
    likeness = np.exp(-method.falloff * cdist(features, features))
    shares = likeness / likeness.sum(axis=1, keepdims=True)
    border = np.isin(range(nodes), border_of(labels)) * method.bottom_weight
    border[[*labels[0], *labels[:, 0], *labels[:, -1]]] = 1

    steps = joined(labels, nodes, far=True) * (likeness**1.4 + 5e-5)
    stop = 0.008 * steps.sum(axis=1).mean()
    totals = steps.sum(axis=1) + stop
    chances = np.linalg.solve(np.eye(nodes) - steps / totals[:, None], stop / totals * border)
    cues = -method.walk_weight * np.sqrt(chances) - method.border_weight * np.sqrt(shares @ border)

    centers, evidence = shares @ positions, stretched(cues)
    variances = (shares[:, :, None] * (positions - centers[:, None]) ** 2).sum(axis=1)
    for _ in range(method.centering_rounds):
        offsets = np.abs(centers - np.average(positions, 0, evidence**8))
        spread = np.sqrt((variances + np.minimum(offsets, 0.24) ** 2) @ [1, 0.25] + 0.03**2)
        evidence = stretched(cues - method.spread_weight * spread)

    ties = method.smoothing * joined(labels, nodes, far=False) * (likeness + 0.002)

    def decide(evidence, steepness):
        smooth = np.linalg.solve(np.eye(nodes) + laplacian(ties), evidence)
        scores = (smooth - smooth.mean()) / smooth.std()
        threshold = max(method.threshold, 0.27 * scores.max())
        return stretched(special.expit(steepness * (scores - threshold)))

    voters = np.column_stack([0.8 * method.falloff * features, positions / 0.2])
    says = np.exp(-cdist(voters, voters))
    votes = says @ decide(evidence, method.steepness / 2) / says.sum(axis=1)
    values = decide(evidence + method.vote_weight * votes, method.steepness)
    return stretched(np.clip(values, 0.02, 0.98))


CHANGED = gs.Ensemble(
    superpixels=90,
    texture_weight=4,
    falloff=2,
    walk_weight=1,
    border_weight=2,
    spread_weight=4,
    bottom_weight=0.7,
    vote_weight=1.5,
    centering_rounds=3,
    smoothing=5,
    threshold=1,
    steepness=2,
)


@pytest.mark.unchecked
@pytest.mark.parametrize("method", [gs.Ensemble(), CHANGED], ids=["default", "changed"])
@pytest.mark.parametrize("index", [0, 3, 8])
def test_the_method_follows_its_description(backend, method, index):
    backend, images = get_backend(backend), [photo(index, 200, 150)]
    working, superpixels = segment(backend, images, method.working_pixels, method.superpixels)
    used, labels = np.unique(unpadded(working, superpixels.labels, 0)[0], return_inverse=True)
    found = to_host(method.estimate(backend, backend.load(Images(images))).values)[0, 0, used]
    expected = expected_values(unpadded(working, working.lab, 0), labels, method)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_texture_alone_marks_an_object():
    image = with_noise(plain(128), 2)
    image[250:] = 90  # so that the background is not plain
    image[:, :60] = 160
    image[60:170, 220:340] = with_noise(image[60:170, 220:340, :1], 20)

    def found(method):
        return overlap(gs.detect(image, method).objects[0].box, (220, 60, 340, 170))

    assert found(gs.Ensemble()) > 0.7
    assert found(gs.Ensemble(texture_weight=0)) < 0.5


def test_a_second_object_of_another_colour_is_kept_though_far_from_the_first():
    image = plain(230)
    image[:, :200] = 180  # so that the background is not plain
    image[150:280, 250:380], image[20:60, 20:60] = (200, 30, 30), (20, 110, 40)
    boxes = [found.box for found in gs.detect(image, "ensemble").objects]
    np.testing.assert_allclose(boxes, [(250, 150, 380, 280), (20, 20, 60, 60)], atol=3)


@pytest.mark.unchecked
def test_backends_agree_on_awkward_images(other_backend):
    images = [*awkward_images().values(), photo(0, 10_000, 20)]
    found = gs.saliency(images, "ensemble", backend=other_backend)
    for one, other in zip(found, gs.saliency(images, "ensemble", backend="numpy"), strict=True):
        assert np.abs(one - other).mean() <= 1 / 255


@pytest.mark.parametrize(
    "parameters",
    [
        {"superpixels": 1},
        {"superpixels": 2048, "falloff": 10, "smoothing": 100, "texture_weight": 100},
        {"falloff": 0, "smoothing": 0, "texture_weight": 0},
        {"walk_weight": 0, "border_weight": 0, "spread_weight": 0, "bottom_weight": 0},
        {"threshold": 3, "steepness": 100},
    ],
    ids=",".join,
)
def test_parameters_at_their_limits_give_finite_values(parameters):
    backend = get_backend("numpy")
    batch = backend.load(Images([photo(0), photo(3), *awkward_images().values()]))
    values = gs.Ensemble(**parameters).estimate(backend, batch).values
    assert not (batch.status & Status.NOT_CONVERGED).any()
    assert values.dtype == np.float32
    assert 0 <= values.min() <= values.max() <= 1
