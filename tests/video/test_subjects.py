"""`precise` on video, around stand-ins for SAM, and SAM's own memory."""

import os

import numpy as np
import pytest

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.methods.networks import weights
from gpu_saliency.methods.precise.grids import iou
from gpu_saliency.video import subjects
from tests.clips import lossless, write_clip
from tests.scenes import photo
from tests.video.test_tracks import BLUE, boxes_by_track, scene

SMALL = gs.Precise(size=256)
STILL = (20, 12, 60, 52)


def follow(path, **options):
    return list(gs.detect_video(path, SMALL, backend="numpy", **options))


def tracks(frames):
    return [[found.track for found in frame.objects] for frame in frames]


@pytest.mark.parametrize("seconds", [8, 0.3])
def test_a_subject_that_enters_is_followed_from_there_and_a_blip_is_not(
    tmp_path, monkeypatch, seconds
):
    monkeypatch.setattr(subjects, "_STRETCH_SECONDS", seconds)
    monkeypatch.setattr(subjects, "_MOST_KEYS", 4 if seconds < 1 else 6)
    entering = [[(130 - n, 20, 156 - n, 46, *BLUE)] * (n >= 9) for n in range(20)]
    pictures = [scene(STILL, *boxes) for boxes in entering]
    pictures[0] = scene(STILL, (80, 10, 110, 40, 0, 160, 0))
    frames = follow(lossless(tmp_path, pictures))
    assert tracks(frames) == [[0]] * 9 + [[0, 1]] * 11
    assert boxes_by_track(frames[-1])[1] == pytest.approx(entering[-1][0][:4], abs=2)
    assert frames[-1].mask().sum() == sum(found.area for found in frames[-1].objects)


def test_a_box_holds_until_the_cut_and_then_the_subject_is_chosen_afresh(tmp_path):
    pictures = [scene(STILL, (100 + n, 20, 120 + n, 40, *BLUE)) for n in range(5)]
    pictures += [scene(STILL, ground=(0, 0, 0))] * 3
    frames = follow(lossless(tmp_path, pictures), box=(98, 18, 122, 42), analysis_fps=8)
    assert tracks(frames) == [[0]] * 5 + [[1]] * 3
    assert frames[4].objects[0].box == pytest.approx((104, 20, 124, 40), abs=2)
    assert frames[6].objects[0].box == pytest.approx(STILL, abs=2)


def test_a_truncated_clip_gives_its_frames_and_then_its_error(tmp_path):
    path, frames = lossless(tmp_path, [scene(STILL)] * 9), []
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(gs.VideoError, match="truncated") as error:
        frames.extend(gs.detect_video(path, SMALL, backend="numpy"))
    assert f"after frame {len(frames) - 1}," in str(error.value)
    assert tracks(frames) == [[0]] * len(frames)


def test_a_clip_without_a_subject_has_no_objects(tmp_path):
    assert tracks(follow(write_clip(tmp_path / "a.mp4", [scene()] * 2))) == [[], []]


@pytest.mark.pytorch
def test_sams_pruned_memory_gives_what_a_plain_session_does_and_stops_growing(capfd):
    import torch
    from transformers import Sam2VideoInferenceSession

    from gpu_saliency.methods.precise.sam2_video import Sam2Video

    name = weights.SAM2.default_model
    if not (os.environ.get("CI") or weights.downloaded(name, weights.SAM2)):
        pytest.skip("needs the model, which any call of precise downloads")
    net = Sam2Video(weights.fetch(name, weights.SAM2).folder, 64, None, torch.float32)
    net.model.config.max_object_pointers_in_encoder = 6  # Forgetting then starts sooner.
    host, mask = get_backend("numpy"), np.zeros((64, 64), bool)
    mask[20:44, 8:32] = True
    masks = [np.roll(mask, 2 * n, axis=1) for n in range(11)]
    squares = np.where(np.array(masks)[..., None], np.uint8([250, 20, 20]), photo(0, 64, 64))
    memory = net.memorize(host, [(net.encode(host, squares[0]), mask)])
    plain = Sam2VideoInferenceSession(
        video=net.normalized(torch.tensor(squares)), dtype=torch.float32
    )
    plain.add_mask_inputs(plain.obj_id_to_idx(1), 0, torch.tensor(mask)[None, None])
    plain.obj_with_new_inputs = [1]
    net.model(plain, frame_idx=0)
    for index in range(1, 11):
        embedding = net.encode(host, squares[index])
        if index == 3:
            net.follow(host, net.fork(host, memory), embedding)
        logits = net.follow(host, memory, embedding)
        assert np.allclose(logits, net.model(plain, frame_idx=index).pred_masks[0, 0], atol=0.01)
    assert iou(logits > 0, masks[-1][::4, ::4]) > 0.5
    assert len(memory.session.output_dict_per_obj[0]["non_cond_frame_outputs"]) == 6
    assert "deprecated" not in capfd.readouterr().err
