"""DINOv2 (Oquab et al., TMLR 2024) in PyTorch. Importing this module imports PyTorch.

transformers reads the weights. The forward pass is our own, because theirs returns attention only
by giving up the fused kernel, and resamples the position embeddings for every batch.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array, to_host
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.errors import ModelError
from gpu_saliency.methods.semantic import network
from gpu_saliency.methods.semantic.extra import require_package
from gpu_saliency.methods.semantic.network import Description

# ImageNet's, in levels of 8 bits.
_PIXEL_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_PIXEL_DEVIATION = 255 * np.array([0.229, 0.224, 0.225])
_MIDDLE = 0.75  # of the blocks

_cpu_turn = threading.Lock()  # One pass fills the cores.


class Dinov2:
    def __init__(self, folder: Path, device: int | None, precision: Any = None) -> None:
        """Load onto a GPU or CPU. `precision`, for the products, defaults to the fastest."""
        self._device = _torch_device(device)
        self.precision = precision or _fastest_precision(self._device)
        # bfloat16 is too coarse for the sum that runs through all the blocks.
        self._sums = torch.float32 if self.precision == torch.bfloat16 else self.precision
        with torch.device("cpu"):  # whatever the caller's default is
            model = _read(folder).to(self._device)
        self.patch_side: int = model.config.patch_size
        self._embeddings, self._norm = model.embeddings, model.layernorm.to(self._sums)
        self._blocks = [
            _Block(layer, model.config.num_attention_heads, self.precision, self._sums)
            for layer in model.encoder.layer
        ]
        projection = self._embeddings.patch_embeddings.projection
        weights = projection.weight.permute(0, 2, 3, 1)  # as a patch's pixels lie in memory
        self._projection = weights.flatten(1).to(self._sums)
        self._gains, self._offsets = (
            torch.tensor(values, dtype=self._sums, device=self._device)
            for values in (1 / _PIXEL_DEVIATION, -_PIXEL_MEAN / _PIXEL_DEVIATION)
        )
        self._blanks: dict[int, Any] = {}
        self._finish()

    def describe(self, backend: Backend, squares: Array) -> Description:
        if self._device.type == "cpu":
            # One at a time stays in the cache, and gives an image the same bits in any batch.
            with _cpu_turn, _at_most_threads(cpu_threads()):
                each = [self.forward(one[None]) for one in torch.from_numpy(to_host(squares))]
            return Description(*(backend.adopt(np.concatenate(p)) for p in zip(*each, strict=True)))
        # On one stream, neither library can reuse memory that the other has yet to read.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream_of(backend)):
            try:
                return Description(*map(backend.adopt, self.forward(torch.from_dlpack(squares))))
            except torch.OutOfMemoryError as error:
                backend.xp.get_default_memory_pool().free_all_blocks()  # for the smaller retry
                raise MemoryError(str(error).partition(".")[0]) from None

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def forward(self, squares: Any) -> Description:
        """Describe a tensor of squares in tensors."""
        images, side = squares.shape[:2]
        across = side // self.patch_side
        patches = squares.unflatten(2, (across, -1)).unflatten(1, (across, -1)).transpose(2, 3)
        with torch.autocast(self._device.type, enabled=False):  # whatever the caller has on
            pixels = torch.addcmul(self._offsets, patches, self._gains)
            tokens = self._blank(side).repeat(images, 1, 1)
            own = slice(-across * across, None)  # The class token and any registers come first.
            tokens[:, own] += functional.linear(pixels.flatten(3).flatten(1, 2), self._projection)
            for number, block in enumerate(self._blocks, 1):
                queries, keys = block.update(tokens)
                if number == round(_MIDDLE * len(self._blocks)):
                    middle = self._read_out(tokens, own)
            last = self._read_out(tokens, own)
            scores = (queries[:, :, :1] * keys).sum(3, dtype=torch.float32) / keys.shape[3] ** 0.5
            attention = scores.softmax(2)[:, :, own].mean(1, keepdim=True)
            cosines, lengths = (torch.stack([middle[i], last[i]], 1) for i in (1, 2))
            return Description(middle[0], last[0], attention, cosines, lengths)

    def _read_out(self, tokens: Any, own: slice) -> tuple[Any, Any, Any]:
        """Return the patches' directions, their cosines to the class token, and their lengths."""
        directions = functional.normalize(self._norm(tokens).float(), dim=2)
        patches = directions[:, own].contiguous()
        lengths = torch.linalg.vector_norm(tokens[:, own], dim=2, dtype=torch.float32)
        return patches, torch.linalg.vecdot(patches, directions[:, :1]), lengths

    def _blank(self, side: int) -> Any:
        """Return the tokens of a square of zeros: positions, biases and the leading tokens."""
        if side not in self._blanks:
            zeros = torch.zeros((1, 3, side, side), device=self._device)
            blank = self._embeddings(zeros).to(self._sums)
            self._finish()
            self._blanks[side] = blank
        return self._blanks[side]

    def _finish(self) -> None:
        """Wait for what was just made, so that any stream may read it."""
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()

    def _stream_of(self, backend: Backend) -> Any:
        handle = backend.xp.cuda.get_current_stream().ptr
        if handle in (0, 1):  # CUDA's two names for the default stream
            return torch.cuda.default_stream(self._device)
        return torch.cuda.ExternalStream(handle, self._device)


class _Block:
    """A transformer block with one product for queries, keys and values, and no layer scales."""

    def __init__(self, layer: Any, heads: int, precision: Any, sums: Any) -> None:
        *inputs, output = _linear_layers(layer.attention)
        _fold(layer.layer_scale1.lambda1, output)
        _fold(layer.layer_scale2.lambda1, _linear_layers(layer.mlp)[-1])
        self._heads, self._precision = heads, precision
        self._weight = torch.cat([linear.weight for linear in inputs]).to(precision)
        biases = [linear.bias for linear in inputs if linear.bias is not None]
        self._bias = torch.cat(biases).to(precision) if biases else None
        self._output, self._mlp = output.to(precision), layer.mlp.to(precision)
        self._first_norm, self._second_norm = layer.norm1.to(sums), layer.norm2.to(sums)

    def update(self, tokens: Any) -> tuple[Any, Any]:
        """Add to (N, T, C) tokens in place. Return the (N, heads, T, depth) queries and keys."""
        normal = self._first_norm(tokens).to(self._precision)
        fused = functional.linear(normal, self._weight, self._bias)
        queries, keys, values = fused.unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values)
        tokens += self._output(mixed.transpose(1, 2).flatten(2))
        tokens += self._mlp(self._second_norm(tokens).to(self._precision))
        return queries, keys


def _linear_layers(module: Any) -> list[Any]:
    """List them by their order, which outlasts their names in transformers."""
    return [part for part in module.modules() if isinstance(part, torch.nn.Linear)]


def _fold(scales: Any, linear: Any) -> None:
    # Not in place: the weights may be a mapping of the file.
    linear.weight.data = linear.weight * scales[:, None]
    linear.bias.data = linear.bias * scales


def _read(folder: Path) -> Any:
    transformers = require_package("transformers")
    logging = transformers.utils.logging
    shows_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # It takes a moment, and each worker would draw a bar.
    try:
        model, report = transformers.AutoModel.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
    except Exception as error:  # safetensors and transformers share no class of errors.
        raise ModelError(
            f"Cannot read the model in {folder} ({type(error).__name__}: {error}). "
            "Copy or download its files again."
        ) from error
    finally:
        if shows_progress:
            logging.enable_progress_bar()
    # transformers fills in what is missing at random.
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
            "more slowly. Install a build of PyTorch for this GPU and this machine's CUDA.",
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
def _at_most_threads(most: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    if threads <= most:
        yield
        return
    torch.set_num_threads(most)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
