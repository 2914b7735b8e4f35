import ast
import json
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from PIL import ExifTags, Image

import rayknit
import scenes

SMALL_OPTIONS = dict(max_image_size=160, device="cpu")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("démo") / "a b"
    return directory, rayknit.demo(directory, true_cameras=True, **SMALL_OPTIONS)


@pytest.fixture(scope="module")
def model(workspace):
    return rayknit.read_model(workspace[0] / "input" / "sparse")


def get_model_arguments(model):
    names = "cameras camera_of_image poses points image_of_observation point_of_observation pixels names"
    return {name: getattr(model, name) for name in names.split()}


def test_peak_memory_excludes_the_parent_process(workspace, tmp_path):
    allocation = np.ones(2**29, np.uint8)
    command = ["rayknit", "mesh", workspace[0], "-o", tmp_path, "--device", "cpu", "--threads", "2"]
    report = json.loads(subprocess.check_output([*command, "--json"]))
    assert 2**22 < report["peak_memory_bytes"] < allocation.nbytes


def test_stereo_and_fuse_match_reconstruct(workspace, tmp_path):
    directory, report = workspace
    stages = []
    combined_report = rayknit.reconstruct(
        directory / "input", tmp_path / "combined", progress=lambda stage, _: stages.append(stage), **SMALL_OPTIONS
    )
    assert {"stereo", "fuse"} <= set(stages)
    assert (tmp_path / "combined" / "fused.ply").read_bytes() == (directory / "fused.ply").read_bytes()
    assert "fuse" not in rayknit.stereo(str(directory / "input"), tmp_path / "separate", **SMALL_OPTIONS)["stages"]
    points = rayknit.fuse(tmp_path / "separate", device="cpu")["stages"]["fuse"]["points"]
    assert points == pytest.approx(combined_report["stages"]["fuse"]["points"], rel=0.1) and points > 10_000
    assert report["stages"]["fuse"]["points"] == combined_report["stages"]["fuse"]["points"]


def test_mesh_of_a_workspace_matches_reconstruct(workspace, tmp_path):
    directory, report = workspace
    triangles = rayknit.mesh(directory, tmp_path / "out", device="cpu")["stages"]["mesh"]["triangles"]
    assert triangles == pytest.approx(report["stages"]["mesh"]["triangles"], rel=0.1) and triangles > 5000


def test_sfm_uses_the_gps_positions_that_pillow_writes(workspace, model, tmp_path):
    centers = {name: -pose[:, :3].T @ pose[:, 3] for name, pose in zip(model.names, model.poses, strict=True)}
    (tmp_path / "photos").mkdir()
    for name, (east, down, north) in centers.items():
        # At the equator, an arc second is 30.9 m east and 30.7 m north. The scene is enlarged beyond the GPS noise.
        east_seconds, north_seconds = 30 + 20 * east / 30.92, 30 + 20 * north / 30.71
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.GPSInfo).update(
            {1: "N", 2: (0, 0, north_seconds), 3: "E", 4: (9, 0, east_seconds), 6: 500 - 20 * down}
        )
        Image.open(workspace[0] / "input" / "images" / name).resize((320, 240)).save(
            tmp_path / "photos" / name, exif=exif, quality=95
        )
    stage = rayknit.sfm(tmp_path / "photos", tmp_path / "out", device="cpu")["stages"]["map"]
    assert stage["registered_image_count"] == len(centers) and round(stage["origin"]["longitude"]) == 9
    assert rayknit.read_model(tmp_path / "out/sparse/0").geodetic_origin == pytest.approx(
        tuple(stage["origin"].values())
    )
    assert model.geodetic_origin is None
    actual = [image.projection_center() for image in pycolmap.Reconstruction(tmp_path / "out/sparse/0").images.values()]
    assert np.std(actual, axis=0)[0] == pytest.approx(20 * np.std(list(centers.values()), axis=0)[0], rel=0.02)


def test_stereo_in_memory_matches_the_files(workspace, model, library):
    directory, report = workspace
    images = [library.from_numpy(rayknit.read_photo(directory / "input" / "images" / name)) for name in model.names]
    maps = rayknit.stereo(model, images, **SMALL_OPTIONS)
    arrays, name = maps.download(1), f"{model.names[1]}.geometric.bin"
    assert np.array_equal(arrays["depth"], rayknit.read_depth_map(directory / "stereo" / "depth_maps" / name))
    assert np.array_equal(arrays["normal"], rayknit.read_normal_map(directory / "stereo" / "normal_maps" / name))
    assert len(maps) == len(images) and maps.model.cameras[0].width == arrays["depth"].shape[1] == 160
    cloud = rayknit.fuse(maps)
    records = np.dtype([("points", "<f4", 3), ("normals", "<f4", 3), ("colours", "u1", 3)])
    written = np.frombuffer((directory / "fused.ply").read_bytes().split(b"end_header\n")[1], records)
    assert all(np.allclose(cloud[key], written[key], atol=1e-5) for key in records.names)
    with pytest.raises(IndexError):
        maps.download(len(maps))
    with pytest.raises(ValueError, match=r"images\[0\] must be uint8"):
        rayknit.stereo(model, [images[0] / 255])
    with pytest.raises(ValueError, match="1 images are given"):
        rayknit.stereo(model, images[:1], device="cpu")


def test_a_model_from_arrays_is_adjusted_and_written(model, tmp_path):
    noisy = rayknit.Model(**get_model_arguments(model) | dict(points=model.points + 0.01 * np.sin(1e3 * model.points)))
    adjusted, report = rayknit.adjust(
        noisy, fixed_poses=True, fixed_focal_length=True, fixed_distortion=True, device="cpu"
    )
    assert np.median(np.abs(adjusted.points - model.points)) < 0.3 * np.median(np.abs(noisy.points - model.points))
    assert (adjusted.errors_px**2).sum() / 2 == pytest.approx(
        report["stages"]["adjust"]["final_cost"], rel=1e-3, abs=1e-6
    )
    for to in ("colmap-text", "colmap-binary"):
        rayknit.write_model(adjusted, tmp_path / to, to=to)
        reloaded = rayknit.read_model(tmp_path / to)
        assert reloaded.names == model.names and repr(reloaded.cameras) == repr(model.cameras)
        assert np.array_equal(reloaded.points, adjusted.points) and np.allclose(reloaded.poses, model.poses, atol=1e-12)
    stage = rayknit.adjust(tmp_path / "colmap-text", tmp_path / "out", max_iterations=2, device="cpu")["stages"][
        "adjust"
    ]
    assert stage["final_cost"] <= stage["initial_cost"] and (tmp_path / "out" / "cameras.txt").exists()


@pytest.mark.parametrize("adjust, adjusted", [(True, True), (dict(max_iterations=1), True), (False, False)])
def test_cameras_are_adjusted_first_on_request(workspace, tmp_path, adjust, adjusted):
    report = rayknit.stereo(workspace[0], tmp_path / "out", adjust=adjust, quality="fast", device="cpu")
    assert ("adjust" in report["stages"]) == adjusted


@pytest.mark.parametrize("fixed_focal_length", [True, False])
def test_fixed_focal_length_applies_to_adjustment(workspace, tmp_path, fixed_focal_length):
    model = rayknit.read_model(workspace[0] / "sparse")
    perturbed_cameras = [
        rayknit.Camera("PINHOLE", c.width, c.height, np.multiply(c.parameters, [1.01, 1.01, 1, 1]).tolist())
        for c in model.cameras
    ]
    perturbed = rayknit.Model(**get_model_arguments(model) | dict(cameras=perturbed_cameras))
    rayknit.write_model(perturbed, tmp_path / "in" / "sparse", to="colmap-binary")
    shutil.copytree(workspace[0] / "images", tmp_path / "in" / "images")
    rayknit.reconstruct(
        tmp_path / "in", tmp_path / "out", adjust=True, fixed_focal_length=fixed_focal_length, device="cpu"
    )
    focal_length = rayknit.read_model(tmp_path / "out" / "sparse").cameras[0].parameters[0]
    assert (focal_length == perturbed_cameras[0].parameters[0]) == fixed_focal_length


def test_views_outlive_their_model(workspace, model):
    pixels = rayknit.read_model(workspace[0] / "input" / "sparse").pixels
    assert np.array_equal(pixels, model.pixels) and not pixels.flags.writeable
    assert np.shares_memory(model.points, model.points)


@pytest.mark.parametrize(
    "name, corrupt, message",
    [
        ("poses", lambda a: 2 * a, r"poses\[0\] must begin with a rotation"),
        ("points", lambda a: a[:-1], r"point_of_observation\[\d+\] is \d+, which is out of range"),
        ("points", lambda a: a * np.nan, "point 0"),
        ("pixels", lambda a: a.T, "pixels has the shape"),
        ("camera_of_image", lambda a: a * 1.0, "camera_of_image is float64"),
    ],
)
def test_an_invalid_model_is_rejected(model, name, corrupt, message):
    with pytest.raises(rayknit.InputError, match=message):
        rayknit.Model(**get_model_arguments(model) | {name: corrupt(getattr(model, name))})


def test_an_exception_from_progress_cancels_the_task(workspace, tmp_path):
    def cancel_stereo(stage, fraction):
        if stage == "stereo":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rayknit.reconstruct(workspace[0] / "input", tmp_path / "out", progress=cancel_stereo, **SMALL_OPTIONS)
    assert not (tmp_path / "out" / "fused.ply").exists()


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "no such"),
        (dict(quality="good"), "must be one of fast, balanced, best"),
        (dict(threads=-1), "`threads` is -1"),
        (dict(seed="x"), "`seed` is 'x', and must be a 64-bit integer"),
        (dict(max_image_size=3), "`max_image_size` is 3"),
        (dict(dmb="yes"), "`dmb` is 'yes', and must be True or False"),
        (dict(to=["glb", "bal"]), "`to` is 'glb,bal'"),
        (dict(adjust=dict(tolerance=-1)), "`tolerance` is -1"),
        (dict(device="gpu"), "unknown device"),
    ],
)
def test_invalid_options_are_rejected_by_name(tmp_path, options, message):
    with pytest.raises(rayknit.InputError, match=message):
        rayknit.reconstruct(tmp_path / "absent", tmp_path / "out", **options)


def test_the_generated_keywords_of_the_stub_are_current():
    generator = runpy.run_path(Path(__file__).parents[2] / "python" / "generate_stub.py")
    stub = generator["STUB_PATH"].read_text()
    assert generator["generate_stub"](stub) == stub, "run python/generate_stub.py"
    outdated_stub = stub.replace("    best_n: int\n", "")
    assert outdated_stub != stub and generator["generate_stub"](outdated_stub) == stub


def test_the_stub_has_every_name_and_option(model):
    stub = ast.parse(Path(rayknit.__file__).with_name("_core.pyi").read_text())
    nodes = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    runtime_names = {
        name for name, node in nodes.items() if isinstance(node, ast.FunctionDef) or not node.decorator_list
    }
    assert runtime_names == {name for name in dir(rayknit._core) if not name.startswith("__")}
    assert all(getattr(rayknit, name).__doc__ for name in runtime_names if not name.startswith("_"))

    def list_keywords(name):
        local = {item.target.id for item in nodes[name].body if isinstance(item, ast.AnnAssign)}
        return local.union(*(list_keywords(base.id) for base in nodes[name].bases if base.id in nodes))

    for name, call in [
        ("ReconstructOptions", lambda: rayknit.reconstruct("a", "b", unknown=1)),
        ("FuseOptions", lambda: rayknit.fuse("a", unknown=1)),
        ("SfmOptions", lambda: rayknit.sfm("a", "b", unknown=1)),
        ("TextureOptions", lambda: rayknit.texture("a", unknown=1)),
        ("AdjustOptions", lambda: rayknit.adjust(model, unknown=1)),
        ("ConvertOptions", lambda: rayknit.convert("a", "b", unknown=1)),
        ("StereoOptions", lambda: rayknit.stereo(model, [], unknown=1)),
        ("SurfaceOptions", lambda: rayknit.track("a", "b", unknown=1)),
        ("TrackerOptions", lambda: rayknit.DepthTracker(model.cameras[0], unknown=1)),
        ("VideoTrackerOptions", lambda: rayknit.VideoTracker(unknown=1)),
        ("AdjustFileOptions", lambda: rayknit.adjust("a", "b", unknown=1)),
        (
            "AnchoredOptions",
            lambda: rayknit.adjust_dense(*scenes.get_native_arguments(scenes.make_dense_arguments()), unknown=1),
        ),
    ]:
        with pytest.raises(TypeError, match="unknown option 'unknown'") as caught:
            call()
        assert set(str(caught.value).split("the options are ")[1].split(", ")) == list_keywords(name)
