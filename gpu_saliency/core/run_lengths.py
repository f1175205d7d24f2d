"""A mask as the `counts` of COCO's compressed run-length encoding, which pycocotools reads.

The runs go down the columns, and start with background. From the fourth on, each is stored as its
difference from the run two before. A number is written five bits to a character, the lowest first.
"""

import numpy as np

from gpu_saliency.core.instances import Mask

_FIRST_CHARACTER = 48
_BITS, _VALUE, _SIGN, _MORE = 5, 0x1F, 0x10, 0x20


def encode(mask: Mask, left: int, top: int, size: tuple[int, int]) -> str:
    """Encode a mask that lies at (left, top) in an image of this width and height.

    Examples
    --------
    >>> encode(np.ones((2, 1), bool), 1, 1, (3, 4))
    '525'
    """
    width, height = size
    columns, rows = np.nonzero(np.diff(mask.T, prepend=False, append=False))
    edges, times = np.unique((columns + left) * height + rows + top, return_counts=True)
    # A run that ends at the foot of a column goes on at the head of the next.
    edges = edges[(times == 1) & (edges < width * height)]
    runs = np.diff(edges, prepend=0, append=width * height)
    runs[3:] -= runs[1:-2].copy()
    characters = bytearray()
    for number in runs.tolist():
        rest, has_more = number, True
        while has_more:
            value, rest = rest & _VALUE, rest >> _BITS
            has_more = rest != (-1 if value & _SIGN else 0)
            characters.append(_FIRST_CHARACTER + value + _MORE * has_more)
    return characters.decode()


def decode(counts: str, size: tuple[int, int]) -> Mask:
    """Return the (height, width) mask of a whole image."""
    runs: list[int] = []
    number = shift = 0
    for character in counts.encode():
        code = character - _FIRST_CHARACTER
        number, shift = number | (code & _VALUE) << shift, shift + _BITS
        if not code & _MORE:
            number -= bool(code & _SIGN) << shift
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size).T
