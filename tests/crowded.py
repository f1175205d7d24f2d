"""Subjects that crowd the border of a plain background, or stand in uneven light."""

import numpy as np
from scipy import ndimage

from tests.scenes import photo, with_noise

RED, NAVY = (200, 40, 40), (20, 30, 110)


def _grid(width, height):
    return np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))


def _draw(background, *layers, noise=1):
    truth = np.any([where for where, _ in layers], axis=0)
    image = np.broadcast_to(background, (*truth.shape, 3))
    for where, color in layers:
        image = np.where(where[..., None], color, image)
    return with_noise(image.astype(float), noise), truth


def bust(width, height, slope=0.3):
    """Shoulders that run out of both sides, as on a passport."""
    x, y = _grid(width, height)
    head, body = np.hypot(x / 0.45, (y + 0.2) / 0.6) < 1, y > 0.4 - slope * (1 - abs(x))
    return _draw((90, 130, 200), (head, (225, 175, 145)), (body, 240))


def tight_box(width, height):
    x, y = _grid(width, height)
    return _draw(255, (np.maximum(abs(x), abs(y)) < 0.94, 220), (np.hypot(x, y) < 0.3, RED))


def reaching_in(width, height):
    """The background above and below it looks like letterbox bars."""
    x, y = _grid(width, height)
    return _draw(255, ((x > -0.4) & (abs(y) < 0.4), 215), (np.hypot(x, y) < 0.2, RED))


def trimmed_flower(width, height):
    """Many petals reach the border, as after cropping to the subject's box."""
    x, y = _grid(width, height)
    petals = np.maximum(abs(x), abs(y)) < 0.8 + 0.22 * np.cos(24 * np.arctan2(y, x))
    return _draw(255, (petals, photo(2, width, height) // 2), noise=0)


def spotlit(width, height):
    x, y = _grid(width, height)
    background = (30, 30, 60) + np.exp(-3.5 * (x**2 + y**2))[..., None] * (140, 100, 30)
    return _draw(background, ((abs(x) < 0.2) & (abs(y) < 0.7), (30, 90, 40)))


def standing_in_its_shadow(width, height):
    """Somewhere the shadow is as grey as the product, so that no edge parts them."""
    x, y = _grid(width, height)
    shadow = ndimage.gaussian_filter(1.0 * (np.hypot(x - 0.1, 5 * (y - 0.75)) < 0.5), width / 70)
    body = (abs(x) < 0.22) & (abs(y) < 0.75)
    return _draw(255 - 100 * shadow[..., None], (body, 225), (body & (abs(y) < 0.3), NAVY), noise=0)


def over_a_field(width, height):
    """A distant bird, and a pale balloon, above a level horizon."""
    x, y = _grid(width, height)
    sky = (70, 130, 215) + (y[..., None] + 1) * (50, 40, 15)
    background = np.where(y[..., None] > 0.7, (40, 70, 40), sky)
    bird, balloon = np.hypot(x - 0.5, y + 0.4) < 0.03, np.hypot(x + 0.3, y - 0.1) < 0.1
    return _draw(background, (bird, 0), (balloon, (150, 190, 235)))


SCENES = bust, tight_box, reaching_in, trimmed_flower, spotlit, standing_in_its_shadow, over_a_field
# These are cropped to their subjects, so a tilt or a frame would leave no background to fit.
TRIMMED = tight_box, trimmed_flower
