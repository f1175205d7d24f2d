"""SAM 2.1: its wrapper against a plain call, and what the trained model makes of a photo."""

import os

import numpy as np
import pytest
from skimage import data

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.methods.networks import weights
from gpu_saliency.methods.precise.network import Prompt
from tests.scenes import photo

pytestmark = pytest.mark.pytorch


@pytest.fixture(autouse=True)
def _models():
    kinds = weights.DINOV2, weights.SAM2
    if not (os.environ.get("CI") or all(weights.downloaded(k.default_model, k) for k in kinds)):
        pytest.skip("needs the models, which any call of precise downloads")


def test_batched_prompts_get_the_answers_of_a_plain_call_of_the_model():
    import torch

    from gpu_saliency.methods.precise.sam2 import Sam2

    folder = weights.fetch(weights.SAM2.default_model, weights.SAM2).folder
    net, host = Sam2(folder, 128, None, torch.float32), get_backend("numpy")
    net._prompts_at_once = 8  # as on a GPU
    squares = np.stack([photo(index, 128, 128) for index in range(2)])
    boxes = [(4, 6, 20, 28), (10, 2, 30, 16)]
    questions = list(zip(net.encode(host, squares), map(Prompt, boxes), strict=True))
    for square, box, [answer] in zip(squares, boxes, net.decode(host, questions), strict=True):
        pixels = (square / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        expected = net.model(
            torch.tensor(pixels).float().permute(2, 0, 1)[None],
            input_boxes=torch.tensor([[box]]) * 4 - 0.5,
            multimask_output=False,
        )
        assert np.allclose(answer.logits, expected.pred_masks[0, 0, 0], atol=0.01)
        assert answer.score == pytest.approx(expected.iou_scores.item(), abs=1e-3)


def test_a_portrait_is_outlined_and_hints_choose_other_things(capfd):
    image = data.astronaut()
    face, suit, helmet, shuttle, flag = (120, 225), (330, 160), (440, 350), (170, 400), (100, 40)
    mask = gs.detect(image, "precise").mask()
    assert (mask[face], mask[suit], mask[flag]) == (True, True, False)
    clicked = gs.detect(image, "precise", points=[shuttle[::-1]]).mask()
    assert (clicked[shuttle], clicked[face]) == (True, False)
    boxed = gs.detect(image, "precise", box=(275, 340, 512, 512)).mask()
    assert boxed[helmet]
    assert 0.5 < boxed[340:, 275:].mean() < 0.95
    assert "sam2" not in capfd.readouterr().err.replace("Downloading facebook/sam2", "")


def test_clicks_choose_single_coins_and_not_the_whole_tray():
    first, second = (45, 55), (300, 260)
    for points in ([first], [first, second]):
        mask = gs.detect(data.coins(), "precise", points=points).mask()
        assert 1000 < mask.sum() / len(points) < 3000


def test_another_kind_of_model_is_refused():
    with pytest.raises(gs.ModelError, match="Use a SAM 2"):
        gs.detect(photo(0), gs.Precise(model=weights.DINOV2.default_model))
