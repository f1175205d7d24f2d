"""What a user says about an image's subject: boxes around it, and points on or off it."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpu_saliency.core.arrays import is_on_device, is_tensor, to_host

Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # x0, y0, x1, y1


class Hints(NamedTuple):
    """Each box stands for one object. Points go with a single box, or with none."""

    boxes: tuple[Rectangle, ...] = ()
    points: tuple[Point, ...] = ()
    background_points: tuple[Point, ...] = ()

    @classmethod
    def checked(
        cls, box: object = None, points: object = None, background_points: object = None
    ) -> "Hints":
        """Check the form of what a user passed to `detect`."""
        if box is None and points is None and background_points is None:
            return cls()
        pairs = "a list of (x, y), such as [(120, 80)]"
        boxes = None if box is None else [_on_host(box)]
        return cls(
            _rows(boxes, 4, f"box is four numbers, (x0, y0, x1, y1), not {box!r}."),
            _rows(points, 2, f"points is {pairs}, not {points!r}."),
            _rows(
                background_points, 2, f"background_points is {pairs}, not {background_points!r}."
            ),
        )

    @property
    def has_points(self) -> bool:
        return bool(self.points or self.background_points)

    @property
    def names_subject(self) -> bool:
        """Whether the hints say where the subject is, and not only where it is not."""
        return bool(self.boxes or self.points)

    def check_inside(self, width: int, height: int) -> None:
        image = f"the image, which is {width} wide and {height} high"
        for box in self.boxes:
            x0, y0, x1, y1 = box
            if x0 >= x1 or y0 >= y1:
                raise ValueError(
                    f"the box {_shown(box)} is empty. A box is (x0, y0, x1, y1), with x0 < x1 and "
                    "y0 < y1."
                )
            # Annotations that were rounded overshoot by up to a pixel.
            overshoot = max(-x0, -y0, x1 - width, y1 - height)
            if overshoot > 1 or min(x1, y1, width - x0, height - y0) <= 0:
                raise ValueError(f"the box {_shown(box)} reaches outside {image}.")
        for point in self.points + self.background_points:
            if not (0 <= point[0] < width and 0 <= point[1] < height):
                raise ValueError(f"the point {_shown(point)} lies outside {image}.")

    def scaled(self, old_size: tuple[int, int], new_size: tuple[int, int]) -> "Hints":
        across, down = new_size[0] / old_size[0], new_size[1] / old_size[1]
        # Rounding must not take a point from just inside the image to its far edge.
        right, bottom = (math.nextafter(side, 0) for side in new_size)

        def moved(points: tuple[Point, ...]) -> tuple[Point, ...]:
            return tuple((min(x * across, right), min(y * down, bottom)) for x, y in points)

        return Hints(
            tuple((a * across, b * down, c * across, d * down) for a, b, c, d in self.boxes),
            moved(self.points),
            moved(self.background_points),
        )


def covered_pixels(
    box: Rectangle, size: tuple[int, int], margin: float = 0.0
) -> tuple[int, int, int, int]:
    """Return the pixels that a box touches, once it has grown by a fraction of its sides."""
    x0, y0, x1, y1 = box
    across, down = margin * (x1 - x0), margin * (y1 - y0)
    left, top = max(math.floor(x0 - across), 0), max(math.floor(y0 - down), 0)
    return left, top, min(math.ceil(x1 + across), size[0]), min(math.ceil(y1 + down), size[1])


def _rows(given: object, length: int, wanted: str) -> tuple[Any, ...]:
    try:
        rows = np.asarray(() if given is None else _on_host(given))
    except ValueError:  # The rows have different lengths.
        raise ValueError(wanted) from None
    if rows.dtype.kind not in "iuf":
        raise TypeError(wanted)
    if rows.shape != (0,) and (rows.shape[1:] != (length,) or not np.isfinite(rows).all()):
        raise ValueError(wanted)
    return tuple(map(tuple, rows.astype(float).tolist()))


def _on_host(given: object) -> object:
    return to_host(given) if is_tensor(given) or is_on_device(given) else given


def _shown(numbers: tuple[float, ...]) -> str:
    return f"({', '.join(f'{number:g}' for number in numbers)})"
