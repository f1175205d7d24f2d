"""What the NVIDIA driver reports. Asking it directly is quick, and works without CuPy."""

import ctypes
import sys

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_STUB_LIBRARY = 34  # CUDA_ERROR_STUB_LIBRARY: a toolkit's placeholder for the driver


def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def driver_version() -> int | None:
    """Return the newest CUDA that the driver supports, such as 13000, or None with no driver."""
    library, version = _library(), ctypes.c_int()
    if library is None or library.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return version.value


def gpu_is_present() -> bool:
    """Say whether there is a GPU to try, even if it may turn out not to work."""
    library = _library()
    return library is not None and library.cuInit(0) not in (_NO_DEVICE, _STUB_LIBRARY)


def gpu_count() -> int:
    """Count the visible GPUs. This starts CUDA, so a later fork cannot use them."""
    library, count = _library(), ctypes.c_int()
    if library is not None and library.cuInit(0) == 0:
        library.cuDeviceGetCount(ctypes.byref(count))
    return count.value
