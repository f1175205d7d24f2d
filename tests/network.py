"""Stand-ins for the networks of `semantic` and `precise`, so that tests need no PyTorch."""

import numpy as np
from scipy import ndimage

from gpu_saliency.core.arrays import to_host
from gpu_saliency.methods.networks import runtime
from gpu_saliency.methods.precise import following
from gpu_saliency.methods.precise import network as segmenter
from gpu_saliency.methods.precise.network import GRID_STRIDE, Answer
from gpu_saliency.methods.semantic import network
from gpu_saliency.methods.semantic.network import PatchFeatures


class StandIn:
    """Describes a patch by waves of its colour and place, and attends to uncommon colours."""

    patch_side = 2

    def extract_features(self, backend, squares):
        xp, images, across = backend.xp, len(squares), squares.shape[1] // 2
        corners = (squares[:, y::2, x::2].astype(np.float32) for y in (0, 1) for x in (0, 1))
        colors = sum(corners).reshape(images, -1, 3) / (4 * 255)
        places = np.indices((across, across), np.float32).reshape(2, -1).T / across
        random = np.random.default_rng(0)

        def tokens(sharpness):
            by_color, by_place = (random.standard_normal((n, 12), np.float32) for n in (3, 2))
            phases = xp.asarray(0.4 * places @ by_place)
            for channel in range(3):
                phases = phases + colors[:, :, channel, None] * xp.asarray(
                    sharpness * by_color[channel]
                )
            return xp.concatenate([xp.sin(phases), xp.cos(phases)], axis=2) / 12**0.5

        middle, last = tokens(2.5), tokens(1.5)
        planes = colors.swapaxes(1, 2)
        offsets = abs(planes - backend.mean(planes, xp.ones_like(planes[:, :1])))
        attention = (0.05 + offsets[:, :1] + offsets[:, 1:2] + offsets[:, 2:]) / across**2
        attention = xp.concatenate([attention, attention], axis=1)
        return PatchFeatures(middle, last, attention, offsets[:, :2] / 4, 1 + planes[:, 1:] / 4)


def load_stand_in(model, device):
    return StandIn()


class StandInSegmenter:
    """Answers with the connected cells whose colour is near that of the prompt's points or box."""

    def __init__(self):
        self.encoded, self.decoded = [], []

    def encode(self, backend, squares):
        images, side = len(squares), squares.shape[1] // GRID_STRIDE
        self.encoded.append(images)
        cells = to_host(squares).reshape(images, side, GRID_STRIDE, side, GRID_STRIDE, 3)
        return list(cells.mean(axis=(2, 4), dtype=np.float32))

    def decode(self, backend, questions):
        assert len({prompt.form for _, prompt in questions}) == 1
        self.decoded.append(len(questions))
        return [
            [
                self._answer(colors, prompt, tolerance)
                for tolerance in ((60, 30, 15) if prompt.ambiguous else (60,))
            ]
            for colors, prompt in questions
        ]

    def _answer(self, colors, prompt, tolerance):
        points = prompt.points or [np.mean([prompt.box[:2], prompt.box[2:]], axis=0)]
        logits = np.full(colors.shape[:2], -10, np.float32)
        for x, y in np.array(points, int):
            alike = 10 * (1 - np.linalg.norm(colors - colors[y, x], axis=2) / tolerance)
            labels, _ = ndimage.label(alike > 0)
            logits = np.maximum(logits, np.where(labels == labels[y, x], alike, -abs(alike)))
        return Answer(logits, 0.9)


def load_stand_in_segmenter(model, size, device):
    return StandInSegmenter()


class StandInFollower:
    """Remembers an object's colour, and finds the cells that have it."""

    def encode(self, backend, square):
        return StandInSegmenter().encode(backend, square[None])[0]

    def memorize(self, backend, examples):
        colors, mask = next(iter(examples))
        return np.median(colors[mask[::GRID_STRIDE, ::GRID_STRIDE]], axis=0)

    def follow(self, backend, memory, colors):
        return np.maximum(10 - np.linalg.norm(colors - memory, axis=2) / 6, -10)

    def fork(self, backend, memory):
        return memory


def use_stand_ins(replace=setattr):
    replace(network, "load_network", load_stand_in)
    replace(segmenter, "load_segmenter", load_stand_in_segmenter)
    replace(following, "load_follower", lambda *arguments: StandInFollower())
    replace(runtime, "prepare", lambda model, architecture: None)
