"""Draw demo.jpg, the README's first picture. It needs the semantic extra: python docs/demo.py"""

from pathlib import Path

from skimage import data

import gpu_saliency as gs
from gpu_saliency.results.contact_sheets import Panel, draw_sheet

PHOTOS = ("coffee", "camera")
METHODS = ("ensemble", "precise")


def row_of(name: str) -> list[Panel]:
    photo = getattr(data, name)()
    row = [Panel(name, photo)]
    for method in METHODS:
        result = gs.detect(photo, method)
        row.append(Panel(f"{method} cutout", result.cutout()))
        row.append(Panel("and 3:4 crop", result.crop(3 / 4)))
    return row


if __name__ == "__main__":
    sheet = draw_sheet([row_of(name) for name in PHOTOS], (360, 240))
    sheet.save(Path(__file__).with_suffix(".jpg"), quality=85, optimize=True)
