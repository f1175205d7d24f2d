"""`measure_masks` on every backend, against known answers and NumPy."""

import numpy as np
import pytest

from gpu_saliency.backends import get_backend
from gpu_saliency.backends.objects import Maps, MaskRule
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.images import Images
from tests.scenes import awkward_images, letterboxed, photo, plain, square_on_plain_ground


def measures(name, images, dtype):
    """Measure maps of how far each pixel's colour is from the first pixel's."""
    backend = get_backend(name)
    batch = backend.load(Images(images))
    distances = [np.abs(image - image[0, 0].astype(int)).max(axis=2).ravel() for image in images]
    flat = np.concatenate(distances) / (255 if dtype == "float32" else 1)
    maps = Maps(backend.adopt(flat.astype(dtype)), batch.layout, batch.host_layout)
    components = backend.find_components(maps, MaskRule())
    return to_host(backend.measure_masks(batch, backend.find_pictures(batch), maps, components))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_parity_on_a_mixed_batch(other_backend, dtype):
    images = [*awkward_images().values(), *(photo(index, 97, 61) for index in range(16))]
    images += [letterboxed(photo(1, 120, 80), 12), square_on_plain_ground(5)[0][::4, ::4].copy()]
    expected = measures("numpy", images, "uint8")
    assert ((expected > 0.05) & (expected < 0.95)).sum(axis=0).min() > 5
    np.testing.assert_allclose(measures(other_backend, images, dtype), expected, atol=1e-5)


def test_a_square_in_a_halo_has_the_measures_that_were_worked_out(backend):
    image = plain(0, 96, 96)
    image[18:46, 50:78], image[20:44, 52:76] = 32, 240
    outline_step = 3 * (240 - 32)
    # The 48x48 grid takes every other pixel, so the square has 12x12 samples and its halo 14x14.
    mean_step = 4 * (12 * outline_step + 14 * 3 * 32) / (2 * 47 * 48)
    squared_offset, variance = 2 * (16 / 96) ** 2, 2 * (12**2 - 1) / 12 / 48**2
    expected = (
        outline_step / (outline_step + mean_step + 30),
        1,
        (12**2 + 1) / (14**2 + 1),
        squared_offset + variance * 12**2 / (12**2 + 1),
        squared_offset**0.5,
    )
    found = measures(backend, [image, plain(9, 20, 20)], "uint8")
    np.testing.assert_allclose(found, [expected, [0] * 5], rtol=1e-5)
