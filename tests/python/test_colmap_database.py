"""Tests the structure-from-motion commands of `rayknit colmap`, and COLMAP's own reader on their files."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pytest

pycolmap = pytest.importorskip("pycolmap", reason="needs pycolmap")
pytestmark = pytest.mark.skipif(not shutil.which("rayknit"), reason="needs rayknit on the PATH")

IMAGE_COUNT = 8
PAIR_ID_FACTOR = 2147483647
# Images of 160 x 120 pixels determine the focal length to a few percent, and the views span 40 degrees.
MAX_ROTATION_ERROR_DEG = 3
INPUT_FLAGS = "--database_path database.db --image_path images"


def run_colmap(directory: Path, arguments: str, status: int = 0) -> str:
    """Returns the command's standard error."""
    result = subprocess.run(["rayknit", "colmap", *arguments.split()], cwd=directory, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr


def run_sql(directory: Path, statement: str, *parameters: object) -> list[Any]:
    with closing(sqlite3.connect(directory / "database.db")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def compute_rotation_error_deg(model: Any, truth: Any) -> float:
    """Returns the largest error of a rotation relative to the first image."""
    rotations = [
        truth.find_image_with_name(image.name).cam_from_world().rotation.inverse() * image.cam_from_world().rotation
        for image in model.images.values()
    ]
    return float(np.degrees(max(rotation.angle_to(rotations[0]) for rotation in rotations)))


@pytest.fixture(scope="module")
def matched_project(small_workspace: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A directory with images/, the true model in truth/, and the database after the scripts' first two commands."""
    directory = tmp_path_factory.mktemp("colmap")
    shutil.copytree(small_workspace / "images", directory / "images")
    shutil.copytree(small_workspace / "sparse", directory / "truth")
    flags = "--ImageReader.single_camera 1 --ImageReader.camera_model OPENCV --SiftExtraction.use_gpu 0"
    assert "warning" not in run_colmap(directory, f"feature_extractor {INPUT_FLAGS} {flags}")
    assert "warning" not in run_colmap(
        directory, "exhaustive_matcher --database_path database.db --SiftMatching.use_gpu 1"
    )
    return directory


@pytest.fixture
def project(matched_project: Path, tmp_path: Path) -> Path:
    return shutil.copytree(matched_project, tmp_path / "project")


def test_pycolmap_reads_the_database(project: Path) -> None:
    with pycolmap.Database.open(project / "database.db") as database:
        assert database.num_images() == database.num_frames() == IMAGE_COUNT
        assert database.read_camera(1).model_name == "OPENCV"
        assert np.linalg.norm(database.read_descriptors(1).data, axis=1) == pytest.approx(512, rel=0.02)
        geometry = database.read_two_view_geometry(1, 2)
        first, second = (database.read_keypoints(i + 1)[geometry.inlier_matches[:, i], :2] for i in range(2))
    assert len(first) > 50
    lines = np.c_[first, np.ones(len(first))] @ geometry.F.T
    distances_px = np.abs(np.sum(lines[:, :2] * second, axis=1) + lines[:, 2]) / np.linalg.norm(lines[:, :2], axis=1)
    assert np.median(distances_px) < 0.5


def test_the_commands_of_the_scripts_give_the_true_poses(project: Path) -> None:
    assert "ignored" not in run_colmap(
        project, f"mapper {INPUT_FLAGS} --output_path sparse --Mapper.ba_global_function_tolerance=1e-6"
    )
    model = pycolmap.Reconstruction(project / "sparse/0")
    assert model.num_reg_images() == IMAGE_COUNT
    assert [camera.model_name for camera in model.cameras.values()] == ["OPENCV"]
    assert compute_rotation_error_deg(model, pycolmap.Reconstruction(project / "truth")) < MAX_ROTATION_ERROR_DEG
    assert np.std([point.color for point in model.points3D.values()]) > 10
    run_colmap(project, "bundle_adjuster --input_path sparse/0 --output_path sparse/0")
    run_colmap(project, "image_undistorter --image_path images --input_path sparse/0 --output_path dense")
    assert "--overwrite" in run_colmap(project, f"mapper {INPUT_FLAGS} --output_path sparse", 1)


def test_the_help_has_a_version_line_under_both_names(tmp_path: Path) -> None:
    (tmp_path / "colmap").symlink_to(str(shutil.which("rayknit")))
    for command in (["rayknit", "colmap"], [str(tmp_path / "colmap")]):
        assert "\nCOLMAP 4.2 " in subprocess.run([*command, "-h"], capture_output=True, text=True, check=True).stdout


def test_the_mapper_reads_the_database_of_hloc(project: Path) -> None:
    """hloc writes COLMAP 3.8's tables, keypoints without a shape, no descriptors, and identity matrices."""
    for table in ("rigs", "rig_sensors", "frames", "frame_data", "pose_priors"):
        run_sql(project, f"DROP TABLE {table}")
    for axis in "xyz":
        run_sql(project, f"ALTER TABLE images ADD COLUMN prior_t{axis} REAL DEFAULT 0")
    run_sql(project, "DELETE FROM descriptors")
    run_sql(project, "UPDATE two_view_geometries SET config = 2, F = ?1, E = ?1, H = ?1", np.eye(3).tobytes())
    for image_id, data in run_sql(project, "SELECT image_id, data FROM keypoints"):
        positions = np.frombuffer(data, np.float32).reshape(-1, 6)[:, :2]
        run_sql(project, "UPDATE keypoints SET cols = 2, data = ? WHERE image_id = ?", positions.tobytes(), image_id)
    for table in ("images", "keypoints"):
        run_sql(project, f"UPDATE {table} SET image_id = image_id + 100")
    run_sql(project, "UPDATE two_view_geometries SET pair_id = pair_id + ?", 100 * PAIR_ID_FACTOR + 100)
    run_sql(project, "UPDATE cameras SET camera_id = 7")
    run_sql(project, "UPDATE images SET camera_id = 7")
    (project / "images" / run_sql(project, "SELECT name FROM images")[0][0]).unlink()

    assert "gray" in run_colmap(project, f"global_mapper {INPUT_FLAGS} --output_path sparse")
    model = pycolmap.Reconstruction(project / "sparse/0")
    assert sorted((i, image.name) for i, image in model.images.items()) == sorted(
        run_sql(project, "SELECT image_id, name FROM images")
    )
    assert list(model.cameras) == [7]
    assert compute_rotation_error_deg(model, pycolmap.Reconstruction(project / "truth")) < MAX_ROTATION_ERROR_DEG
    assert "descriptors" in run_colmap(project, "exhaustive_matcher --database_path database.db", 1)


def test_the_mapper_reads_a_database_that_pycolmap_filled(tmp_path: Path) -> None:
    options = pycolmap.SyntheticDatasetOptions(
        num_rigs=1, num_cameras_per_rig=2, num_frames_per_rig=5, num_points3D=200
    )
    with pycolmap.Database.open(tmp_path / "database.db") as database:
        truth = pycolmap.synthesize_dataset(options, database)
    (tmp_path / "images").mkdir()
    assert "rigs are ignored" in run_colmap(tmp_path, f"mapper {INPUT_FLAGS} --output_path sparse")
    model = pycolmap.Reconstruction(tmp_path / "sparse/0")
    assert {i: image.camera_id for i, image in model.images.items()} == {
        i: image.camera_id for i, image in truth.images.items()
    }
    # The keypoints have no noise.
    assert compute_rotation_error_deg(model, truth) < 0.1


def test_the_matchers_select_pairs_and_keep_existing_rows(project: Path) -> None:
    expected = run_sql(project, "SELECT * FROM two_view_geometries")
    for table in ("matches", "two_view_geometries"):
        run_sql(project, f"DELETE FROM {table}")
    flags = "--SequentialMatching.overlap 1 --SequentialMatching.loop_detection 0"
    run_colmap(project, f"sequential_matcher --database_path database.db {flags}")
    pairs = {divmod(pair_id, PAIR_ID_FACTOR) for (pair_id,) in run_sql(project, "SELECT pair_id FROM matches")}
    assert pairs >= {(i, i + 1) for i in range(1, IMAGE_COUNT)}
    run_colmap(project, "vocab_tree_matcher --database_path database.db --VocabTreeMatching.vocab_tree_path absent")
    assert run_sql(project, "SELECT * FROM two_view_geometries") == expected
    assert f"{IMAGE_COUNT} images already" in run_colmap(project, f"feature_extractor {INPUT_FLAGS}")


def test_the_extractor_applies_its_camera_and_mask_flags(project: Path) -> None:
    (project / "database.db").unlink()
    mask = np.zeros((120, 160), np.uint8)
    mask[:, 80:] = 255
    (project / "mask.pgm").write_bytes(b"P5 160 120 255\n" + mask.tobytes())
    (project / "list.txt").write_text("\n".join(sorted(path.name for path in (project / "images").iterdir())[:2]))
    command = (
        f"feature_extractor {INPUT_FLAGS} --image_list_path list.txt --ImageReader.single_camera_per_image 1 "
        "--ImageReader.camera_mask_path mask.pgm --ImageReader.camera_model PINHOLE --ImageReader.camera_params"
    )
    assert "PINHOLE needs 4" in run_colmap(project, f"{command} 150,80,60", 1)
    assert not (project / "database.db").exists()
    run_colmap(project, f"{command} 150,151,80,60")
    with pycolmap.Database.open(project / "database.db") as database:
        assert [list(camera.params) for camera in database.read_all_cameras()] == 2 * [[150, 151, 80, 60]]
        assert database.read_keypoints(2)[:, 0].min() >= 80
    assert "run a matcher" in run_colmap(project, f"mapper {INPUT_FLAGS} --output_path sparse", 1)


def test_triangulation_keeps_the_poses_and_conversion_the_points(project: Path) -> None:
    run_colmap(project, f"point_triangulator {INPUT_FLAGS} --input_path truth --output_path model")
    model = pycolmap.Reconstruction(project / "model")
    assert compute_rotation_error_deg(model, pycolmap.Reconstruction(project / "truth")) < 1e-6
    assert model.num_points3D() > 100
    assert model.compute_mean_reprojection_error() < 0.5

    for output, output_type in (("model", "TXT"), ("points.ply", "PLY"), ("a.nvm", "NVM"), ("a", "Bundler")):
        run_colmap(project, f"model_converter --input_path model --output_path {output} --output_type {output_type}")
    assert (project / "model/cameras.bin").exists()
    text_model, cloud = pycolmap.Reconstruction(), pycolmap.Reconstruction()
    text_model.read_text(project / "model")
    cloud.import_PLY(project / "points.ply")
    assert text_model.num_points3D() == cloud.num_points3D() == model.num_points3D()
    assert f"\n{IMAGE_COUNT} {model.num_points3D()}\n" in (project / "a.bundle.out").read_text()
    assert len((project / "a.list.txt").read_text().split()) == IMAGE_COUNT
    assert (project / "a.nvm").read_text().startswith("NVM_V3")


def test_the_automatic_reconstructor_writes_its_workspace(project: Path) -> None:
    run_colmap(project, "automatic_reconstructor --workspace_path out --image_path images --quality low")
    assert pycolmap.Reconstruction(project / "out/sparse/0").num_reg_images() == IMAGE_COUNT
    for name in ("fused.ply", "mesh.ply"):
        assert (project / "out/dense/0" / name).stat().st_size > 50_000


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE cameras SET model = 99", "camera 1: model is 99"),
        ("UPDATE cameras SET params = zeroblob(64)", "focal length positive"),
        ("UPDATE images SET camera_id = 5", "its camera 5 does not exist"),
        ("UPDATE keypoints SET rows = rows + 1", "the keypoints of image 1: the data has"),
        ("UPDATE keypoints SET rows = 1, data = zeroblob(24)", "a match has the indices"),
        ("UPDATE two_view_geometries SET pair_id = -pair_id", "ascending image ids"),
        ("DROP TABLE cameras", "no cameras or keypoints table"),
    ],
)
def test_a_malformed_database_is_rejected(project: Path, statement: str, message: str) -> None:
    run_sql(project, statement)
    assert message in run_colmap(project, f"mapper {INPUT_FLAGS} --output_path sparse", 1)
    assert not (project / "sparse").exists()


def test_another_file_is_not_overwritten_by_a_database(project: Path) -> None:
    (project / "database.db").write_text(1000 * "text")
    assert "not a database" in run_colmap(project, f"feature_extractor {INPUT_FLAGS}", 1)
    assert (project / "database.db").read_text() == 1000 * "text"
