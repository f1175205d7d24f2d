"""Shapes to paint on an 800x600 canvas."""

import numpy as np

Y, X = np.mgrid[:600, :800]
WHITE, RED, NAVY, GREEN = (255, 255, 255), (200, 40, 40), (20, 30, 110), (30, 190, 60)


def ellipse(x, y, across, down=None):
    return np.hypot((X - x) / across, (Y - y) / (down or across)) <= 1


def box(x0, y0, x1, y1):
    return (x0 <= X) & (x1 > X) & (y0 <= Y) & (y1 > Y)


def paint(background, *layers):
    """Lay each (coverage, colour) over a background."""
    image = np.broadcast_to(background, (*X.shape, 3)).astype(np.float32)
    for coverage, color in layers:
        image += coverage[..., None].astype(np.float32) * (np.float32(color) - image)
    return np.rint(image).astype(np.uint8)
