"""Chooses the stream for a call, and holds the checks that must run after its wait."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.core.arrays import Array, UserArray, is_tensor
from gpu_saliency.core.images import Images

T = TypeVar("T")
_PER_THREAD_STREAM = 2  # CUDA's handle for it


class Check(NamedTuple):
    """A table that `collect` downloads, and a function that may raise on seeing it."""

    table: Array
    verify: Callable[[NDArray[Any]], None]


# The checks of the call that this thread is in, or None outside a call.
checks: ContextVar[list[Check] | None] = ContextVar("checks", default=None)


@contextmanager
def lent(idle: list[T], make: Callable[[], T]) -> Iterator[T]:
    """Borrow an idle item or make one, so there are only as many as were ever in use at once."""
    try:
        item = idle.pop()
    except IndexError:
        item = make()
    try:
        yield item
    finally:
        idle.append(item)


@contextmanager
def working_on(gpu: Launcher, images: Images) -> Iterator[None]:
    # PyTorch may remember another device than CUDA's, and on leaving it would set that one.
    torch = _torch_cuda()
    torch_device = nullcontext() if torch is None else torch.device(gpu.device)
    with (
        torch_device,
        gpu.xp.cuda.Device(gpu.device),
        _stream_for(gpu, images) as stream,
        _entered(gpu, stream),
    ):
        outer = checks.set([])
        try:
            yield
        except BaseException as error:
            stream.synchronize()  # Queued work still uses memory that is about to be reused.
            if isinstance(error, MemoryError) and (torch := _torch_cuda()) is not None:
                torch.empty_cache()  # This helps the retry, since CuPy empties only its own pool.
            raise
        finally:
            checks.reset(outer)


@contextmanager
def _entered(gpu: Launcher, stream: Any) -> Iterator[None]:
    """Enter a stream, and restore the caller's even if it was chosen by `use`.

    By itself, CuPy goes back to the stream of the enclosing `with`.
    """
    previous = gpu.xp.cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        previous.use()


def _torch_cuda() -> Any:
    """Return `torch.cuda` if PyTorch is using a GPU, or else None."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None


@dataclass
class _IdleStream:
    """A stream, and the size of the largest batch that has run on it."""

    stream: Any
    images: int = 0
    pixels: int = 0


@contextmanager
def _lent_stream(gpu: Launcher, images: Images) -> Iterator[Any]:
    """CuPy pools memory by stream, so a stream for each thread would leak a batch's worth."""
    count, pixels = len(images), int(images.sizes.prod(axis=1).sum())
    with lent(gpu.idle_streams, lambda: _IdleStream(gpu.xp.cuda.Stream(non_blocking=True))) as idle:
        if count > idle.images or pixels > idle.pixels:
            # The pool's blocks are too small for this batch, and would pile up beside new ones.
            idle.images, idle.pixels = max(count, idle.images), max(pixels, idle.pixels)
            gpu.last_plan = None  # Its small arrays may keep a large block from being freed.
            gpu.xp.get_default_memory_pool().free_all_blocks(idle.stream)
        yield idle.stream


def _stream_for(gpu: Launcher, images: Images) -> AbstractContextManager[Any]:
    """Return the caller's stream for device arrays, and a non-blocking one for host arrays."""
    cuda = gpu.xp.cuda
    on_device = list(images.on_devices())
    if not on_device:
        return _lent_stream(gpu, images)
    if not all(map(is_tensor, on_device)):
        return nullcontext(cuda.get_current_stream())
    # CuPy reuses a dropped map's memory on the stream that made it, so that must be the one on
    # which PyTorch may still be reading it.
    return nullcontext(_torch_stream(gpu))


def _torch_stream(gpu: Launcher) -> Any:
    # 1 names the default stream whatever CuPy's settings.
    handle = sys.modules["torch"].cuda.current_stream(gpu.device).cuda_stream or 1
    return gpu.xp.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def from_tensor(gpu: Launcher, tensor: UserArray) -> Array:
    """View a tensor in CuPy, whose current stream then waits for whatever is still writing it."""
    tensor, stream = tensor.detach(), gpu.xp.cuda.get_current_stream()
    if stream.ptr != _PER_THREAD_STREAM:
        return gpu.xp.from_dlpack(tensor)
    # PyTorch refuses to order this stream itself; -1 tells it not to try.
    stream.wait_event(_torch_stream(gpu).record())
    unordered = SimpleNamespace(
        __dlpack_device__=tensor.__dlpack_device__,
        __dlpack__=lambda stream, **options: tensor.__dlpack__(stream=-1, **options),
    )
    return gpu.xp.from_dlpack(unordered)
