"""Small videos with known content, written and read with PyAV alone."""

from fractions import Fraction

import numpy as np
import pytest

av = pytest.importorskip("av")

RED, GREY = (200, 40, 30), (130, 140, 150)
# Without this, x264's output depends on what the heap held.
REPEATABLE = {"x264-params": "cpu-independent=1"}


def square(left, top, side=24, size=(96, 64)):
    picture = np.full((size[1], size[0], 3), GREY, np.uint8)
    picture[top : top + side, left : left + side] = RED
    return picture


def moving_square(count):
    return [square(12 + 3 * index, 20) for index in range(count)]


def write_clip(
    path, pictures, codec="libx264", times=None, *, turn=None, container=None, **settings
):
    """Write arrays or frames, at 25 a second by default. `turn` is (quarter turns, mirrored)."""
    frames = [
        av.VideoFrame.from_ndarray(one, "rgba" if one.shape[2] == 4 else "rgb24")
        if isinstance(one, np.ndarray)
        else one
        for one in pictures
    ]
    tick = Fraction(1, 25 if times is None else 1000)
    options = {"fflags": "+bitexact", **(container or {})}  # no random identifiers
    with av.open(str(path), "w", container_options=options) as output:
        stream = output.add_stream(codec, 25, width=frames[0].width, height=frames[0].height)
        for name, value in {"time_base": tick, "thread_count": 1, **settings}.items():
            setattr(stream.codec_context, name, value)
        if codec == "libx264":
            stream.codec_context.options = REPEATABLE | stream.codec_context.options
        if turn:
            stream.set_display_rotation(90 * turn[0], hflip=turn[1])
        for index, frame in enumerate(frames):
            frame.pts = index if times is None else round(times[index] / tick)
            frame.time_base = tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def decode(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def flat_frame(pix_fmt, codes, tags):
    frame = av.VideoFrame(32, 32, pix_fmt)
    dtype = np.dtype("<u2" if "10" in pix_fmt else "u1")
    for plane, code in zip(frame.planes, codes, strict=True):
        plane.update(np.full(plane.buffer_size // dtype.itemsize, round(code), dtype))
    for name, value in tags.items():
        setattr(frame, name, value)
    return frame


def noisy(pictures, sigma=4):
    noise = np.random.default_rng(0).normal(0, sigma, np.shape(pictures))
    return list(np.clip(pictures + noise, 0, 255).astype(np.uint8))


def lossless(tmp_path, pictures, times=None):
    return write_clip(tmp_path / "a.mkv", pictures, "ffv1", times, pix_fmt="bgr0")
