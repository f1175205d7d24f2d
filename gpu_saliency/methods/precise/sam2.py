"""transformers' SAM 2.1 (Ravi et al., ICLR 2025) for still images. This imports PyTorch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.networks.extra import require_package
from gpu_saliency.methods.networks.pretrained import PretrainedModel
from gpu_saliency.methods.precise.network import GRID_STRIDE, Answer, Embedding, Prompt

# Limits the memory of one pass of the decoder on a GPU. That is 64 prompts at the default size.
_DECODED_PIXELS = 64 * 512**2


class Sam2(PretrainedModel):
    model_class = "Sam2Model"

    def __init__(self, folder: Path, size: int, device: int | None, precision: Any = None) -> None:
        # The published files describe the video model, of which this is a part.
        saved = json.loads((folder / "config.json").read_bytes())
        parts = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
        config = require_package("transformers").Sam2Config(**{key: saved[key] for key in parts})
        set_input_size(config, size)
        super().__init__(folder, device, precision, config=config)
        self._prompts_at_once = 1 if self.device.type == "cpu" else _DECODED_PIXELS // size**2

    def encode(self, backend: Backend, squares: Array) -> list[Embedding]:
        """Return each image's feature maps at three scales."""
        embeddings: list[Embedding] = []
        with self.running(backend):
            for images in self.passes(squares):
                scales = self.model.get_image_embeddings(self.normalized(images))
                # The channels come last in memory, and every prompt would transpose them again.
                embeddings += zip(*(scale.contiguous() for scale in scales), strict=True)
        return embeddings

    def decode(
        self, backend: Backend, questions: Sequence[tuple[Embedding, Prompt]]
    ) -> list[list[Answer]]:
        step, answers = self._prompts_at_once, []
        with self.running(backend):
            for first in range(0, len(questions), step):
                answers += self._decode(*zip(*questions[first : first + step], strict=True))
        return answers

    def _decode(self, embeddings: Sequence[Any], prompts: Sequence[Prompt]) -> list[list[Answer]]:
        rows = [[prompt.labelled_points()] for prompt in prompts]
        points = torch.tensor(rows, dtype=torch.float32, device=self.device)
        previous = [prompt.previous for prompt in prompts if prompt.previous is not None]
        masks = [torch.from_numpy(logits)[None] for logits in previous]
        outputs = self.model(
            image_embeddings=[torch.stack(scale) for scale in zip(*embeddings, strict=True)],
            # The model takes a pixel's index, and adds the half that leads to its centre.
            input_points=points[..., :2] * GRID_STRIDE - 0.5,
            input_labels=points[..., 2].long(),
            input_masks=torch.stack(masks).to(self.device, self.precision) if masks else None,
            multimask_output=prompts[0].ambiguous,
        )
        logits = outputs.pred_masks[:, 0].cpu().float().numpy()
        scores = outputs.iou_scores[:, 0].tolist()
        return [list(map(Answer, *answers)) for answers in zip(logits, scores, strict=True)]


def set_input_size(config: Any, size: int) -> None:
    """Make a model that was trained on squares of 1,024 pixels take squares of `size`."""
    config.vision_config.backbone_config.image_size = [size, size]
    config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
    config.prompt_encoder_config.image_size = size
