"""Compiles the .cu files, and checks each launch against the kernel's own signature.

CuPy checks nothing: it passes a Python int as 64 bits, ignores strides and takes any dtype.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, resources
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from gpu_saliency.backends import constants
from gpu_saliency.backends.tables import Side, Status
from gpu_saliency.core import depth
from gpu_saliency.core.arrays import FLOAT_SLACK, Array

SHARED_BYTES = 48 * 1024  # what every GPU gives a block without being asked for more

_C_TYPES: dict[str, type[np.generic]] = {
    "u8": np.uint8,
    "short": np.int16,
    "u16": np.uint16,
    "int": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
    "float": np.float32,
}
_NULL = np.uintp(0)
generated_sources: dict[str, list[str]] = {}


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return f"{value!r}f" if isinstance(value, float) else str(int(value))


def _numbers(module: ModuleType) -> dict[str, Any]:
    return {
        name: np.asarray(value).tolist()
        for name, value in vars(module).items()
        if re.fullmatch(r"[A-Z][A-Z0-9_]*", name)
        and np.asarray(value).dtype.kind in "biuf"
        and np.size(value) <= 16  # the look-up tables are uploaded instead
    }


def _definitions(source: str) -> str:
    """Make macros of the numbers that all kernels share.

    A source that is or includes NAME.cu or NAME.cuh also gets those of any backends/NAME.py.
    """
    values = _numbers(constants) | _numbers(depth)
    for stem in re.findall(r'^#line 1 "(\w+)', source, re.MULTILINE):
        if find_spec(module := f"gpu_saliency.backends.{stem}"):
            values |= _numbers(import_module(module))
    values["FLOAT_SLACK"] = FLOAT_SLACK
    for flags in (Side, Status):
        values |= {f"{flags.__name__.upper()}_{flag.name}": flag for flag in flags}
    return "".join(f"#define {name} {_literal(value)}\n" for name, value in values.items())


def _lines_of(name: str) -> list[str]:
    return resources.files(__package__).joinpath(name).read_text("utf-8").splitlines()


def _inlined(name: str, lines: list[str]) -> str:
    """Put headers in place, because CuPy's cache would not notice a change in an included file."""
    text = f'#line 1 "{name}"\n'
    for number, line in enumerate(lines, 1):
        if included := re.fullmatch(r'#include "(.+)"', line):
            line = f'{_inlined(included[1], _lines_of(included[1]))}#line {number + 1} "{name}"'
        text += f"{line}\n"
    return text


def add_source(lines: list[str]) -> str:
    """Take generated source, and return a stem that `launch` treats as a file's."""
    stem = "generated_" + hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
    generated_sources[stem] = lines
    return stem


@functools.cache
def read_source(stem: str) -> str:
    source = _inlined(f"{stem}.cu", generated_sources.get(stem) or _lines_of(f"{stem}.cu"))
    return _definitions(source) + source


def can_spill(stem: str) -> bool:
    return "workspace(spill" in read_source(stem)


def compile_options(spill: bool) -> tuple[str, ...]:
    return "--std=c++17", f"-DSPILL={int(spill)}"


@dataclass(frozen=True)
class Parameter:
    name: str
    scalar: Callable[[Any], Any]
    array_type: np.dtype[Any] | None


def _scalar_type(name: str, source: str) -> type[np.generic]:
    """A struct is a row of a table, whose type is that of its first member."""
    if name in _C_TYPES:
        return _C_TYPES[name]
    member = re.search(rf"struct (?:__align__\(\d+\) )?{name} {{(?:\s|//.*)*(\w+)", source)
    if member is None:
        raise LookupError(f"a kernel cannot take a {name}")
    return _scalar_type(member[1], source)


@functools.cache
def signature(stem: str, name: str) -> tuple[Parameter, ...]:
    declared = re.search(rf"__launch_bounds__\([^)]*\)\s+{name}\(([^)]*)\)", read_source(stem))
    if declared is None:
        raise LookupError(f"{stem}.cu has no kernel called {name}")
    parameters = []
    for text in declared[1].split(","):
        words = [word for word in re.findall(r"\w+", text) if word != "const"]
        kind = _scalar_type(words[0], read_source(stem))
        parameters.append(Parameter(words[-1], kind, np.dtype(kind) if "*" in text else None))
    return tuple(parameters)


# A `cupy.ndarray`, where its own methods are needed. CuPy has no types.
DeviceArray = Any


class Launcher:
    """One GPU's compiled kernels, and the state that its calls share."""

    xp: Any
    device: int | None

    def __init__(self, cupy: Any, device: int) -> None:
        self.xp, self.device = cupy, device
        self._kernels: dict[tuple[str, bool], Any] = {}
        self._modules: dict[tuple[str, bool], Any] = {}
        self.last_plan: Any = None  # see transfer.py
        self.idle_streams: list[Any] = []  # streams.py
        self.idle_rings: list[Any] = []  # staging.py
        self.edges_per_node: dict[tuple[bool, bool], float] = {}  # graph.py
        with cupy.cuda.Device(device) as selected:
            self.multiprocessors = int(selected.attributes["MultiProcessorCount"])
            self.lab_tables = cupy.asarray(
                np.concatenate([constants.LAB_CURVE, constants.LINEAR_LIGHT])
            )
            cupy.cuda.get_current_stream().synchronize()  # any stream may read them from now on

    def launch(
        self,
        kernel: str,
        grid: int | tuple[int, ...],
        threads: int,
        *arguments: Any,
        words: int = 0,
        other_bytes: int = 128,
    ) -> None:
        """Queue "file.function" on the current stream, with `words` of workspace for each block.

        The workspace is shared memory if it fits beside the kernel's `other_bytes`. If not, it is
        global memory, given as a last parameter called `spill`, which the caller leaves out.
        """
        stem, _, name = kernel.partition(".")
        blocks = grid if isinstance(grid, tuple) else (grid,)
        parameters = signature(stem, name)
        spill = 4 * words + other_bytes > SHARED_BYTES
        if parameters[-1].name == "spill":
            arguments += (self.xp.empty((blocks[0], words), np.int32) if spill else None,)
        elif spill:
            raise ValueError(f"{kernel} cannot hold {words} words")
        if len(arguments) != len(parameters) or min(blocks) < 1:
            raise TypeError(f"{kernel} was given {len(arguments)} arguments and the grid {blocks}")
        checked = tuple(map(self._checked, parameters, arguments))
        function = self._kernels.get((kernel, spill)) or self._compile(stem, name, spill)
        function(blocks, (threads,), checked, shared_mem=0 if spill else 4 * words)

    def _checked(self, parameter: Parameter, value: Array) -> Any:
        if parameter.array_type is None:
            return parameter.scalar(value)
        if value is None:
            return _NULL
        if not (
            isinstance(value, self.xp.ndarray)
            and value.dtype == parameter.array_type
            and value.flags.c_contiguous
            and value.data.device_id == self.device
        ):
            raise TypeError(
                f"{parameter.name} must be a contiguous {parameter.array_type} array "
                f"on GPU {self.device}"
            )
        return value

    def _compile(self, stem: str, name: str, spill: bool) -> Any:
        if (stem, spill) not in self._modules:
            self._modules[stem, spill] = self.xp.RawModule(
                code=read_source(stem), options=compile_options(spill)
            )
        function = self._modules[stem, spill].get_function(name)
        self._kernels[f"{stem}.{name}", spill] = function
        return function


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)
