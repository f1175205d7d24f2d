import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, PngImagePlugin

from gpu_saliency.io.png import encode_png, read_software

SHAPES = st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(np.uint8, SHAPES), st.booleans())
def test_pillow_reads_back_the_pixels_and_the_text(pixels, transposed):
    pixels = pixels.swapaxes(0, 1) if transposed else pixels
    content = encode_png(pixels, "some text")
    Image.open(io.BytesIO(content)).verify()
    image = Image.open(io.BytesIO(content))
    assert image.mode == ["L", "LA", "RGB", "RGBA"][pixels.shape[2] - 1]
    assert image.text == {"Software": "some text"}
    np.testing.assert_array_equal(np.atleast_3d(image), pixels)
    assert read_software(content) == "some text"


def test_other_files_have_no_text():
    info, file = PngImagePlugin.PngInfo(), io.BytesIO()
    info.add_text("Title", "some text")
    Image.new("L", (3, 3)).save(file, "PNG", pnginfo=info)
    assert [read_software(head) for head in (file.getvalue(), b"", b"\x89PNG")] == [""] * 3
