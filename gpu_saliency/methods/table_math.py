"""Arithmetic on tables of superpixels, and the decorator that makes one GPU kernel of it."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from gpu_saliency.backends.contract import RowOperations
from gpu_saliency.core.arrays import Array

P = ParamSpec("P")
T = TypeVar("T")


class TableMath:
    """The part of a `Scene` that needs only to know which superpixels have pixels."""

    def __init__(self, operations: RowOperations, present: Array) -> None:
        self._operations, self.xp, self.present = operations, operations.xp, present

    def mean(self, values: Array, weights: Array | None = None) -> Array:
        """Return each row's (N, R, 1) mean over the superpixels, or weighted by one row."""
        return self._operations.mean(values, self.present if weights is None else weights)

    def stretch(self, values: Array) -> Array:
        """Scale each row to [0, 1]. A constant row becomes 0."""
        return self._operations.stretch(values, self.present)

    def above_mean(self, values: Array) -> Array:
        """Return 1 where a row exceeds its mean, and 0 elsewhere."""
        return (values > self.mean(values)) * self.present

    def stack(self, *tables: Array) -> Array:
        """Join tables' rows into one table."""
        return self.xp.concatenate(tables, axis=1)

    def distance(self, table: Array, other: Array | float) -> Array:
        """Return one row: the Euclidean distance over a table's rows to a table, mean or number."""
        offsets = table - other
        return self.xp.sqrt(sum_of_rows(offsets * offsets))


def fused(
    step: Callable[Concatenate[TableMath, P], T],
) -> Callable[Concatenate[TableMath, P], T]:
    """Make a function of tables one kernel on a GPU. `Backend.fuse` says what it may do."""

    @functools.wraps(step)
    def on_operations(operations: RowOperations, present: Array, *arguments: object) -> T:
        return step(TableMath(operations, present), *arguments)  # type: ignore[call-arg, arg-type]

    @functools.wraps(step)
    def call(math: TableMath, /, *arguments: P.args, **by_name: P.kwargs) -> T:
        return math._operations.fuse(on_operations, math.present, *arguments, **by_name)

    return call


def sum_of_rows(table: Array) -> Array:
    """Add rows one by one, so that the order does not depend on the batch."""
    total = table[:, :1]
    for row in range(1, table.shape[1]):
        total = total + table[:, row : row + 1]
    return total
