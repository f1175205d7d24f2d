"""A stand-in for the network of `semantic`, so that tests need no PyTorch and no model."""

import numpy as np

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
        return PatchFeatures(middle, last, attention, offsets[:, :2] / 4, 1 + planes[:, 1:] / 4)


def load_stand_in(model, device):
    return StandIn()
