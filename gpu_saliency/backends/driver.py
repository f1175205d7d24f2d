"""What the NVIDIA driver reports. Asking it directly is quick, and works without CuPy."""

import ctypes
import sys

_NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED: what a forked child gets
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


def problem_with(device: int) -> str | None:
    """Return why this process cannot use a GPU and how to fix that, or None if it can."""
    library = _library()
    code = _STUB_LIBRARY if library is None else library.cuInit(0)
    if code == _STUB_LIBRARY:
        return (
            "no NVIDIA driver was found. Install one (a container also needs --gpus), "
            "or use the auto backend"
        )
    if code == _NOT_INITIALIZED:
        return (
            "CUDA did not start, as happens in a process forked from one that has used it. Start "
            "workers with the spawn method, such as DataLoader(multiprocessing_context='spawn')"
        )
    if code not in (0, _NO_DEVICE):
        return f"the driver failed to start, with CUDA error {code}. Check that nvidia-smi works"
    if device >= (count := gpu_count()):
        return (
            f"the driver sees {count} GPU{'' if count == 1 else 's'}, numbered from 0. "
            "Check CUDA_VISIBLE_DEVICES and nvidia-smi"
        )
    return None


def gpu_count() -> int:
    """Count the visible GPUs. This starts CUDA, so a later fork cannot use them."""
    library, count = _library(), ctypes.c_int()
    if library is not None and library.cuInit(0) == 0:
        library.cuDeviceGetCount(ctypes.byref(count))
    return count.value
