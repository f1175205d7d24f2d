"""transformers' SAM 2.1 with its memory, which follows masks through video. It imports PyTorch."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.instances import Mask
from gpu_saliency.methods.networks.extra import require_package
from gpu_saliency.methods.networks.pretrained import PretrainedModel
from gpu_saliency.methods.precise.network import Grid
from gpu_saliency.methods.precise.sam2 import set_input_size

_OBJECT = 0  # Each object has a session of its own, so that objects can come and go.
_DEFAULT_THETA = 10_000
_MEMORY_STRIDE = 16  # The model's memory has a cell for this many pixels.


@dataclass
class _Memory:
    session: Any
    frames: int = 0


class Sam2Video(PretrainedModel):
    model_class = "Sam2VideoModel"

    def __init__(self, folder: Path, size: int, device: int | None, precision: Any = None) -> None:
        saved = json.loads((folder / "config.json").read_bytes())
        if saved.get("memory_attention_rope_theta") == _DEFAULT_THETA:
            del saved["memory_attention_rope_theta"]  # transformers warns about this name.
        config = require_package("transformers").Sam2VideoConfig.from_dict(saved)
        set_input_size(config, size)
        config.image_size = size
        config.memory_attention_rope_feat_sizes = [size // _MEMORY_STRIDE] * 2
        super().__init__(folder, device, precision, config=config)

    def encode(self, backend: Backend, square: NDArray[np.uint8]) -> Any:
        with self.running(backend):
            pixels = self.normalized(torch.tensor(square[None], device=self.device))
            outputs = self.model.get_image_features(pixels, return_dict=True)
        return {
            "vision_feats": outputs.fpn_hidden_states,
            "vision_pos_embeds": outputs.fpn_position_encoding,
        }

    def memorize(self, backend: Backend, examples: Any) -> _Memory:
        memory = _Memory(
            require_package("transformers").Sam2VideoInferenceSession(
                inference_device=self.device,
                inference_state_device=self.device,
                dtype=self.precision,
            )
        )
        for embedding, mask in examples:
            self._run(backend, memory, embedding, mask)
        return memory

    def follow(self, backend: Backend, memory: Any, embedding: Any) -> Grid:
        return self._run(backend, memory, embedding, None)

    def fork(self, backend: Backend, memory: Any) -> _Memory:
        with self.running(backend):
            return _Memory(copy.deepcopy(memory.session), memory.frames)

    def _run(self, backend: Backend, memory: _Memory, embedding: Any, mask: Mask | None) -> Grid:
        session, index = memory.session, memory.frames
        memory.frames += 1
        with self.running(backend):
            if mask is not None:
                prompt = torch.tensor(mask[None, None])
                session.add_mask_inputs(session.obj_id_to_idx(_OBJECT), index, prompt)
                session.obj_with_new_inputs = [_OBJECT]
            # With its features in the cache, the model never looks at the frame itself.
            session.cache.cache_vision_features(index, embedding)
            outputs = self.model(session, frame_idx=index, frame=torch.empty(0))
            logits = outputs.pred_masks[0, 0].cpu().float().numpy()
        # A session keeps every frame, although the model attends only to prompts and the last few.
        session.cache.clear_all()
        session.processed_frames.clear()
        session.frames_tracked_per_obj[0].clear()
        forgotten = index - self.model.config.max_object_pointers_in_encoder
        session.output_dict_per_obj[0]["non_cond_frame_outputs"].pop(forgotten, None)
        return logits
