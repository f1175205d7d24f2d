"""Images for tests."""

import functools

import numpy as np
from PIL import Image
from skimage import data
from skimage.color import rgb2lab


@functools.cache
def _originals():
    return [
        data.astronaut(),
        data.coffee(),
        data.chelsea(),
        data.rocket(),
        data.stereo_motorcycle()[0],
        data.immunohistochemistry(),
        data.retina(),
        data.hubble_deep_field(),
        np.dstack([data.camera()] * 3),
        np.dstack([data.coins()] * 3),
    ]


@functools.cache
def photo(index=0, width=400, height=300):
    """One of 20 real photos: ten of scikit-image's, and then a detail of each."""
    original = Image.fromarray(_originals()[index % 10])
    wide, high = original.size
    box = (wide // 6, high // 8, wide * 3 // 4, high * 3 // 4) if index % 20 >= 10 else None
    return np.asarray(original.resize((width, height), Image.Resampling.BILINEAR, box))


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def plain(color=(40, 160, 60), width=400, height=300):
    return np.full((height, width, 3), color, np.uint8)


def with_noise(image, sigma, seed=0):
    noisy = image + np.random.default_rng(seed).normal(0, sigma, image.shape)
    return np.clip(np.rint(noisy), 0, 255).astype(np.uint8)


def square_on_plain_ground(seed):
    """Return an image and the square's box. Odd seeds add noise; half have a faint square."""
    random = np.random.default_rng(seed)
    while True:
        background = random.integers(0, 256, 3)
        reach = 40 if seed % 4 < 2 else 255
        color = np.clip(background + random.integers(-reach, reach + 1, 3), 0, 255)
        lab = rgb2lab(np.array([[background, color]], np.uint8))[0]
        if np.linalg.norm(lab[0] - lab[1]) >= 15:
            break
    side = int(random.integers(24, 161))
    x, y = int(random.integers(8, 393 - side)), int(random.integers(8, 293 - side))
    image = plain(background)
    image[y : y + side, x : x + side] = color
    return with_noise(image, 3, seed) if seed % 2 else image, (x, y, x + side, y + side)


def letterboxed(image, bar, color=0, axis=0):
    padding = [(bar, bar) if index == axis else (0, 0) for index in range(3)]
    return np.pad(image, padding, constant_values=color)


def awkward_images():
    """Sizes and contents that break assumptions, by name."""
    stripes = np.zeros((45, 61, 3), np.uint8)
    stripes[:, ::2] = 255
    return {
        "1x1": noise(1, 1),
        "2x1": noise(2, 1),
        "1x400": noise(1, 400),
        "400x1": noise(400, 1),
        "3x3": noise(3, 3),
        "15x17": photo(0, 15, 17),
        "50x50": photo(1, 50, 50),
        "273x35": photo(2, 273, 35),
        "noise": noise(67, 41),
        "stripes": stripes,
        "grey": photo(8, 64, 48),
        "black": plain(0, 33, 20),
        "flat": plain((200, 30, 90), 48, 32),
    }


def overlap(one, other):
    """Intersection over union of two boxes."""
    width = max(min(one[2], other[2]) - max(one[0], other[0]), 0)
    height = max(min(one[3], other[3]) - max(one[1], other[1]), 0)
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other))
    return width * height / (areas - width * height)
