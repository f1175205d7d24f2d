"""Loads a transformers model and runs it beside a backend. Importing this imports PyTorch.

Nothing here is specific to one architecture: a network is a subclass with a `forward` method.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array, to_host
from gpu_saliency.core.errors import ModelError
from gpu_saliency.core.threads import process_lock
from gpu_saliency.methods.semantic import network
from gpu_saliency.methods.semantic.extra import require_package


class PretrainedModel(ABC):
    """A model from a folder, on the GPU with index `device`, or on the CPU if that is None.

    `precision` is a torch dtype, by default the device's fastest. `options` go to transformers.
    """

    def __init__(
        self, folder: Path, device: int | None, precision: Any = None, **options: Any
    ) -> None:
        self.device = _torch_device(device)
        self.precision = precision or _fastest_precision(self.device)
        # The caller may have set another default device.
        with torch.device("cpu"), _limit_threads(network.torch_threads()):
            self.model = _load(folder, dtype=self.precision, **options).to(self.device)

    @abstractmethod
    def forward(self, images: Any) -> Sequence[Any]:
        """Map a tensor of N images on `device` to float32 tensors with N rows each."""

    def run(self, backend: Backend, images: Array) -> list[Array]:
        """Call `forward` with a backend's array, and return its outputs as that backend's arrays.

        On a GPU this only queues the work on the backend's stream, and copies nothing.
        """
        # Autocast is turned off so that a caller's setting cannot change the results.
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            if self.device.type == "cpu":
                return self._run_on_cpu(backend, images)
            return self._run_on_gpu(backend, images)

    def _run_on_cpu(self, backend: Backend, images: Array) -> list[Array]:
        # One image at a time fits the processor's cache, and gets the same bits in any batch.
        # One forward pass already uses every core, so passes run one after another.
        with process_lock("a network on the CPU"), _limit_threads(network.torch_threads()):
            outputs = [self.forward(image[None]) for image in torch.from_numpy(to_host(images))]
        return [backend.adopt(np.concatenate(rows)) for rows in zip(*outputs, strict=True)]

    def _run_on_gpu(self, backend: Backend, images: Array) -> list[Array]:
        # PyTorch works on CuPy's stream, so neither can reuse memory that the other still reads.
        with torch.cuda.device(self.device), torch.cuda.stream(self._torch_stream(backend)):
            try:
                return [backend.adopt(output) for output in self.forward(torch.from_dlpack(images))]
            except torch.OutOfMemoryError as error:
                # The engine retries with fewer images. Give PyTorch the memory that CuPy caches.
                backend.xp.get_default_memory_pool().free_all_blocks()
                raise MemoryError(str(error).partition(".")[0]) from None

    def _torch_stream(self, backend: Backend) -> Any:
        handle = backend.xp.cuda.get_current_stream().ptr
        if handle in (0, 1):  # CUDA has two handles for its default stream.
            return torch.cuda.default_stream(self.device)
        return torch.cuda.ExternalStream(handle, self.device)


def _load(folder: Path, **options: Any) -> Any:
    transformers = require_package("transformers")
    logging = transformers.utils.logging
    shows_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # Loading is quick, and every worker would draw its own bar.
    try:
        model, report = transformers.AutoModel.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
            **options,
        )
    except Exception as error:  # safetensors and transformers share no class of errors.
        raise ModelError(
            f"Cannot read the model in {folder} ({type(error).__name__}: {error}). "
            "Copy or download its files again."
        ) from error
    finally:
        if shows_progress:
            logging.enable_progress_bar()
    # transformers gives missing weights random values. A mask token is used only in training.
    if missing := sorted(key for key in report["missing_keys"] if "mask_token" not in key):
        raise ModelError(
            f"The model in {folder} lacks {len(missing)} weights, such as {missing[0]}."
        )
    return model.eval().requires_grad_(False)


def _torch_device(device: int | None) -> Any:
    if device is not None:
        if network.torch_runs_on(device):
            return torch.device("cuda", device)
        warnings.warn(
            f"PyTorch {torch.__version__} cannot use the GPU, so the network runs on the CPU, far "
            "more slowly. Install a build for this GPU and its driver: see docs/backends.md.",
            RuntimeWarning,
            stacklevel=1,
        )
    return torch.device("cpu")


def _fastest_precision(device: Any) -> Any:
    if device.type == "cuda":
        return torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    is_native = features.get("avx512_bf16") or features.get("amx_bf16")
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def _limit_threads(limit: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    if threads <= limit:
        yield
        return
    torch.set_num_threads(limit)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
