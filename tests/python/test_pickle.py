"""Tests pickling and copying of Camera and Model."""

import copy
import multiprocessing
import operator
import pickle

import numpy as np
import pytest

import rayknit

ARRAY_NAMES = [
    "camera_of_image",
    "poses",
    "points",
    "colours",
    "image_of_observation",
    "point_of_observation",
    "pixels",
    "errors_px",
]
# A rig of two cameras, with IDs that are not indices, an unmatched keypoint and a name that is not ASCII.
COLMAP_FILES = {
    "cameras.txt": "3 SIMPLE_RADIAL 64 48 50 32 24 0.01\n7 SIMPLE_RADIAL 64 48 51 32 24 0\n",
    "images.txt": "10 1 0 0 0 0 0 0 3 café.jpg\n32 24 40 5 6 -1 42 24 55\n"
    "20 1 0 0 0 -1 0 0 7 b.jpg\n22 24 40 32 24 55\n",
    "points3D.txt": "40 0 0 5 1 2 3 0.5 10 0 20 0\n55 1 0 5 4 5 6 0.25 10 2 20 1\n",
    "rigs.txt": "2 2 CAMERA 3 CAMERA 7 1 1 0 0 0 -1 0 0\n",
    "frames.txt": "9 2 1 0 0 0 0 0 0 2 CAMERA 3 10 CAMERA 7 20\n",
}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    for name, text in COLMAP_FILES.items():
        (tmp_path / "model" / name).write_text(text, encoding="utf-8")
    return rayknit.read_model(tmp_path / "model")


def assert_equal_attributes(actual, expected):
    assert actual.names == expected.names and repr(actual.cameras) == repr(expected.cameras)
    for name in ARRAY_NAMES:
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), err_msg=name)


def write_and_read_files(model, path):
    rayknit.write_model(model, path)
    return {file.name: file.read_bytes() for file in path.iterdir()} if path.is_dir() else path.read_bytes()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_restores_a_camera_and_a_model(model, protocol):
    camera = rayknit.Camera("OPENCV", 640, 480, [500, 501, 320, 240, 0.1, -1 / 3, 1e-9, 0])
    restored_camera, restored_model = pickle.loads(pickle.dumps((camera, model), protocol))
    assert (restored_camera.model, restored_camera.width, restored_camera.height) == ("OPENCV", 640, 480)
    assert restored_camera.parameters == camera.parameters
    assert_equal_attributes(restored_model, model)


def test_a_copy_keeps_ids_rigs_and_unmatched_keypoints(model, tmp_path):
    files = write_and_read_files(copy.deepcopy(model), tmp_path / "copy")
    assert files == write_and_read_files(model, tmp_path / "original")
    assert b"5 6 -1" in files["images.txt"] and b"CAMERA 7 20" in files["frames.txt"]


@pytest.mark.parametrize(
    "name, distortion", [("a.bal", "projection"), ("a.out", "projection"), ("a.nvm", "measurement")]
)
def test_a_copy_keeps_its_file_format_and_camera_model(model, tmp_path, name, distortion):
    converted, _ = rayknit.adjust(model, distortion=distortion, max_iterations=0, device="cpu")
    assert len(converted.errors_px) == 4
    assert_equal_attributes(copy.copy(converted), converted)
    rayknit.write_model(converted, tmp_path / name)
    original = rayknit.read_model(tmp_path / name)
    assert repr(copy.deepcopy(original.cameras)) == repr(original.cameras)
    assert write_and_read_files(copy.copy(original), tmp_path / "copy") == write_and_read_files(
        original, tmp_path / "original"
    )


def test_equal_models_have_equal_pickles(model, tmp_path):
    assert pickle.dumps(rayknit.read_model(tmp_path / "model")) == pickle.dumps(model) == pickle.dumps(copy.copy(model))


def test_a_model_can_be_passed_to_a_spawned_process(model):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(operator.attrgetter("names"), [model]).get(timeout=60) == ["café.jpg", "b.jpg"]


def test_a_truncated_state_or_another_version_is_rejected(model):
    create_object, arguments, state = model.__reduce__()
    for size in range(len(state)):
        with pytest.raises(rayknit.InputError, match="truncated"):
            create_object(*arguments).__setstate__(state[:size])
    with pytest.raises(rayknit.InputError, match="format version 99"):
        create_object(*arguments).__setstate__(b"\x63" + state[1:])
