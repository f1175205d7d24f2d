"""Inner products on one thread, because BLAS's idle threads would spin on the network's cores."""

import numpy as np

from gpu_saliency.backends.numba.compiler import floats, inlined, kernel
from gpu_saliency.backends.numba.lanes import four_from
from gpu_saliency.core.arrays import Array

Four = tuple[np.float32, np.float32, np.float32, np.float32]

_TILE = 4  # rows of each table whose products share one pass, and stay in registers


def inner_products(one: Array, other: Array) -> Array:
    products = np.empty((*one.shape[:2], other.shape[1]), np.float32)
    for left, right, out in zip(floats(one), floats(other), products, strict=True):
        _inner_products(left, right, one is other, out)
    return products


@kernel
def _inner_products(one: Array, other: Array, is_symmetric: bool, products: Array) -> None:
    for top in range(0, len(one), _TILE):
        for left in range(top if is_symmetric else 0, len(other), _TILE):
            rows, columns = four_from(top, len(one)), four_from(left, len(other))
            a = b = c = d = np.float32(0), np.float32(0), np.float32(0), np.float32(0)
            for at in range(one.shape[1]):
                theirs = (
                    other[columns[0], at],
                    other[columns[1], at],
                    other[columns[2], at],
                    other[columns[3], at],
                )
                a, b = _add(a, one[rows[0], at], theirs), _add(b, one[rows[1], at], theirs)
                c, d = _add(c, one[rows[2], at], theirs), _add(d, one[rows[3], at], theirs)
            tile = a, b, c, d
            for y in range(_TILE):
                for x in range(_TILE):
                    products[rows[y], columns[x]] = tile[y][x]
                    if is_symmetric:
                        products[columns[x], rows[y]] = tile[y][x]


@inlined
def _add(sums: Four, gain: np.float32, terms: Four) -> Four:
    return (
        sums[0] + gain * terms[0],
        sums[1] + gain * terms[1],
        sums[2] + gain * terms[2],
        sums[3] + gain * terms[3],
    )
