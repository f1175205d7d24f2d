"""Compress the highlights of HDR10 into the range that ordinary video shows."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from av import VideoFrame

# The constants of the PQ curve, from SMPTE ST 2084.
_M1, _M2, _C1, _C2, _C3 = 0.1593017578125, 78.84375, 0.8359375, 18.8515625, 18.6875
# FFmpeg turns this luminance, 203 of PQ's 10,000 nits, into white, and clips what is brighter.
_WHITE = 203 / 10_000
_KNEE = 0.4  # Light up to this fraction of white is left as it is.
_BLACK_CODE, _CODE_RANGE = 64, 876  # of 10-bit luma in limited range


def compress_highlights(frame: "VideoFrame") -> None:
    """Tone-map the luma of a PQ frame in place. The frame is 10-bit YUV in limited range.

    PQ is nearly logarithmic, so lowering luma alone dims a colour and keeps its hue. FFmpeg's own
    tone mapping also darkens the midtones, by a quarter if a file states no peak.
    """
    frame.make_writable()
    luma = np.frombuffer(memoryview(frame.planes[0]), "<u2")
    _luma_table().take(luma, out=luma, mode="clip")


@functools.cache
def _luma_table() -> NDArray[np.uint16]:
    """Map each code to a new one, by Reinhard's curve above the knee."""
    root = ((np.arange(1024) - _BLACK_CODE) / _CODE_RANGE).clip(0, 1) ** (1 / _M2)
    light = (np.maximum(root - _C1, 0) / (_C2 - _C3 * root)) ** (1 / _M1) / _WHITE
    excess = np.maximum(light - _KNEE, 0)
    power = ((np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))) * _WHITE) ** _M1
    signal = ((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2
    codes: NDArray[np.uint16] = np.rint(_BLACK_CODE + _CODE_RANGE * signal).astype("<u2")
    return codes
