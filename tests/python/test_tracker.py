import numpy as np
import pytest

import rayknit
from frames import render_corner_depth

CAMERA = rayknit.Camera("PINHOLE", 160, 120, [150, 150, 80, 60])


@pytest.mark.parametrize("units, dtype", [(1, np.float32), (1, np.float64), (1000, np.uint16), (5000, np.int32)])
@pytest.mark.parametrize("channels", [None, (), (3,), (4,)])
def test_tracks_any_depth_unit_and_color_format(units, dtype, channels):
    tracker = rayknit.DepthTracker(CAMERA, units_per_metre=units, device="cpu")
    color = None if channels is None else np.full((240, 320, *channels), 90, np.uint8)
    for frame_index in range(4):
        position = frame_index * np.array([0.02, -0.01, 0.015])
        pose = tracker.track((units * render_corner_depth(position)).astype(dtype), color)
    assert np.abs(pose[:3, 3] - position).max() < 0.004
    mesh = tracker.mesh()
    assert np.median(mesh["colours"]) == (180 if channels is None else 90)
    assert mesh["triangles"].max() == len(mesh["vertices"]) - 1 and np.median(mesh["normals"][:, 2]) < -0.7
    rendering = tracker.render(np.eye(4))
    assert (
        np.median(np.abs(rendering["depth"] - render_corner_depth([0, 0, 0]))) < 0.003
        and rendering["shaded"].max() > 100
    )


@pytest.mark.parametrize("depth, dtype", [(1.5, np.float32), (1.5, np.float64), (1500, np.float32), (1500, np.int32)])
def test_default_depth_unit_is_inferred_from_type_and_median(depth, dtype):
    tracker = rayknit.DepthTracker(CAMERA, device="cpu")
    tracker.fuse(np.zeros((120, 160), dtype), None, np.eye(4))
    tracker.fuse(np.full((120, 160), depth, dtype), None, np.eye(4))
    tracker.fuse(np.full((120, 160), 1500, np.uint16), None, np.eye(4))
    assert np.abs(tracker.mesh()["vertices"][:, 2] - 1.5).max() < 1e-3


def test_finish_gives_a_pose_and_a_confidence_for_each_frame():
    tracker = rayknit.DepthTracker(CAMERA, units_per_metre=1, colour_position_m=np.array([0.02, 0, 0]), device="cpu")
    for frame_index in range(4):
        depth = render_corner_depth([0.01 * frame_index, 0, 0])
        tracker.track(0 * depth if frame_index == 2 else depth, time=frame_index / 30)
    poses, confidences = tracker.finish(), tracker.get_quality()["confidences"]
    assert [pose is None for pose in poses] == (confidences == 0).tolist() == [False, False, True, False]
    assert np.abs(poses[3][:3, 3] - [0.03, 0, 0]).max() < 0.004 and confidences[3] > 0.5
    assert np.array_equal(tracker.get_poses()[3], poses[3])


def test_depths_in_metres_are_rejected_if_the_unit_is_millimetres():
    tracker = rayknit.DepthTracker(CAMERA, units_per_metre=1000, device="cpu")
    with pytest.raises(rayknit.InputError, match="`units_per_metre` is 1000, so the median depth is 0.0015 m"):
        tracker.fuse(np.full((120, 160), 1.5), None, np.eye(4))


def test_invalid_frames_are_rejected_and_an_empty_one_is_not_tracked():
    tracker = rayknit.DepthTracker(CAMERA, units_per_metre=1, device="cpu")
    assert tracker.track(np.full((120, 160), np.nan)) is None
    for call, message in [
        (tracker.mesh, "nothing has been fused"),
        (lambda: tracker.track(np.ones((12, 16))), "the depth is 16 x 12"),
        (lambda: tracker.track(render_corner_depth([0, 0, 0]), np.ones((120, 160, 3))), "colour must be uint8"),
        (lambda: tracker.fuse(render_corner_depth([0, 0, 0]), None, 2 * np.eye(4)), "must begin with a rotation"),
    ]:
        with pytest.raises(rayknit.InputError, match=message):
            call()
