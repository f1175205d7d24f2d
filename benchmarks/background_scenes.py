"""Seeded scenes on plain and smooth backgrounds, each with its true mask."""

import io
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Floats = NDArray[np.floating]

SIZES = [(320, 240), (500, 500), (800, 600), (600, 800), (1280, 720)]
BACKGROUNDS = ["white", "color", "sky", "ramp", "vignette"]


def as_jpeg(image: Pixels, quality: int) -> Pixels:
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=quality)
    return np.asarray(Image.open(encoded))


def iou(one: Mask, other: Mask) -> float:
    """Two empty masks agree."""
    either = np.count_nonzero(one | other)
    return np.count_nonzero(one & other) / either if either else 1.0


class Canvas:
    """A background to draw on. Lengths are shares of the shorter side, from near the middle."""

    def __init__(self, seed: int, background: str | None = None) -> None:
        self.random = np.random.default_rng(seed)
        self.between = self.random.uniform
        width, height = SIZES[self.random.integers(len(SIZES))]
        self.unit = min(width, height)
        y, x = np.ogrid[:height, :width]
        self.x = (x - width * self.between(0.42, 0.58)) / self.unit
        self.y = (y - height / 2) / self.unit
        self.truth = np.zeros((height, width), bool)
        self.image = np.empty((height, width, 3), np.float32)
        self._lay(background or BACKGROUNDS[seed % len(BACKGROUNDS)], x / width, y / height)

    def _lay(self, background: str, x: Floats, y: Floats) -> None:
        color = self.between(120, 240) + self.between(-15, 15, 3)
        self.image[:] = {"white": 255, "color": self.between(0, 255, 3)}.get(background, color)
        if background == "sky":
            self.image[:] = self.between((40, 100, 190), (100, 150, 235))
            self.shade(y ** self.between(1, 2), (185, 215, 245))
        elif background == "ramp":
            share = self.between(0, 1)
            self.shade(share * x + (1 - share) * y, color - self.between(20, 100, 3))
        elif background == "vignette":
            radius = np.hypot(x - self.between(0.4, 0.6), y - 0.5) / 0.8
            self.shade(radius ** self.between(2, 3), color * self.between(0.5, 0.85))

    def color(self) -> Floats:
        """Return a colour that is nowhere near the background's."""
        while True:
            color = self.between(0, 255, 3)
            if np.abs(self.image[::16, ::16] - color).max(axis=2).min() > 50:
                return color

    def ellipse(self, x: float, y: float, across: float, down: float) -> Floats:
        radius = np.hypot((self.x - x) / across, (self.y - y) / down)
        return np.clip((1 - radius) * min(across, down) * self.unit + 0.5, 0, 1)

    def box(self, x: float, y: float, across: float, down: float) -> Floats:
        depth = np.minimum(across - np.abs(self.x - x), down - np.abs(self.y - y))
        return np.clip(depth * self.unit + 0.5, 0, 1)

    def words(self, text: str, x: float, y: float, size: float) -> Floats:
        page = Image.new("L", self.truth.shape[::-1])
        corner = (x - self.x[0, 0]) * self.unit, (y - self.y[0, 0]) * self.unit
        font = ImageFont.load_default(size * self.unit)
        ImageDraw.Draw(page).text(corner, text, 255, font, stroke_width=1)
        return np.asarray(page) / 255

    def shade(self, coverage: Floats, color: ArrayLike) -> None:
        self.image += coverage[..., None].astype(np.float32) * (np.float32(color) - self.image)

    def draw(self, coverage: Floats, color: ArrayLike) -> None:
        self.shade(coverage, color)
        self.truth |= coverage >= 0.5

    def shadow(self, y: float) -> None:
        shape = self.ellipse(self.between(-0.2, 0.2), y, self.between(0.2, 0.3), 0.06)
        blur = self.between(0.015, 0.03) * self.unit
        self.shade(ndimage.gaussian_filter(shape, blur) * self.between(0.15, 0.5), 0)

    def photograph(self) -> tuple[Pixels, Mask]:
        """Return the image, clean or with noise, JPEG's artefacts or both, and its mask."""
        sigma, quality = self.random.choice([0, 0, 1, 3]), self.random.choice([0, 0, 75, 92])
        noise = sigma * self.random.standard_normal(self.image.shape, np.float32) if sigma else 0
        image = np.clip(np.rint(self.image + noise), 0, 255).astype(np.uint8)
        return as_jpeg(image, int(quality)) if quality else image, self.truth


def _bottle(canvas: Canvas, body: ArrayLike) -> None:
    width = canvas.between(0.1, 0.2)
    canvas.draw(np.maximum(canvas.box(0, 0.1, width, 0.28), canvas.box(0, -0.25, 0.06, 0.08)), body)
    canvas.draw(canvas.box(0, 0.1, width, 0.08), canvas.color())
    canvas.draw(canvas.box(0, -0.35, 0.07, 0.035), canvas.color())


def pale_product(canvas: Canvas) -> None:
    step = canvas.between(18, 50) * (1 if canvas.image.mean() < 100 else -1)
    _bottle(canvas, np.clip(canvas.image + step, 0, 255))


def product_with_shadow(canvas: Canvas) -> None:
    color = canvas.color()
    canvas.shadow(0.36)
    _bottle(canvas, color)


def white_product(canvas: Canvas) -> None:
    """A mug that is lit from one side, where it is barely darker than a white background."""
    canvas.shadow(0.25)
    shading = canvas.between(40, 100) * ((canvas.x + canvas.between(0, 0.2)) / 0.3) ** 2
    canvas.draw(canvas.box(0, 0, 0.2, 0.25), np.maximum(246 - shading, 0)[..., None])


def portrait(canvas: Canvas) -> None:
    skin, hair, shirt, bottom = canvas.color(), canvas.color(), canvas.color(), canvas.y[-1, 0]
    canvas.draw(canvas.ellipse(0, -0.15, 0.18, 0.19), hair)
    canvas.draw(
        np.maximum(canvas.ellipse(0, -0.08, 0.16, 0.2), canvas.box(0, 0.15, 0.06, 0.1)), skin
    )
    canvas.draw(canvas.ellipse(0, bottom, canvas.between(0.3, 0.62), bottom - 0.16), shirt)


def crossing(canvas: Canvas) -> None:
    """A thing on a pole that cuts the background in two."""
    pole, thing = canvas.color(), canvas.color()
    canvas.draw(canvas.box(0, 0, canvas.between(0.02, 0.1), 9), pole)
    canvas.draw(canvas.ellipse(0, canvas.between(-0.2, 0.2), 0.25, 0.15), thing)


def ring(canvas: Canvas) -> None:
    outer = canvas.between(0.15, 0.4)
    inner = outer * canvas.between(0.4, 0.85)
    shape = canvas.ellipse(0, 0, outer, outer) - canvas.ellipse(0, 0, inner, inner)
    canvas.draw(shape, canvas.color())


def cartoon(canvas: Canvas) -> None:
    """White trousers inside a dark outline."""
    skin, shirt, line = canvas.color(), canvas.color(), canvas.between(0.004, 0.01)
    for margin, colors in ((line, (0, 0, 0)), (0, (skin, shirt, 247))):
        canvas.draw(canvas.ellipse(0, -0.28, 0.11 + margin, 0.11 + margin), colors[0])
        canvas.draw(canvas.box(0, -0.03, 0.14 + margin, 0.15 + margin), colors[1])
        canvas.draw(canvas.box(0, 0.26, 0.12 + margin, 0.14 + margin), colors[2])


def logo(canvas: Canvas) -> None:
    badge, ink = canvas.color(), canvas.color()
    canvas.draw(canvas.ellipse(-0.25, 0, 0.12, 0.12), badge)
    canvas.draw(canvas.words("Bakery", -0.1, -0.08, canvas.between(0.1, 0.15)), ink)


def scan(canvas: Canvas) -> None:
    text = "\n".join(["Dear reader, a page", "of good plain words"] * 4)
    ink = 20 if canvas.image.mean() > 100 else 240
    canvas.draw(canvas.words(text, -0.35, -0.35, canvas.between(0.05, 0.07)), ink)


def distant_bird(canvas: Canvas) -> None:
    radius = canvas.between(3.5, 10) / canvas.unit
    x, y = canvas.between(-0.35, 0.35, 2)
    canvas.draw(canvas.ellipse(x, y, radius, radius), canvas.color())


def bare(canvas: Canvas) -> None:
    """Nothing but the background."""


SUBJECTS: list[Callable[[Canvas], None]] = [
    pale_product,
    product_with_shadow,
    portrait,
    crossing,
    ring,
    cartoon,
    logo,
    scan,
    distant_bird,
    bare,
    white_product,
]


def scene(subject: Callable[[Canvas], None], seed: int) -> tuple[Pixels, Mask]:
    canvas = Canvas(seed + 1000 * SUBJECTS.index(subject))
    subject(canvas)
    return canvas.photograph()
