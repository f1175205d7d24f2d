"""Numbers that define the operations. CUDA kernels get the upper-case scalars as macros."""

import numpy as np

# Lab is computed in integers from two tables, so that every backend gets the same bits.
WHITE_INDEX = 16_000  # white's index in LAB_CURVE, which with a histogram fits 48 KB on a GPU
XYZ_SHIFT = 16
CURVE_BITS = 15  # fractional bits of the "opponent" values f(Y), f(X) - f(Y) and f(Y) - f(Z)
LAB_UNITS = 8  # steps of a working image's value in one Lab unit
CHROMA_OFFSET = 128  # added to a working image's a and b, to keep them positive
BIN_SHIFT = 24  # fractional bits of the factor that turns an opponent value into a histogram bin
COLOR_UNITS = 128  # steps of a bin's colour in one Lab unit; squared distances fit 31 bits

SURROUND_LEVELS = 32
SURROUND_LEAST_RANGE = 8 * LAB_UNITS  # A narrower channel is only noise, so it is not stretched.

GEODESIC_REACH = 5.0  # in sigmas; the weight there is 4e-6
SOLVER_TOLERANCE = 2e-6
LEAST_SPAN = 1e-5  # `stretch` takes a row for constant if its range is this share of its magnitude.


def _linear_light() -> np.ndarray:
    encoded = np.arange(256) / 255
    linear = np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)
    return np.asarray(np.rint(linear * 4 * WHITE_INDEX), np.uint16)


def _lab_curve() -> np.ndarray:
    # The table is padded to whole 16-byte loads.
    ratio = np.minimum(np.arange(WHITE_INDEX + 8) / WHITE_INDEX, 1)
    curve = np.where(ratio > 0.008856, np.cbrt(ratio), 7.787 * ratio + 16 / 116)
    return np.asarray(np.rint(curve * 2**CURVE_BITS), np.uint16)


LINEAR_LIGHT = _linear_light()
LAB_CURVE = _lab_curve()
# sRGB to XYZ over the D65 white. Each row sums to 2^14, so a grey has a = b = 0 exactly.
XYZ_MATRIX = np.array([[7110, 6164, 3110], [3484, 11717, 1183], [291, 1794, 14299]], np.int32)
LAB_GAINS = np.array([116, 500, 200], np.int32)

# Eq. 10 of FASA: the width, height, x and y of salient objects.
PRIOR_MEAN = np.array([0.5555, 0.6449, 0.0002, 0.0063])
PRIOR_COVARIANCE = np.array(
    [
        [0.0231, -0.0010, 0.0001, -0.0002],
        [-0.0010, 0.0246, 0.0, 0.0],
        [0.0001, 0.0, 0.0115, 0.0003],
        [-0.0002, 0.0, 0.0003, 0.0080],
    ]
)
PRIOR_PRECISION = np.linalg.inv(PRIOR_COVARIANCE)
