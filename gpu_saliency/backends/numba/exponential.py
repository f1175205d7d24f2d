"""An exponential that LLVM can vectorise, which a call to the C library is not."""

import math
from typing import Any

import numpy as np

from gpu_saliency.backends.numba.compiler import inlined
from gpu_saliency.backends.numba.lanes import greater

_LOG2_E = np.float32(math.log2(math.e))
_LEAST_POWER = np.float32(-127)  # 2 to this power has the float32 bits of 0.
# The Taylor series of 2^x, highest power first. For |x| <= 1/2, it is as exact as float32.
_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(7, -1, -1))


@inlined
def decay(x: Any) -> Any:
    """Return exp(-x) for a float32 above -88. NaN stays NaN."""
    power = greater(-x * _LOG2_E, _LEAST_POWER)
    whole = np.rint(greater(_LEAST_POWER, power))
    fraction = np.float32(0)
    for coefficient in _SERIES:
        fraction = fraction * (power - whole) + coefficient
    return fraction * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
