"""Images onto the GPU and into one buffer, and results off it."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.cuda import staging, streams
from gpu_saliency.backends.cuda.launcher import DeviceArray, Launcher
from gpu_saliency.backends.tables import Batch, lay_out, whole_windows
from gpu_saliency.core.arrays import Array, UserArray, is_on_device, is_tensor, to_host
from gpu_saliency.core.images import Arrays, Images

# The PixelType and the Source of transfer.cu.
_PIXEL_TYPES = [np.dtype(name) for name in ("uint8", "bool", "uint16", "f2", "f4", "f8")]
_SOURCE = np.dtype([("address", "i8"), ("strides", "i8", 3), ("channels", "i8"), ("type", "i8")])
# A block's share of pixels must repay loading the Lab tables, yet leave enough blocks to balance.
_SHARE_PIXELS = 2**13, 2**16
_SHARES_PER_MULTIPROCESSOR = 8


def load(gpu: Launcher, images: Images) -> Batch:
    host_layout = lay_out(images)
    layout, windows, shares = _plan(gpu, host_layout)
    status = gpu.xp.zeros(len(host_layout), np.int32)
    if images.on_host and all(map(_is_packed_rgb, images.blocks)):
        pixels = staging.upload(gpu, images.blocks)
        return Batch(pixels, None, layout, host_layout, windows, status, shares)

    blocks = images.blocks
    if len(blocks) == 1 or not images.is_alike or images.on_host:
        blocks = _adopt_all(gpu, blocks)
    if len(blocks) == 1 and _is_packed_rgb(blocks[0]) and blocks[0].data.ptr % 16 == 0:
        return Batch(blocks[0].reshape(-1), None, layout, host_layout, windows, status, shares)

    sources = _sources(gpu, blocks, images.shapes[:, 2])
    count = int((host_layout[:, 1] * host_layout[:, 2]).sum())
    has_alpha = bool((sources["channels"] % 2 == 0).any())
    alpha = gpu.xp.empty(count, np.uint8) if has_alpha else None
    pixels = gpu.xp.empty(3 * count, np.uint8)
    batch = Batch(pixels, alpha, layout, host_layout, windows, status, shares)
    _unpack(gpu, sources, batch)
    return batch


def _plan(gpu: Launcher, host_layout: Array) -> tuple[Array, Array, Array]:
    """Upload the layout, the whole windows and the shares, unless the last call had the same."""
    last = gpu.last_plan
    if last is not None and last[0] == host_layout.tobytes():
        return last[1], last[2], last[3]
    pixels = host_layout[:, 1] * host_layout[:, 2]
    even_share = int(pixels.sum()) // (gpu.multiprocessors * _SHARES_PER_MULTIPROCESSOR)
    counts = -(-pixels // min(max(even_share, _SHARE_PIXELS[0]), _SHARE_PIXELS[1]))
    image = np.repeat(np.arange(len(counts)), counts)
    index = np.arange(len(image)) - (np.cumsum(counts) - counts)[image]
    shares = np.column_stack([image, index, counts[image]]).astype(np.int32)
    upload = gpu.xp.asarray
    return upload(host_layout), upload(whole_windows(host_layout)), upload(shares)


def _is_packed_rgb(block: Array) -> bool:
    return bool(block.dtype == np.uint8 and block.shape[-1] == 3 and block.flags.c_contiguous)


def adopt(gpu: Launcher, array: UserArray) -> Array:
    if is_on_device(array):
        return streams.from_tensor(gpu, array) if is_tensor(array) else array
    array = to_host(array)
    if array.nbytes <= staging.BUFFER_BYTES:
        return gpu.xp.asarray(array)
    return staging.upload(gpu, [array]).view(array.dtype).reshape(array.shape)


def _adopt_all(gpu: Launcher, blocks: list[Array]) -> list[Array]:
    """Return CuPy arrays. Those from the host go up together, each in its own order in memory."""
    adopted = [block if isinstance(block, np.ndarray) else adopt(gpu, block) for block in blocks]
    on_host = [index for index, block in enumerate(blocks) if isinstance(block, np.ndarray)]
    if not on_host:
        return adopted
    on_host.sort(key=lambda index: -blocks[index].itemsize)  # which keeps each aligned
    orders = [_MemoryOrder(blocks[index]) for index in on_host]
    flat, start = staging.upload(gpu, [order.stored for order in orders]), 0
    for index, order in zip(on_host, orders, strict=True):
        adopted[index] = order.restore(flat[start : (start := start + order.stored.nbytes)])
    return adopted


class _MemoryOrder:
    """Uploads an array in the order in which it lies in memory, and restores its axes on the GPU.

    The host would take 50 times as long to reorder planar pixels, or BGR seen as `[..., ::-1]`.
    """

    def __init__(self, block: NDArray[Any]) -> None:
        self._step = -1 if block.strides[-1] < 0 else 1
        self._is_planar = block.shape[-1] > 1 and abs(block.strides[-1]) > abs(block.strides[-2])
        forward = block[..., :: self._step]
        self.stored = forward.swapaxes(-1, -2).swapaxes(-2, -3) if self._is_planar else forward

    def restore(self, uploaded: Array) -> Array:
        block = uploaded.view(self.stored.dtype).reshape(self.stored.shape)
        block = block.swapaxes(-2, -3).swapaxes(-1, -2) if self._is_planar else block
        return block[..., :: self._step]


def _sources(gpu: Launcher, blocks: list[Array], channels: NDArray[np.int64]) -> NDArray[Any]:
    """Describe one stack, or a list of CuPy arrays or of tensors, with no Python for each."""
    given = list(map(attrgetter("dtype"), blocks))
    examples = dict(zip(given, blocks, strict=True))
    types = {key: _PIXEL_TYPES.index(adopt(gpu, block).dtype) for key, block in examples.items()}
    sources = np.empty(len(channels), _SOURCE)
    sources["channels"] = channels
    sources["type"] = np.fromiter(map(types.get, given), np.int64)
    if is_tensor(blocks[0]):
        addresses = map(methodcaller("data_ptr"), blocks)
        steps = chain.from_iterable(map(methodcaller("stride"), blocks))
        units = np.array([dtype.itemsize for dtype in _PIXEL_TYPES])[sources["type"], None]
    else:
        addresses = map(attrgetter("data.ptr"), blocks)
        steps = chain.from_iterable(map(attrgetter("strides"), blocks))
        units = np.ones((1, 1), np.int64)
    strides = np.fromiter(steps, np.int64).reshape(len(blocks), -1) * units
    sources["address"], sources["strides"] = np.fromiter(addresses, np.int64), strides[:, -3:]
    if blocks[0].ndim == 4:
        sources["address"] += strides[0, 0] * np.arange(len(sources))
    return sources


def _unpack(gpu: Launcher, host_sources: NDArray[Any], batch: Batch) -> None:
    xp, images = gpu.xp, len(batch)
    sources = xp.asarray(host_sources.view(np.int64).reshape(images, -1))
    levels = None
    if (host_sources["type"] == _PIXEL_TYPES.index(np.dtype(np.uint16))).any():
        levels = xp.empty((images, 3), np.uint32)
        gpu.launch("transfer.choose_levels", images, 256, sources, batch.layout, levels)
    lightness = None if batch.alpha is None else xp.zeros(images, np.uint64)
    gpu.launch(
        "transfer.unpack", len(batch.shares), 256,
        sources, levels, batch.layout, batch.shares,
        batch.pixels, batch.alpha, lightness, batch.status,
    )  # fmt: skip
    if batch.alpha is not None:
        gpu.launch(
            "transfer.lay_over_matte", len(batch.shares), 256,
            batch.layout, batch.shares, batch.alpha, lightness, batch.pixels,
        )  # fmt: skip


def room_for_maps(gpu: Launcher, images: Images, dtype: str) -> Arrays:
    """Pinned memory is scarce, so maps get it only where the caller works in it too."""
    with gpu.xp.cuda.Device(gpu.device), suppress(MemoryError):
        if images.is_stack and staging.is_pinned(gpu, images.arrays):
            return staging.pinned(gpu, images.arrays.shape[:3], dtype)
    return images.room_for_maps(dtype)


def collect(
    gpu: Launcher, images: Images, batch: Batch, maps: Array | None, tables: Sequence[Array]
) -> tuple[Arrays, list[Array]]:
    checks = streams.checks.get() or []
    arriving = [_request(gpu, table) for table in (*tables, *(check.table for check in checks))]
    if maps is not None and images.on_host:
        parts = _download_maps(gpu, images, maps)
    else:
        parts = None if maps is None else _split(gpu, images, maps)
        gpu.xp.cuda.get_current_stream().synchronize()
    # The layout's upload has now finished, so a call on another stream may reuse it.
    gpu.last_plan = batch.host_layout.tobytes(), batch.layout, batch.windows, batch.shares
    for check, table in zip(checks, arriving[len(tables) :], strict=True):
        check.verify(table)
    return parts, [np.require(table, requirements="O") for table in arriving[: len(tables)]]


def _request(gpu: Launcher, table: DeviceArray) -> Array:
    """Queue a download. Only a small one may take pinned memory, which is never given back."""
    new = partial(staging.pinned, gpu) if table.nbytes <= staging.BUFFER_BYTES else np.zeros
    return table.get(out=new(table.shape, table.dtype), blocking=False)


def _download_maps(gpu: Launcher, images: Images, maps: Array) -> Arrays:
    if not images.is_stack:
        parts = [np.empty(shape, maps.dtype) for shape in images.shapes[:, :2].tolist()]
        staging.download(gpu, maps, parts)
        return parts
    stack = room_for_maps(gpu, images, str(maps.dtype)) if images.room is None else images.room
    staging.download(gpu, maps, [stack])
    return stack


def _split(gpu: Launcher, images: Images, maps: UserArray) -> Arrays:
    """View maps as the images' kind of array, in whichever way costs its library least for each."""
    if images.is_alike and is_tensor(images.blocks[0]):
        # Outside the call's stream, this would make PyTorch's wait for CuPy's default one.
        maps = sys.modules["torch"].from_dlpack(maps)
    if images.is_stack:
        return images.split(maps)
    heights, widths, _ = images.shapes.T
    firsts = np.cumsum(heights * widths) - heights * widths
    shapes = zip(heights.tolist(), widths.tolist(), strict=True)
    if is_tensor(maps):
        strides = ((width, 1) for width in widths.tolist())
        return list(map(maps.as_strided, shapes, strides, firsts.tolist()))
    view, dtype, start = gpu.xp.ndarray, maps.dtype, maps.data
    offsets = (firsts * maps.itemsize).tolist()
    return [view(shape, dtype, start + at) for shape, at in zip(shapes, offsets, strict=True)]
