"""Loads a transformers model and runs it beside a backend. Importing this imports PyTorch.

Nothing here is specific to one architecture: a network is a small subclass.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array, to_host
from gpu_saliency.core.errors import ModelError
from gpu_saliency.core.threads import process_lock
from gpu_saliency.methods.networks import runtime
from gpu_saliency.methods.networks.extra import require_package

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PretrainedModel:
    """A model from a folder, on the GPU with index `device`, or on the CPU if that is None.

    `precision` is a torch dtype, by default the device's fastest. `options` go to transformers.
    """

    model_class = "AutoModel"  # its name in transformers

    def __init__(
        self, folder: Path, device: int | None, precision: Any = None, **options: Any
    ) -> None:
        self.device = _torch_device(device)
        self.precision = precision or _fastest_precision(self.device)
        # The caller may have set another default device.
        with torch.device("cpu"), _limit_threads(runtime.torch_threads()):
            model = _load(self.model_class, folder, dtype=self.precision, **options)
            self.model = model.to(self.device)
        self._mean, self._std = (
            torch.tensor([255 * v for v in values], dtype=torch.float32, device=self.device)
            for values in (_IMAGENET_MEAN, _IMAGENET_STD)
        )

    @contextmanager
    def running(self, backend: Backend) -> Iterator[None]:
        """Set PyTorch up for this model. On a GPU, its work is queued on the backend's stream."""
        # Autocast is turned off so that a caller's setting cannot change the results.
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            if self.device.type == "cpu":
                # One forward pass already uses every core, so passes run one after another.
                with process_lock("a network on the CPU"), _limit_threads(runtime.torch_threads()):
                    yield
                return
            # PyTorch works on CuPy's stream, so neither can reuse memory that the other reads.
            with torch.cuda.device(self.device), torch.cuda.stream(self._torch_stream(backend)):
                try:
                    yield
                except torch.OutOfMemoryError as error:
                    # The engine retries with fewer images. Give PyTorch what CuPy caches.
                    backend.xp.get_default_memory_pool().free_all_blocks()
                    raise MemoryError(str(error).partition(".")[0]) from None

    def passes(self, images: Array) -> Sequence[Any]:
        """View a backend's images as tensors on `device`, one for each forward pass."""
        if self.device.type == "cpu":
            # One image at a time fits the processor's cache, and gets the same bits in any batch.
            return torch.from_numpy(to_host(images)).split(1)
        return [torch.from_dlpack(images)]

    def normalized(self, images: Any) -> Any:
        """Turn (N, H, W, 3) uint8 into the (N, 3, H, W) that models trained on ImageNet take."""
        return ((images - self._mean) / self._std).to(self.precision).permute(0, 3, 1, 2)

    def _torch_stream(self, backend: Backend) -> Any:
        handle = backend.xp.cuda.get_current_stream().ptr
        if handle in (0, 1):  # CUDA has two handles for its default stream.
            return torch.cuda.default_stream(self.device)
        return torch.cuda.ExternalStream(handle, self.device)


def _load(model_class: str, folder: Path, **options: Any) -> Any:
    transformers = require_package("transformers")
    logging = transformers.utils.logging
    shows_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # Loading is quick, and every worker would draw its own bar.
    try:
        model, report = getattr(transformers, model_class).from_pretrained(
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
        if runtime.torch_runs_on(device):
            return torch.device("cuda", device)
        warnings.warn(
            f"PyTorch {torch.__version__} cannot use the GPU, so the network runs on the CPU, far "
            "more slowly. Install a build for this GPU and its driver: see docs/install.md.",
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
