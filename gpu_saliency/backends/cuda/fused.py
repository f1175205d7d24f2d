"""Turns a step of a method into one kernel, by running it once on tables that record their use.

`cupy.fuse` would cut the step at every mean and stretch, and those make up half of its launches.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpu_saliency.backends.contract import RowOperations
from gpu_saliency.backends.cuda.launcher import Launcher, add_source, blocks_for

_THREADS = 512
# The NumPy functions that a fused step may use. A comparison gives 0 or 1 as a float.
_EXPRESSIONS: dict[object, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.negative: "-{}",
    np.power: "powf({}, {})",
    np.sqrt: "sqrtf({})",
    np.log: "logf({})",
    np.tanh: "tanhf({})",
    np.minimum: "min({}, {})",
    np.maximum: "max({}, {})",
    np.equal: "{} == {}",
    np.not_equal: "{} != {}",
    np.greater: "{} > {}",
    np.greater_equal: "{} >= {}",
    np.where: "{} ? {} : {}",
    np.clip: "min(max({}, {}), {})",
}


class _Input(NamedTuple):
    """All that a kernel's source depends on, of a table that is passed to it."""

    rows: int
    is_per_image: bool  # shaped (N, R, 1), and not (N, R, K)
    is_integer: bool


class _Table(NDArrayOperatorsMixin):
    """Stands for an (N, R, K) or (N, R, 1) table. Each row is the name of a variable."""

    def __init__(self, trace: "_Trace", rows: Sequence[str], is_per_image: bool) -> None:
        self._trace, self.rows, self.is_per_image = trace, list(rows), is_per_image
        self.shape = None, len(rows), None

    def __getitem__(self, key: tuple[slice, slice]) -> "_Table":
        return _Table(self._trace, self.rows[key[1]], self.is_per_image)

    def __bool__(self) -> bool:
        raise TypeError("A fused step cannot branch on a table or on a float that it is given.")

    def astype(self, dtype: type[np.float32]) -> "_Table":
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return self._trace.apply(ufunc, operands, **options)

    def __array_function__(self, function: object, types: Any, operands: Any, options: Any) -> Any:
        if function is np.concatenate:
            rows = [row for table in operands[0] for row in table.rows]
            return _Table(self._trace, rows, all(table.is_per_image for table in operands[0]))
        return self._trace.apply(function, operands, **options)


class _Trace(RowOperations):
    """Records what a step does as CUDA source. NumPy hands its calls on a `_Table` back to it."""

    def __init__(self) -> None:
        self.parameters, self.lines = ["int nodes"], list[str]()

    def mean(self, values: Any, members: Any) -> Any:
        return _Table(self, self._along_rows("mean", values, members), True)

    def stretch(self, values: Any, members: Any) -> Any:
        return _Table(self, self._along_rows("stretch", values, members), False)

    def apply(self, function: object, operands: Sequence[_Table | float]) -> _Table:
        """Apply an elementwise function, broadcasting numbers and tables of one row."""
        tables = [operand for operand in operands if isinstance(operand, _Table)]
        [count] = np.broadcast_shapes(*(len(table.rows) for table in tables))

        def item(operand: _Table | float, row: int) -> str:
            if isinstance(operand, _Table):
                return f"{operand.rows[row % len(operand.rows)]}[i]"
            return f"{float(operand)!r}f"

        rows = []
        for row in range(count):
            value = _EXPRESSIONS[function].format(*(item(operand, row) for operand in operands))
            rows.append(self._new_row(f"EACH_ITEM @[i] = {value}"))
        return _Table(self, rows, all(table.is_per_image for table in tables))

    def take_number(self) -> _Table:
        name = self._new_parameter("float")
        return _Table(self, [self._new_row(f"EACH_ITEM @[i] = {name}")], True)

    def take_table(self, table: _Input) -> _Table:
        name = self._new_parameter("const int*" if table.is_integer else "const float*")
        rows = [
            self._new_row(
                f"EACH_ITEM @[i] = {name}[image * {table.rows} + {row}]"
                if table.is_per_image
                else f"load(@, {name} + (image * {table.rows} + {row}) * nodes, nodes)"
            )
            for row in range(table.rows)
        ]
        return _Table(self, rows, table.is_per_image)

    def give_table(self, table: _Table) -> None:
        name, width = self._new_parameter("float*"), 1 if table.is_per_image else "nodes"
        for index, row in enumerate(table.rows):
            start = f"{name} + (image * {len(table.rows)} + {index}) * {width}"
            self.lines.append(f"store({row}, {start}, {width});")

    def _along_rows(self, function: str, values: _Table, members: _Table) -> list[str]:
        [weights] = members.rows
        return [self._new_row(f"{function}(@, {row}, {weights}, nodes)") for row in values.rows]

    def _new_row(self, statement: str) -> str:
        """Declare a row, and fill it by a statement in which @ stands for it."""
        name = f"row{len(self.lines)}"
        self.lines.append(f"Row {name}; {statement.replace('@', name)};")
        return name

    def _new_parameter(self, kind: str) -> str:
        name = f"argument{len(self.parameters)}"
        self.parameters.append(f"{kind} {name}")
        return name


def fuse(gpu: Launcher, step: Callable[..., Any], *arguments: Any) -> Any:
    tables = [argument for argument in arguments if isinstance(argument, gpu.xp.ndarray)]
    images, nodes = len(tables[0]), max(table.shape[2] for table in tables)
    kinds, passed = list[object](), []
    for argument in arguments:
        if isinstance(argument, gpu.xp.ndarray):
            _, rows, width = argument.shape
            kinds.append(_Input(rows, width < nodes, argument.dtype == np.int32))
            passed.append(gpu.xp.ascontiguousarray(argument))
        elif isinstance(argument, float):  # A kernel parameter, so a new value compiles nothing.
            kinds.append(float)
            passed.append(argument)
        else:
            kinds.append(argument)
    kernel, results = _traced(step, blocks_for(nodes, _THREADS), *kinds)
    outputs = tuple(
        gpu.xp.empty((images, len(table.rows), 1 if table.is_per_image else nodes), np.float32)
        for table in (results if isinstance(results, tuple) else [results])
    )
    gpu.launch(kernel, images, _THREADS, nodes, *passed, *outputs)
    return outputs if isinstance(results, tuple) else outputs[0]


@functools.cache
def _traced(step: Callable[..., Any], items: int, *kinds: object) -> tuple[str, Any]:
    """Return the name of a step's kernel, and the table or tuple of tables that it returned."""
    trace = _Trace()

    def stand_in(kind: object) -> object:
        if isinstance(kind, _Input):
            return trace.take_table(kind)
        return trace.take_number() if kind is float else kind

    results = step(trace, *map(stand_in, kinds))
    for table in results if isinstance(results, tuple) else [results]:
        trace.give_table(table)
    name = f"fused_{step.__name__.strip('_')}"
    lines = [
        f"#define ITEMS {items}",
        '#include "fused.cuh"',
        f'extern "C" __global__ void __launch_bounds__(THREADS) {name}(',
        f"{', '.join(trace.parameters)}) {{",
        "const i64 image = blockIdx.x;",
        *trace.lines,
        "}",
    ]
    return f"{add_source(lines)}.{name}", results
