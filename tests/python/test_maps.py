"""Reads the maps with GDAL and laspy, and compares their positions with pyproj's."""

import laspy
import numpy as np
import pycolmap
import pyproj
import pytest
import rasterio
import trimesh

import rayknit
from flights import SITE, convert_to_geodetic

WITHOUT_CODE = "+proj=tmerc +lat_0=44.5 +lon_0=-93.5 +k=1 +x_0=1000 +y_0=2000 +datum=WGS84 +units=m"


@pytest.fixture(scope="module")
def workspace(small_workspace, tmp_path_factory):
    """Returns a workspace of the built-in scene, whose y axis points down, with a GPS position for each camera."""
    directory = tmp_path_factory.mktemp("maps")
    images = list(pycolmap.Reconstruction(small_workspace / "input/sparse").images.values())
    centers = np.array([image.projection_center()[[0, 2, 1]] * [1, 1, -1] for image in images])
    positions = zip(images, *convert_to_geodetic(SITE, centers), strict=True)
    lines = [f"{image.name} {latitude} {longitude} {height} 0.01\n" for image, longitude, latitude, height in positions]
    (directory / "gps.txt").write_text("".join(lines))
    rayknit.adjust(small_workspace / "input", directory / "adjusted", gps=directory / "gps.txt", device="cpu")
    options = {"images": small_workspace / "input/images", "max_image_size": 160, "device": "cpu"}
    rayknit.reconstruct(directory / "adjusted", directory / "out", **options)
    return directory / "out"


@pytest.mark.parametrize(
    ("crs", "expected_crs"), [("", "EPSG:32615"), ("EPSG:26851", "EPSG:26851"), (WITHOUT_CODE, WITHOUT_CODE)]
)
def test_maps_are_where_proj_puts_the_cloud(workspace, tmp_path, crs, expected_crs):
    expected_crs = pyproj.CRS(expected_crs)
    meters_per_unit = expected_crs.axis_info[0].unit_conversion_factor
    rayknit.convert(workspace, tmp_path / "fused.las", crs=crs, device="cpu")
    for name in ("orthophoto.tif", "dsm.tif"):
        rayknit.convert(workspace, tmp_path / name, crs=crs, resolution_m=0.02, device="cpu")

    cloud = trimesh.load(workspace / "fused.ply", process=False)
    header = (workspace / "fused.ply").read_bytes().partition(b"end_header")[0].decode()
    system = header.partition("comment coordinate_system ")[2].splitlines()[0]
    longitudes, latitudes, heights = convert_to_geodetic(system, cloud.vertices)
    x, y = pyproj.Transformer.from_crs("EPSG:4326", expected_crs, always_xy=True).transform(longitudes, latitudes)
    points = np.column_stack([x, y, heights / meters_per_unit])

    las = laspy.read(tmp_path / "fused.las")
    assert (str(las.header.version), las.header.point_format.id) == ("1.4", 7)
    assert las.header.parse_crs().equals(expected_crs, ignore_axis_order=True)
    # LAS has thousandths of the unit, and the projection is accurate to a millimeter.
    assert abs(las.xyz - points).max() < 0.003
    assert np.allclose([las.header.mins, las.header.maxs], [las.xyz.min(0), las.xyz.max(0)], rtol=0, atol=1e-6)
    assert np.array_equal(np.column_stack([las.red, las.green, las.blue]), 257 * cloud.colors[:, :3].astype(int))

    # The paving is at the site's height.
    is_ground = abs(heights - 250) < 0.02
    with rasterio.open(tmp_path / "dsm.tif") as dsm, rasterio.open(tmp_path / "orthophoto.tif") as orthophoto:
        for raster in (dsm, orthophoto):
            assert pyproj.CRS(raster.crs).equals(expected_crs, ignore_axis_order=True)
            assert raster.res == pytest.approx((0.02 / meters_per_unit,) * 2)
            assert (raster.block_shapes[0], raster.compression.name, raster.overviews(1)[0]) == (
                (256, 256),
                "deflate",
                2,
            )
        assert (dsm.nodata, orthophoto.colorinterp[3].name, dsm.transform) == (-9999, "alpha", orthophoto.transform)
        rows, columns = np.array(rasterio.transform.rowcol(dsm.transform, x[is_ground], y[is_ground]))
        cells = rows.clip(0, dsm.height - 1), columns.clip(0, dsm.width - 1)
        assert np.median(abs(dsm.read(1)[cells] - points[is_ground, 2])) * meters_per_unit < 0.02
        # A shift by a fraction of a paving stone would leave no correlation.
        assert np.corrcoef(orthophoto.read(2)[cells], cloud.colors[is_ground, 1])[0, 1] > 0.5
