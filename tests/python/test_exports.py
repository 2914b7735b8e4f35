"""Reads the exports with other programs and with NumPy."""

import json
import shutil
import subprocess

import numpy as np
import pycolmap
import pytest
import trimesh
from PIL import Image

import rayknit

LARGE_OFFSET = np.array([2.5e6, 1.4e6, 5.7e6])
UNUSUAL_NAMES = ["triés/扫描 (2), a.b.JPG", "x/a.jpg", "y/a.jpg", "x_a.jpg", "X_A.png", "t.tif"]


@pytest.fixture(scope="module")
def offset_workspace(small_workspace, tmp_path_factory):
    """Returns a workspace far from the origin, with unusual image names and an off-center principal point."""
    directory = tmp_path_factory.mktemp("offset_workspace")
    model = pycolmap.Reconstruction(small_workspace / "sparse")
    model.transform(pycolmap.Sim3d(1, pycolmap.Rotation3d(), LARGE_OFFSET))
    for image, name in zip(model.images.values(), [*UNUSUAL_NAMES, "b.jpg", "c.jpg"], strict=True):
        (directory / "in/images" / name).parent.mkdir(parents=True, exist_ok=True)
        photo = Image.open(small_workspace / "images" / image.name).crop((0, 0, 149, 111))
        photo.save(directory / "in/images" / name, **({} if name.endswith("tif") else {"quality": 95}))
        image.name = name
        image.camera.width, image.camera.height = 149, 111
    (directory / "in/sparse").mkdir()
    model.write_binary(directory / "in/sparse")
    rayknit.reconstruct(directory / "in", directory / "out", device="cpu")
    return directory / "out"


def export_views(workspace, output, to, **options):
    rayknit.convert(workspace, output, to=to, device="cpu", **options)
    return json.loads((output / "rayknit-export.json").read_text())


def project_points(k, camera_from_world, points):
    homogeneous = (points @ camera_from_world[:3, :3].T + camera_from_world[:3, 3]) @ k.T
    return homogeneous[:, :2] / homogeneous[:, 2:], homogeneous[:, 2]


def assert_matches_workspace(workspace, index, points, cameras, get_crop_offset=lambda view: 0):
    """Compares each of `cameras`, a tuple (K, camera_from_world, image, depth), with the workspace."""
    source_images = {image.name: image for image in pycolmap.Reconstruction(workspace / "sparse").images.values()}
    for view, (k, pose, image, depth) in zip(index["views"], cameras, strict=True):
        source_image = source_images[view["source"]]
        pixels, z = project_points(k, pose, points)
        expected, _ = project_points(
            source_image.camera.calibration_matrix(), source_image.cam_from_world().matrix(), points + index["origin"]
        )
        inside = ((pixels > 0) & (pixels < image.size)).all(1)
        assert abs(pixels + get_crop_offset(view) - expected)[inside].max() < 0.01
        columns, rows = pixels[inside].astype(int).T
        assert np.mean(abs(depth[rows, columns] / z[inside] - 1) < 0.03) > 0.6
        source_pixels = np.array(Image.open(workspace / "images" / view["source"]), float)
        x, y = (np.zeros(2) + get_crop_offset(view)).astype(int)
        assert (
            abs(np.array(image) - source_pixels[y : y + image.height, x : x + image.width]).mean() < 3
        )  # The image was JPEG-encoded twice.


def test_gaussian_splatting(offset_workspace, tmp_path):
    index = export_views(offset_workspace, tmp_path, "gaussian-splatting", max_points=5000)
    cloud = trimesh.load(tmp_path / "sparse/0/points3D.ply")
    fields = cloud.metadata["_ply_raw"]["vertex"]["data"].dtype
    assert fields.names == ("x", "y", "z", "nx", "ny", "nz", "red", "green", "blue") and fields["x"] == np.float32
    assert len(np.unique(cloud.vertices, axis=0)) == 5000
    model = pycolmap.Reconstruction(tmp_path / "sparse/0")
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() < 1e-3
    images = {image.name.split(".")[0]: image for image in model.images.values()}
    assert len({name.lower() for name in images}) == 8
    scales = json.loads((tmp_path / "sparse/0/depth_params.json").read_text())

    def read_camera(name):
        image = images[name]
        assert image.name.count(".") == 1 and "/" not in image.name and image.num_points2D() > 0
        photo = Image.open(tmp_path / "images" / image.name)
        # The trainer ignores the principal point, and assumes the image center.
        fx, fy = image.camera.params[:2]
        k = np.array([[fx, 0, photo.width / 2], [0, fy, photo.height / 2], [0, 0, 1]])
        values = np.array(Image.open(tmp_path / "depths" / f"{name}.png"))
        inverse = scales[name]["scale"] * values / 65536 + scales[name]["offset"]
        return k, image.cam_from_world().matrix(), photo, 1 / np.maximum(inverse, 1e-9)

    cameras = [read_camera(view["name"]) for view in index["views"]]
    assert_matches_workspace(
        offset_workspace, index, cloud.vertices, cameras, lambda view: np.array([80 - view["cx"], 60 - view["cy"]])
    )


def test_nerfstudio(offset_workspace, tmp_path):
    index = export_views(offset_workspace, tmp_path, "nerfstudio")
    file = json.loads((tmp_path / "transforms.json").read_text())
    assert np.array_equal(file["applied_transform"], np.c_[np.eye(3), -np.array(index["origin"])])
    cameras = [
        (
            np.array([[frame["fl_x"], 0, frame["cx"]], [0, frame["fl_y"], frame["cy"]], [0, 0, 1]]),
            np.linalg.inv(np.array(frame["transform_matrix"]) * [1, -1, -1, 1]),
            Image.open(tmp_path / frame["file_path"]),
            np.load(tmp_path / frame["depth_file_path"]) / 1000,
        )
        for frame in file["frames"]
    ]
    assert_matches_workspace(offset_workspace, index, trimesh.load(tmp_path / file["ply_file_path"]).vertices, cameras)


def read_pfm(path):
    kind, size, scale, values = path.read_bytes().split(b"\n", 3)
    assert float(scale) == -1
    return (
        np.frombuffer(values, "<f4").reshape(*map(int, size.split()[::-1]), {b"Pf": 1, b"PF": 3}[kind])[::-1].squeeze()
    )


def test_mvsnet(offset_workspace, tmp_path):
    index = export_views(offset_workspace, tmp_path, "mvsnet")

    def read_camera(view_index):
        lines = (tmp_path / f"cams/{view_index:08}_cam.txt").read_text().splitlines()
        depth = read_pfm(tmp_path / f"depths/{view_index:08}.pfm")
        near, step, planes, far = map(float, lines[11].split())
        assert near < np.median(depth) < far == pytest.approx(near + step * (planes - 1))
        k = np.loadtxt(lines[7:10]) + [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
        return k, np.loadtxt(lines[1:5]), Image.open(tmp_path / f"images/{view_index:08}.jpg"), depth

    points = trimesh.load(offset_workspace / "fused.ply").vertices - index["origin"]
    assert_matches_workspace(offset_workspace, index, points, map(read_camera, range(8)))
    pairs = (tmp_path / "pair.txt").read_text().splitlines()
    assert pairs[:2] == ["8", "0"] and sorted(pairs[2].split()[1::2]) == list("1234567")


@pytest.mark.parametrize("to", ["npy", "pfm", "png"])
def test_maps(offset_workspace, tmp_path, to):
    read = {"npy": np.load, "pfm": read_pfm, "png": lambda path: np.array(Image.open(path))}[to]
    for view in export_views(offset_workspace, tmp_path, to)["views"]:
        depth, normal, confidence = (
            read(tmp_path / kind / f"{view['name']}.{to}") for kind in ("depth", "normal", "confidence")
        )
        if to == "png":
            depth, confidence = depth * view["depth_per_step"], confidence / 65535
            normal = np.where(depth[..., None] > 0, normal / 127.5 - 1, 0)
        map_name = f"{view['source']}.geometric.bin"
        assert np.allclose(
            depth, rayknit.read_depth_map(offset_workspace / "stereo/depth_maps" / map_name), 1e-4 * (to == "png"), 0
        )
        assert np.allclose(
            normal, rayknit.read_normal_map(offset_workspace / "stereo/normal_maps" / map_name), 0, 0.004
        )
        assert np.allclose(
            confidence, rayknit.read_depth_map(offset_workspace / "stereo/confidence_maps" / map_name), 0, 2e-5
        )


@pytest.mark.parametrize("name", ["a.glb", "a.OBJ"])
def test_meshes(offset_workspace, tmp_path, name):
    rayknit.convert(offset_workspace, tmp_path / name)
    expected = trimesh.load(offset_workspace / "mesh.ply", process=False)
    scene = trimesh.load_scene(tmp_path / name, process=False, maintain_order=True, skip_materials=True)
    mesh = scene.dump()[0]
    # The root node's rotation is undone. The remaining transform is the origin.
    mesh.vertices = mesh.vertices @ scene.graph[scene.graph.nodes_geometry[0]][0][:3, :3]
    assert np.array_equal(mesh.faces, expected.faces)
    assert abs(mesh.vertices - expected.vertices).max() < 1e-4
    if name == "a.OBJ":
        assert np.array_equal(mesh.visual.vertex_colors, expected.visual.vertex_colors)


def sample_texture(mesh):
    """Returns the centroid of each triangle, and the color of the texel there."""
    material = mesh.visual.material
    atlas = np.array(getattr(material, "baseColorTexture", None) or material.image)
    u, v = mesh.visual.uv[mesh.faces].mean(1).T
    return mesh.triangles_center, atlas[((1 - v) * atlas.shape[0]).astype(int), (u * atlas.shape[1]).astype(int)]


@pytest.mark.parametrize("name", ["textured.glb", "my model.obj"])
def test_textured_meshes_have_the_photos_colors(small_workspace, tmp_path, name):
    rayknit.convert(small_workspace / "textured.glb", tmp_path / name)
    [mesh] = trimesh.load_scene(tmp_path / name, process=False).geometry.values()
    points, colors = sample_texture(mesh)
    image = pycolmap.Reconstruction(small_workspace / "sparse").find_image_with_name("view03.jpg")
    pixels, z = project_points(image.camera.calibration_matrix(), image.cam_from_world().matrix(), points)
    columns, rows = pixels.astype(int).clip(0, [159, 119]).T
    depth = np.array(rayknit.read_depth_map(small_workspace / "stereo/depth_maps/view03.jpg.geometric.bin"))
    is_visible = ((pixels > 0) & (pixels < [160, 120])).all(1) & (abs(depth[rows, columns] - z) < 0.01 * z)
    errors = np.array(Image.open(small_workspace / "images/view03.jpg"), float)[rows, columns] - colors
    # Both images are sampled at the nearest pixel. Swapped channels or a flipped atlas give over 20.
    assert is_visible.sum() > 300 and np.median(abs(errors[is_visible])) < 10
    if name == "textured.glb":
        assert (tmp_path / name).read_bytes() == (small_workspace / name).read_bytes()


def test_an_edited_mesh_is_textured(small_workspace, tmp_path):
    shutil.copytree(small_workspace, tmp_path / "in")
    rayknit.convert(tmp_path / "in", tmp_path / "full.stl")
    mesh = trimesh.load(tmp_path / "full.stl")
    assert len(mesh.faces) == len(trimesh.load(small_workspace / "mesh.ply", process=False).faces)
    cut = np.median(mesh.triangles_center[:, 0])
    mesh.update_faces(mesh.triangles[..., 0].max(1) < cut)
    # An editor duplicates vertices for flat shading.
    mesh.unmerge_vertices()
    mesh.export(tmp_path / "a.obj")
    rayknit.texture(tmp_path / "in", mesh=tmp_path / "a.obj", device="cpu")
    [result] = trimesh.load_scene(tmp_path / "in/textured.glb", process=False).geometry.values()
    assert len(result.faces) < len(mesh.faces) / 2 and result.area == pytest.approx(mesh.area, rel=0.1)
    assert result.bounds[1, 0] < cut + 0.02 * mesh.scale


def test_splatting_takes_depth_from_the_mesh_and_images_at_full_size(small_workspace, tmp_path):
    shutil.copytree(small_workspace, tmp_path / "in")
    path = tmp_path / "in/stereo/depth_maps/view03.jpg.geometric.bin"
    expected = np.array(rayknit.read_depth_map(path))
    with_hole = expected.copy()
    with_hole[40:100, 40:120] = 0
    path.write_bytes(b"160&120&1&" + with_hole.tobytes())
    view = export_views(tmp_path / "in", tmp_path / "out", "nerfstudio", full_size_images=True)["views"][3]
    photo = Image.open(small_workspace / "input/images/view03.jpg")
    assert Image.open(tmp_path / "out/images/view03.jpg").size == photo.size == (view["width"], view["height"])
    step = photo.width // 160
    depth = np.load(tmp_path / "out/depths/view03.npy")[step // 2 :: step, step // 2 :: step] / 1000
    # A voxel is wider than a pixel, so the mesh and the map may put a pixel at a depth edge on different sides.
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(expected, 1, "edge"), (3, 3))
    is_compared = (expected != with_hole) & (np.ptp(windows, axis=(2, 3)) < 0.1 * expected)
    assert step > 1 and is_compared.sum() > 3000
    # The gaps between the columns are four voxels wide here, and hole filling may close them: a tenth of the pixels.
    assert np.mean(abs(depth[is_compared] / expected[is_compared] - 1) < 0.03) > 0.85


def read_glb_up_direction(path):
    """Returns the direction in the model's frame that a viewer shows as up."""
    scene = trimesh.load_scene(path, process=False)
    return scene.graph[scene.graph.nodes_geometry[0]][0][1, :3]


def test_glb_is_rotated_to_y_up(small_workspace, tmp_path):
    rayknit.convert(small_workspace, tmp_path / "level.glb")
    up_direction = read_glb_up_direction(tmp_path / "level.glb")
    model = pycolmap.Reconstruction(small_workspace / "sparse")
    for image in model.images.values():
        x_axis, y_axis, _ = image.cam_from_world().rotation.matrix()
        assert abs(x_axis @ up_direction) < 0.05 and y_axis @ up_direction < -0.8

    rotation = pycolmap.Rotation3d(np.array([0.4, -0.7, 1.1]))
    model.transform(pycolmap.Sim3d(1, rotation, np.zeros(3)))
    (tmp_path / "in/sparse").mkdir(parents=True)
    model.write_binary(tmp_path / "in/sparse")
    for directory in (tmp_path / "in", tmp_path):
        shutil.copy(small_workspace / "mesh.ply", directory)
        rayknit.convert(directory / "mesh.ply", directory / "a.glb")
    assert np.allclose(read_glb_up_direction(tmp_path / "in/a.glb"), rotation.matrix() @ up_direction, atol=0.02)
    assert np.array_equal(read_glb_up_direction(tmp_path / "a.glb"), [0, 1, 0])


def test_splatting_depths_share_one_scale(small_workspace, tmp_path):
    shutil.copytree(small_workspace, tmp_path / "in", ignore=shutil.ignore_patterns("mesh.ply"))
    paths = sorted((tmp_path / "in/stereo/depth_maps").glob("*.geometric.bin"))
    depths = [np.array(rayknit.read_depth_map(path)) for path in paths]
    near_depth = depths[0][depths[0] > 0].min() / 8
    depths[0][30:33, 40:43] = near_depth
    depths[1][30, 40] = near_depth / 1000
    depths[2][:] = 0
    for path, depth in zip(paths, depths, strict=True):
        path.write_bytes(b"160&120&1&" + depth.tobytes())
    names = [view["name"] for view in export_views(tmp_path / "in", tmp_path / "out", "gaussian-splatting")["views"]]
    parameters = json.loads((tmp_path / "out/sparse/0/depth_params.json").read_text())
    scale = parameters[names[0]]["scale"]
    assert [parameters[name]["scale"] for name in names] == [scale, scale, 0, *[scale] * 5]
    for index in (0, 3):
        inverse_depth = scale * np.array(Image.open(tmp_path / f"out/depths/{names[index]}.png")) / 65536
        is_valid = depths[index] > 0
        assert np.allclose(inverse_depth[is_valid] * depths[index][is_valid], 1, atol=0.005)


def copy_posed_photos(workspace, directory):
    """Returns the paths of the copied images."""
    for name in ("images", "sparse"):
        shutil.copytree(workspace / name, directory / name)
    return sorted((directory / "images").iterdir())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("mask_directory", ["masks", "stereo/masks"])
def test_masks_reach_the_trainers(small_workspace, tmp_path, mask_directory):
    image_paths = copy_posed_photos(small_workspace, tmp_path / "in")
    mask = np.full((120, 160), 255, np.uint8)
    mask[10:50, 20:90] = 0
    (tmp_path / "in" / mask_directory).mkdir(parents=True)
    Image.fromarray(mask).save(tmp_path / "in" / mask_directory / f"{image_paths[0].name}.png")

    export_views(tmp_path / "in", tmp_path / "nerf", "nerfstudio")
    frames = json.loads((tmp_path / "nerf/transforms.json").read_text())["frames"]
    masks = [np.array(Image.open(tmp_path / "nerf" / frame["mask_path"])) for frame in frames]
    assert np.array_equal(masks, [mask, *[np.full_like(mask, 255)] * 7])

    export_views(tmp_path / "in", tmp_path / "splats", "gaussian-splatting")
    names = sorted(image.name for image in pycolmap.Reconstruction(tmp_path / "splats/sparse/0").images.values())
    images = [Image.open(tmp_path / "splats/images" / name) for name in names]
    assert [image.mode for image in images] == ["RGBA", *["RGB"] * 7]
    assert np.array_equal(np.array(images[0])[..., 3], mask)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_encoders_images_are_decoded(small_workspace, tmp_path):
    image_paths = copy_posed_photos(small_workspace, tmp_path / "in")
    originals = [Image.open(path).convert("RGB") for path in image_paths]
    rotation_tag = Image.Exif()
    rotation_tag[0x0112] = 6
    # The format is detected from the contents, so the files keep their names.
    originals[0].convert("CMYK").save(image_paths[0], "JPEG", quality=100, subsampling=0)
    Image.merge("RGBX", (*originals[1].split(), Image.new("L", (160, 120), 0))).save(image_paths[1], "TIFF")
    originals[2].save(image_paths[2], "WEBP", lossless=True)
    originals[3].save(image_paths[3], "PPM")
    originals[4].transpose(Image.Transpose.ROTATE_90).save(image_paths[4], "WEBP", lossless=True, exif=rotation_tag)
    # With the principal point off center, the export crops each image, and so cannot copy it.
    model = pycolmap.Reconstruction(tmp_path / "in/sparse")
    for camera in model.cameras.values():
        camera.principal_point_x = 79
    model.write_binary(tmp_path / "in/sparse")

    index = export_views(tmp_path / "in", tmp_path / "out", "gaussian-splatting")
    assert not (tmp_path / "out/masks").exists()
    for view, original in zip(index["views"], originals, strict=True):
        [path] = (tmp_path / "out/images").glob(f"{view['name']}.*")
        # The export is a JPEG file.
        assert abs(np.array(Image.open(path), float) - np.array(original)[:, :158]).mean() < 3, view["name"]


def test_a_read_only_file_system_is_named(small_workspace, tmp_path):
    def run_on_read_only_mount(*command):
        script = 'mount -t tmpfs -o ro tmpfs "$0" && exec "$@"'
        arguments = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path, *command]
        return subprocess.run(arguments, capture_output=True, text=True, check=False)

    if not shutil.which("unshare") or run_on_read_only_mount("true").returncode != 0:
        pytest.skip("cannot mount a file system")
    result = run_on_read_only_mount("rayknit", "convert", small_workspace, "-o", tmp_path / "new/a.obj")
    assert "a.obj: cannot write it: Read-only file system" in result.stderr


def test_reconstruct_exports_and_other_files_are_protected(small_workspace, tmp_path):
    rayknit.reconstruct(small_workspace, tmp_path / "out", to="nerfstudio", max_points=77, device="cpu")
    assert len(trimesh.load(tmp_path / "out/nerfstudio/points.ply").vertices) == 77
    for output, cause in [
        (tmp_path / "out/images", "not written by rayknit|result of another command"),
        (small_workspace, "is the input"),
    ]:
        with pytest.raises(rayknit.InputError, match=cause):
            rayknit.convert(small_workspace, output, to="mvsnet")


def test_without_maps_a_trainer_gets_the_sparse_points(small_workspace, tmp_path):
    for part in ("images", "sparse"):
        shutil.copytree(small_workspace / part, tmp_path / "in" / part)
    with pytest.warns(UserWarning, match="has no depth maps"):
        export_views(tmp_path / "in", tmp_path / "out", "nerfstudio")
    assert len(trimesh.load(tmp_path / "out/points.ply").vertices) == len(rayknit.read_model(small_workspace).points)
    for to, cause in [("npy", "has no depth maps"), ("glb", "there is no mesh"), (None, "set `to`")]:
        with pytest.raises(rayknit.InputError, match=cause):
            rayknit.convert(tmp_path / "in", tmp_path / "other", to=to)
    with pytest.raises(rayknit.InputError, match="cannot represent the PINHOLE camera.*rayknit adjust"):
        rayknit.convert(tmp_path / "in", tmp_path / "model.nvm")
    rayknit.convert(tmp_path / "in", tmp_path / "model", to="colmap-binary")
    assert pycolmap.Reconstruction(tmp_path / "model").num_images() == 8


def test_errors_name_a_corrupt_mesh(small_workspace, tmp_path):
    valid_bytes = (small_workspace / "mesh.ply").read_bytes()
    for corrupt_bytes, cause in [
        (valid_bytes[:-5], "truncated"),
        (valid_bytes[:40], "no PLY header"),
        (valid_bytes.replace(b"binary_little_endian", b"binary_big_endian"), "not binary_little_endian"),
        (valid_bytes[:-1] + b"\x7f", "not a triangle"),
    ]:
        (tmp_path / "a.ply").write_bytes(corrupt_bytes)
        with pytest.raises(rayknit.InputError, match=f"a.ply: .*{cause}"):
            rayknit.convert(tmp_path / "a.ply", tmp_path / "a.obj")
