"""`rate_confidence` on every backend against NumPy."""

import numpy as np
import pytest

from gpu_saliency.backends import get_backend
from gpu_saliency.backends.objects import Maps, MaskRule
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.images import Images
from tests.scenes import awkward_images, letterboxed, photo, square_on_plain_ground


def confidences(name, images, dtype):
    """Rate maps of how far each pixel's colour is from the first pixel's."""
    backend = get_backend(name)
    batch = backend.load(Images(images))
    distances = [np.abs(image - image[0, 0].astype(int)).max(axis=2).ravel() for image in images]
    flat = np.concatenate(distances) / (255 if dtype == "float32" else 1)
    maps = Maps(backend.adopt(flat.astype(dtype)), batch.layout, batch.host_layout)
    components = backend.find_components(maps, MaskRule())
    return to_host(backend.rate_confidence(batch, backend.find_pictures(batch), maps, components))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_parity_on_a_mixed_batch(other_backend, dtype):
    images = [*awkward_images().values(), *(photo(index, 97, 61) for index in range(16))]
    images += [letterboxed(photo(1, 120, 80), 12), square_on_plain_ground(5)[0][::4, ::4].copy()]
    expected = confidences("numpy", images, "uint8")
    assert ((expected > 0.05) & (expected < 0.95)).sum() > 5
    np.testing.assert_allclose(confidences(other_backend, images, dtype), expected, atol=1e-5)
