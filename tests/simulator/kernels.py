"""The stand-in for `cupy.RawModule`: checks a launch, and runs it on the CPU."""

import ctypes
import functools
import math
import operator
import re
import threading

import numpy as np

from .arrays import ndarray, require_current_device
from .build import build_library, source_line
from .machine import address_of

_MAX_PARAMETERS = 256
_SHARED_LIMIT = 48 * 1024
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}  # as CuPy passes them

# A library's runtime state is global, and all simulators share the libraries.
_launch_lock = threading.Lock()


class KernelError(RuntimeError):
    """A kernel did something that is wrong on a GPU, whether or not it would show there."""


class _Parameter(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int)
        for name in ("is_pointer", "is_const", "size", "scalar_kind", "scalar_size")
    ]

    @property
    def dtype(self):
        return np.dtype(f"{chr(self.scalar_kind)}{self.scalar_size or self.size}")

    def __str__(self):
        count = self.size // self.scalar_size if self.scalar_size else 1
        return f"{self.dtype}{f'[{count}]' if count > 1 else ''}{'*' * self.is_pointer}"

    def accepts_array(self, array):
        if self.size == 0:  # void*
            return True
        if array.dtype.kind == "V":
            return array.itemsize == self.size
        if self.size == self.scalar_size:
            return array.dtype == self.dtype
        row_size = array.ndim and array.shape[-1] * array.itemsize
        return row_size == self.size and (self.scalar_size == 0 or array.dtype == self.dtype)

    def accepts_scalar(self, scalar):
        if self.is_pointer:
            return scalar.dtype == np.uintp
        return scalar.itemsize == self.size and (
            scalar.dtype.kind == "V" or scalar.dtype == self.dtype
        )


class _Launch(ctypes.Structure):
    _fields_ = [
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("dynamic_shared", ctypes.c_size_t),
        ("seed", ctypes.c_size_t),
        ("spans", ctypes.c_void_p),
        ("span_count", ctypes.c_int),
    ]


class RawModule:
    """CUDA source, compiled when its first kernel is asked for."""

    def __init__(self, machine, *, code, options=()):
        if not isinstance(options, tuple):
            raise TypeError(f"options must be a tuple, not {type(options).__name__}")
        self._machine = machine
        self.code = machine.edit(code) if machine.edit else code
        self.options = options

    @functools.cached_property
    def _path(self):
        machine = self._machine
        return build_library(
            self.code,
            self.options,
            checked=machine.checked,
            portable_switch=machine.portable_switch,
        )

    def get_function(self, name):
        return RawKernel(self._machine, self._path, name)


class RawKernel:
    """One `__global__` function. Unlike CuPy's, it checks its arguments."""

    def __init__(self, machine, path, name):
        self.name = name
        self._machine = machine
        self._path = path
        self._library = library = ctypes.CDLL(str(path))
        if not hasattr(library, f"sim_entry_{name}"):
            raise KernelError(f'the module has no extern "C" kernel named {name}')
        library.sim_launch.restype = ctypes.c_char_p
        self._entry = ctypes.cast(library[f"sim_entry_{name}"], ctypes.c_void_p)
        self.max_threads_per_block = library[f"sim_max_threads_{name}"]()
        parameters = (_Parameter * _MAX_PARAMETERS)()
        self._parameters = parameters[: library[f"sim_parameters_{name}"](parameters)]

    def __call__(self, grid, block, args, *, shared_mem=0):
        machine = self._machine
        grid, block = (
            self._extent("grid", grid, _MAX_GRID),
            self._extent("block", block, _MAX_BLOCK),
        )
        if math.prod(block) > self.max_threads_per_block:
            raise KernelError(
                f"{self.name}: a block of {block} is over its {self.max_threads_per_block} threads"
            )
        if not 0 <= shared_mem <= _SHARED_LIMIT:
            raise KernelError(f"{self.name}: {shared_mem} bytes of shared memory, over the limit")
        if not isinstance(args, tuple | list) or len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes a tuple of {len(self._parameters)} arguments")

        values = [self._pack(index, argument) for index, argument in enumerate(args)]
        pointers = np.array([address_of(value) for value in values], np.uintp)
        # This list also keeps other threads from freeing memory under the kernel.
        allocations = machine.allocations(machine.current_device)
        spans = _spans(allocations, args, self._parameters) if machine.checked else []
        table = np.array(spans, np.uintp)
        launch = _Launch(
            *(self._entry, address_of(pointers), grid, block, shared_mem, machine.seed),
            *(address_of(table), len(table)),
        )
        with _launch_lock:
            machine.launches.append(self.name)
            fault = self._library.sim_launch(ctypes.byref(launch)).decode()
        if fault:
            located = re.sub(r"^@(\w+)", lambda match: source_line(self._path, match[1]), fault)
            raise KernelError(f"{self.name}: {located}")

    def _extent(self, what, sides, limits):
        if not isinstance(sides, tuple) or not 1 <= len(sides) <= 3:
            raise TypeError(f"{self.name}: the {what} must be a tuple of 1 to 3 numbers")
        sides = (*map(operator.index, sides), 1, 1)[:3]
        if not all(1 <= side <= limit for side, limit in zip(sides, limits, strict=True)):
            raise KernelError(f"{self.name}: invalid {what} {sides}")
        return sides

    def _pack(self, index, argument):
        parameter = self._parameters[index]
        if type(argument) in _PYTHON_SCALARS:
            argument = _PYTHON_SCALARS[type(argument)](argument)
        if isinstance(argument, ndarray):
            require_current_device(self._machine, [argument])
            if not argument.flags.c_contiguous:
                got = "an array that is not C-contiguous"
            elif parameter.is_pointer and parameter.accepts_array(argument):
                return np.array(argument.data.ptr, np.uintp)
            else:
                got = f"an array of {argument.dtype} with shape {argument.shape}"
        elif isinstance(argument, np.generic):
            if parameter.accepts_scalar(argument):
                return np.array(argument)
            got = argument.dtype
        else:
            got = f"a host {type(argument).__name__}"
        raise TypeError(f"{self.name}, argument {index}: expected {parameter}, got {got}")


def _spans(allocations, args, parameters):
    """The memory that a launch may touch, as rows of `Span` in internal.h.

    That is every allocation, since a kernel may find addresses in a table. But one that is passed
    as an argument is cut down to the views passed, unless a table points into it as well.
    """
    views = {}
    for argument, parameter in zip(args, parameters, strict=True):
        if isinstance(argument, ndarray) and argument.size:
            start = argument.data.ptr
            view = [start, start + argument.nbytes, parameter.is_const]
            views.setdefault(argument._allocation, []).append(view)
    tables = [
        np.ravel(argument._values if isinstance(argument, ndarray) else argument)
        for argument in args
        if isinstance(argument, ndarray | np.generic) and argument.dtype in (np.int64, np.uint64)
    ]
    addresses = np.concatenate([np.empty(0, np.uint64), *(t.view(np.uint64) for t in tables)])

    spans = []
    for allocation in allocations:
        start, end = allocation.ptr, allocation.ptr + allocation.size
        narrowed = allocation in views and not ((addresses >= start) & (addresses < end)).any()
        for low, high, is_const in _merge(views[allocation]) if narrowed else [(start, end, False)]:
            written = allocation.written
            flags = 0 if written is None else address_of(written) + low - start
            spans.append((low, high - low, flags, is_const))
    return spans


def _merge(views):
    # Overlapping views must share one span, or a race between them would go unseen.
    merged = []
    for start, end, is_const in sorted(views):
        if merged and start < merged[-1][1]:
            merged[-1][1:] = max(merged[-1][1], end), merged[-1][2] and is_const
        else:
            merged.append([start, end, is_const])
    return merged
