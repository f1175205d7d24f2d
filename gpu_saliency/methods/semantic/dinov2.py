"""Patch features from transformers' DINOv2 (Oquab et al., TMLR 2024). This imports PyTorch."""

from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.networks.extra import require_package
from gpu_saliency.methods.networks.pretrained import PretrainedModel
from gpu_saliency.methods.semantic.network import PatchFeatures

_MIDDLE_DEPTH = 0.75  # The "middle" tokens are read after this fraction of the blocks.
_ATTENTION_NAME = "gpu_saliency_class_row"


class Dinov2(PretrainedModel):
    def __init__(self, folder: Path, device: int | None, precision: Any = None) -> None:
        require_package("transformers").AttentionInterface.register(_ATTENTION_NAME, _attention)
        super().__init__(folder, device, precision, attn_implementation=_ATTENTION_NAME)
        self.patch_side: int = self.model.config.patch_size

    def extract_features(self, backend: Backend, squares: Array) -> PatchFeatures:
        with self.running(backend):
            fields = zip(*map(self.forward, self.passes(squares)), strict=True)
            joined = (parts[0] if len(parts) == 1 else torch.cat(parts) for parts in fields)
            return PatchFeatures(*map(backend.adopt, joined))

    def forward(self, images: Any) -> PatchFeatures:
        """Take (N, side, side, 3) uint8 images, and return their features as tensors."""
        pixels = self.normalized(images)
        outputs = self.model(pixels, output_hidden_states=True, output_attentions=True)
        # The class token and any registers come before the patches.
        patches = slice(-((images.shape[1] // self.patch_side) ** 2), None)
        middle_depth = round(_MIDDLE_DEPTH * self.model.config.num_hidden_layers)
        directions, class_cosines, norms = [], [], []
        for tokens in (outputs.hidden_states[middle_depth], outputs.hidden_states[-1]):
            unit = functional.normalize(self.model.layernorm(tokens).float(), dim=2)
            directions.append(unit[:, patches].contiguous())
            class_cosines.append(torch.linalg.vecdot(unit[:, patches], unit[:, :1]))
            norms.append(torch.linalg.vector_norm(tokens[:, patches], dim=2, dtype=torch.float32))
        blocks = outputs.attentions[middle_depth - 1], outputs.attentions[-1]
        attention = torch.stack(blocks, 1)[..., 0, patches].mean(2)
        middle, last = directions
        return PatchFeatures(
            middle, last, attention, torch.stack(class_cosines, 1), torch.stack(norms, 1)
        )


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: Any, *, scaling: float, **unused: Any
) -> tuple[Any, Any]:
    """Run PyTorch's fused attention, and also return the class token's row of attention weights.

    transformers' own "sdpa" returns no weights, and its "eager" keeps the whole matrix of every
    block. Inputs are (N, heads, tokens, depth), and the weights are (N, heads, 1, tokens).
    """
    output = functional.scaled_dot_product_attention(query, key, value, scale=scaling)
    scores = (query[:, :, :1] * key).sum(3, dtype=torch.float32) * scaling
    return output.transpose(1, 2), scores.softmax(2)[:, :, None]
