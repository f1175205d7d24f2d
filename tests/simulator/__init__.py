"""Runs the CUDA backend without a GPU: its kernels on the CPU, and a strict stand-in for CuPy.

g++ compiles a `.cu` file against cpp/cuda.h, and every CUDA thread becomes a fiber. In checked
mode the compiler reports each memory access to cpp/checker.cpp, so a race is found from the
barriers that the kernel has, not from the order in which its threads happened to run. Mark an
intended race `volatile` on both sides.

It says nothing about speed, fused multiply-adds, the rounding of fast intrinsics, weak memory
ordering or device work that overlaps between streams.
"""

from .arrays import ndarray
from .build import CompileError
from .kernels import KernelError
from .machine import Machine, StreamError
from .namespace import SimulatedCuPy
from .vetting import real_cupy

__all__ = ["CompileError", "KernelError", "StreamError", "ndarray", "simulated_cupy"]


def simulated_cupy(*, checked=True, seed=0, edit=None, portable_switch=False):
    """A new stand-in for the `cupy` module, with two GPUs of its own.

    Parameters
    ----------
    checked : bool
        Raise `KernelError` for races, overruns, misaligned accesses, reads of unwritten memory
        and undefined behaviour. Without it, such a kernel can crash the process.
    seed : int
        The order of blocks, warps and lanes: 0 is forward, 1 reversed, any other shuffled.
    edit : callable, optional
        Changes CUDA source before it is compiled, to plant a bug.
    portable_switch : bool
        Switch between threads as on aarch64, whatever the processor.

    Returns
    -------
    SimulatedCuPy
        Beside CuPy's names it has `syncs` (the cause of each wait of the host), `launches` (each
        raw kernel's name), `array_operations` (how many kernels CuPy itself would have launched),
        `dlpack_imports` (the stream that was current at each `from_dlpack`) and `memory_limit`
        (the bytes that may be live on a device, or None).

    Examples
    --------
    >>> cupy = simulated_cupy()
    >>> int(cupy.arange(4).sum()), cupy.syncs
    (6, ['int'])
    """
    real_cupy()  # before a test can put the stand-in in its place
    return SimulatedCuPy(Machine(checked, seed, edit, portable_switch))
