"""Puts the built-in scene on the Earth."""

import numpy as np
import pycolmap
import pyproj
from PIL import ExifTags, Image

SITE = "+proj=topocentric +ellps=WGS84 +lat_0=44.9 +lon_0=-93.2 +h_0=250"


def convert_to_geodetic(coordinate_system, points):
    """Returns the longitudes, latitudes and heights of points in the topocentric `coordinate_system`."""
    pipeline = f"+proj=pipeline +step +inv {coordinate_system} +step +inv +proj=cart +ellps=WGS84"
    return pyproj.Transformer.from_pipeline(pipeline).transform(*np.transpose(points))


def write_flight(project, directory):
    """Writes the photos of `project` as seen from above, with GPS tags: `flight`, `colmap_project` and `survey.txt`."""

    def convert_position(position):
        return [value[0] for value in convert_to_geodetic(SITE, [position * [20, -20, -20]])]

    model = pycolmap.Reconstruction(project / "sparse")
    (directory / "flight").mkdir()
    for image in model.images.values():
        longitude, latitude, height = convert_position(image.projection_center())
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (latitude, 0, 0), 3: "W", 4: (-longitude, 0, 0), 6: height}
        photo = Image.open(project / "images" / image.name).resize((240, 180))
        photo.save(directory / "flight" / image.name, quality=95, exif=exif)
    for camera in model.cameras.values():
        camera.rescale(240, 180)
    (directory / "colmap_project/sparse").mkdir(parents=True)
    (directory / "colmap_project/images").symlink_to("../flight")

    lines = ["EPSG:4326"]
    points = [point for point in model.points3D.values() if point.track.length() >= 4]
    for index, point in enumerate(points[:: len(points) // 8][:8]):
        position = " ".join(map(str, convert_position(point.xyz)))
        for element in point.track.elements:
            image = model.images[element.image_id]
            x, y = image.project_point(point.xyz)
            lines.append(f"{position} {x} {y} {image.name} p{index}")
    (directory / "survey.txt").write_text("\n".join(lines))

    for image in model.images.values():
        for keypoint in image.points2D:
            if keypoint.has_point3D():
                keypoint.xy = image.project_point(model.points3D[keypoint.point3D_id].xyz)
    model.write(directory / "colmap_project/sparse")
