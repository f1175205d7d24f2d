"""A mask as runs: stretches of marked pixels along its rows.

`runs` has a row for each, with the columns below. Row y of the mask has those from rows[y] up to
rows[y + 1]. A connected component is labelled by its first run, which holds its weight.
"""

import numpy as np

from gpu_saliency.backends.numba.compiler import inlined, kernel
from gpu_saliency.backends.numba.lanes import greater, lesser, lowest_bit
from gpu_saliency.core.arrays import Array

START, STOP, LABEL, WEIGHT, KEPT = range(5)
COLUMNS = 5

_ONE, _LAST = np.uint64(1), np.uint64(63)


@kernel
def join_corners(bits: Array) -> int:
    """Make diagonal neighbours 4-connected in a bit mask, and return its number of runs."""
    (height, words), count = bits.shape, 0
    for y in range(height):
        row, below = bits[y], bits[lesser(y + 1, height - 1)]
        left, carry, here = np.uint64(0), np.uint64(0), row[0] & ~below[0]
        for word in range(words):
            right = row[word + 1] & ~below[word + 1] if word + 1 < words else np.uint64(0)
            beside = here << _ONE | left >> _LAST | here >> _ONE | right << _LAST
            row[word] |= below[word] & beside
            starts = row[word] & ~(row[word] << _ONE | carry)
            left, here, carry = here, right, row[word] >> _LAST
            while starts:
                starts &= starts - _ONE
                count += 1
    return count


@inlined
def list_runs(bits: Array, runs: Array, rows: Array) -> None:
    """List the runs of a bit mask. The last bit of each row must be 0, to end its last run."""
    edge = rows[0] = 0
    for y in range(len(bits)):
        carry = np.uint64(0)
        for word in range(bits.shape[1]):
            edges = bits[y, word] ^ (bits[y, word] << _ONE | carry)
            carry = bits[y, word] >> _LAST
            while edges:
                runs[edge >> 1, edge & 1] = 64 * word + np.int64(lowest_bit(edges))
                edges &= edges - _ONE
                edge += 1
        rows[y + 1] = edge >> 1


@inlined
def label_runs(runs: Array, rows: Array) -> None:
    """Label the 4-connected components by union-find, and set each one's WEIGHT to its area."""
    for y in range(len(rows) - 1):
        above, end = rows[greater(y - 1, 0)], rows[y]
        for run in range(rows[y], rows[y + 1]):
            start, stop, own = runs[run, START], runs[run, STOP], run
            runs[run, LABEL] = run
            while above < end and runs[above, START] < stop:
                if runs[above, STOP] > start:
                    other = runs[above, LABEL]
                    while runs[other, LABEL] != other:
                        runs[other, LABEL] = runs[runs[other, LABEL], LABEL]  # path halving
                        other = runs[other, LABEL]
                    runs[greater(own, other), LABEL] = lesser(own, other)
                    own = lesser(own, other)
                if runs[above, STOP] > stop:
                    break  # It may touch the next run too.
                above += 1
            runs[run, LABEL] = own
    for run in range(rows[-1]):
        label = runs[run, LABEL] = runs[runs[run, LABEL], LABEL]
        runs[run, WEIGHT] = runs[run, KEPT] = 0
        runs[label, WEIGHT] += runs[run, STOP] - runs[run, START]


@inlined
def list_gaps(runs: Array, rows: Array, width: int, gaps: Array, gap_rows: Array) -> None:
    """List the runs of the pixels that lie in no component that is kept."""
    count = gap_rows[0] = 0
    for y in range(len(rows) - 1):
        start = 0
        for run in range(rows[y], rows[y + 1]):
            if runs[runs[run, LABEL], KEPT]:
                gaps[count, START], gaps[count, STOP] = start, runs[run, START]
                count += start < runs[run, START]
                start = runs[run, STOP]
        gaps[count, START], gaps[count, STOP] = start, width
        count += start < width
        gap_rows[y + 1] = count
