"""Tests of image files written by other programs, and of project layouts."""

import shutil

import numpy as np
import pytest
from PIL import Image

import rayknit

EXIF_ORIENTATION_TAG = 0x0112
# For each EXIF orientation, the Pillow transpose that turns an upright image into the stored one.
STORED_TRANSPOSE = {1: None, 2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


@pytest.fixture(scope="module")
def reference(small_workspace, tmp_path_factory):
    """Returns a project directory and its reference depth maps."""
    output = tmp_path_factory.mktemp("reference")
    rayknit.stereo(small_workspace, output, device="cpu")
    return small_workspace, read_depth_maps(output)


def read_depth_maps(workspace):
    return [rayknit.read_depth_map(path) for path in sorted((workspace / "stereo/depth_maps").iterdir())]


def rewrite_project(project, directory, save):
    """Copies `project` to `directory`, and writes each image with save(index, image, path)."""
    shutil.copytree(project / "sparse", directory / "sparse")
    (directory / "images").mkdir()
    for index, path in enumerate(sorted((project / "images").iterdir())):
        save(index, Image.fromarray(rayknit.read_photo(path)[..., :3]), directory / "images" / path.name)
    return directory


def compute_min_inlier_fraction(workspace, expected):
    return min(np.mean(abs(a - b) <= 0.01 * b) for a, b in zip(read_depth_maps(workspace), expected, strict=True))


def test_each_image_format_decodes_to_its_pixels(tmp_path):
    colour = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
    grey = colour[..., :1].repeat(3, 2)
    grey_16_bit = Image.fromarray(colour[..., 0].astype(np.uint16) * 257)
    opaque = Image.fromarray(colour).convert("RGBA")
    for extension, options in [("png", {}), ("tif", {}), ("TIFF", {"compression": "tiff_lzw"})]:
        for image, expected in [
            (opaque.convert("RGB"), colour),
            (opaque, colour),
            (opaque.getchannel(0), grey),
            (grey_16_bit, grey),
        ]:
            image.save(tmp_path / f"a.{extension}", **options)
            assert np.array_equal(rayknit.read_photo(tmp_path / f"a.{extension}")[..., :3], expected), (
                extension,
                image.mode,
            )
    for mode in ("RGB", "L"):
        opaque.convert(mode).save(tmp_path / "a.JPG", progressive=True)
        expected = np.array(Image.open(tmp_path / "a.JPG").convert("RGB"), int)
        assert abs(rayknit.read_photo(tmp_path / "a.JPG")[..., :3] - expected).max() <= 2


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
@pytest.mark.parametrize("is_applied", [False, True])
def test_orientation_tags_apply_only_if_a_camera_size_requires_it(reference, tmp_path, image_format, is_applied):
    def save(index, image, path):
        exif = Image.Exif()
        exif[EXIF_ORIENTATION_TAG] = index + 1
        if is_applied and index > 0:
            image = image.transpose(STORED_TRANSPOSE[index + 1])
        image.save(
            path, image_format, exif=exif, **({"quality": 100, "subsampling": 0} if image_format == "JPEG" else {})
        )

    project = rewrite_project(reference[0], tmp_path / "in", save)
    if is_applied:
        with pytest.warns(UserWarning, match="orientation tags"):
            rayknit.stereo(project, tmp_path / "out", device="cpu")
    else:
        rayknit.stereo(project, tmp_path / "out", device="cpu")
    assert compute_min_inlier_fraction(tmp_path / "out", reference[1]) > (0.999 if image_format == "TIFF" else 0.75)
    for path in (tmp_path / "out/images").iterdir():
        assert Image.open(path).getexif().get(EXIF_ORIENTATION_TAG, 1) == 1


def test_cameras_are_scaled_to_their_images(reference, tmp_path):
    def save(index, image, path):
        image.resize((image.width * 2, image.height * 2) if index % 2 else image.size, Image.LANCZOS).save(path, "PNG")

    with pytest.warns(UserWarning, match="4 images have another size"):
        rayknit.stereo(
            rewrite_project(reference[0], tmp_path / "in", save), tmp_path / "out", max_image_size=160, device="cpu"
        )
    assert compute_min_inlier_fraction(tmp_path / "out", reference[1]) > 0.75
    assert np.allclose(rayknit.read_model(tmp_path / "out").pixels, rayknit.read_model(reference[0]).pixels)


@pytest.mark.parametrize(
    "model, images, input_path",
    [
        ("sparse/0", "images", "."),
        ("sparse/0", "images", "sparse/0"),
        ("colmap/sparse/0", "images", "."),
        ("dense/sparse", "dense/images", "."),
        ("dense/0/sparse", "dense/0/images", "."),
        ("solved", "../triés (2)", "solved"),
    ],
)
def test_a_project_is_found_from_its_directory(reference, tmp_path, model, images, input_path):
    shutil.copytree(reference[0] / "sparse", tmp_path / "in" / model)
    shutil.copytree(reference[0] / "images", tmp_path / "in" / images)
    options = {"images": tmp_path / "in" / images} if model == "solved" else {}
    rayknit.stereo(tmp_path / "in" / input_path, tmp_path / "out", device="cpu", **options)
    assert compute_min_inlier_fraction(tmp_path / "out", reference[1]) == 1
