import numpy as np
import pytest

import rayknit
from frames import render_video_frame

CAMERA = rayknit.Camera("PINHOLE", 240, 160, [200, 200, 120, 80])


@pytest.mark.parametrize("is_color", [False, True])
def test_poses_are_available_online_and_after_finish(is_color):
    tracker = rayknit.VideoTracker(CAMERA, device="cpu")
    for frame_index in range(30):
        pose = tracker.track(
            np.dstack([render_video_frame(frame_index)] * 3) if is_color else render_video_frame(frame_index),
            time=frame_index / 10,
        )
    assert pose[0, 3] > 0 and len(tracker.segments()[0]["frames"]) == 30
    (segment,) = tracker.finish()
    positions = segment["world_from_camera"][:, :3, 3]
    assert np.abs(29 * positions / positions[-1, 0] - np.outer(range(30), [1, 0, 0])).max() < 0.2
    assert segment["times"][-1] == 2.9 and segment["has_parallax"] and not segment["is_metric"]
    quality = tracker.get_quality()
    assert quality["loops"] == [] and quality["confidences"].shape == (30,) and quality["confidences"].min() > 0
    assert np.median(quality["confidences"]) > 0.5
    assert segment["zooms"].tolist() == [1] * 30


def test_a_stereo_pair_gives_metres_and_the_dense_method_depth():
    second_from_first = np.eye(4)
    second_from_first[0, 3] = -0.2
    tracker = rayknit.VideoTracker(CAMERA, second_from_first=second_from_first, method="dense", device="cpu")
    for frame_index in range(30):
        tracker.track(render_video_frame(frame_index), render_video_frame(frame_index + 10))
    (segment,) = tracker.finish()
    assert segment["is_metric"] and segment["world_from_camera"][-1, 0, 3] == pytest.approx(0.58, abs=0.005)
    depth = tracker.depth_maps()[2]
    assert depth.shape == (20, 30) and np.median(depth[[2, 7]], 1) == pytest.approx([4, 2], rel=0.01)


def test_invalid_frames_and_options_are_rejected():
    tracker = rayknit.VideoTracker(device="cpu")
    assert tracker.finish() == [] and tracker.track(np.zeros((160, 240), np.uint8)) is None
    for call, message in [
        (lambda: tracker.track(render_video_frame(0)[:100]), "the frame's size is 240 x 100"),
        (lambda: tracker.track(render_video_frame(0) / 255), "image must be uint8"),
        (tracker.depth_maps, "requires 'dense'"),
        (lambda: rayknit.VideoTracker(second_from_first=np.eye(4)), "requires both `camera`"),
    ]:
        with pytest.raises(rayknit.InputError, match=message):
            call()
