"""An aerial survey of hilly terrain, as a COLMAP project of any size. Each view overlaps the next by four fifths."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from math import ceil, sqrt
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Pixels = NDArray[np.uint8]

ALTITUDE = 10.0
SPACING = 2.0
POINTS_PER_VIEW = 8
# Amplitude, and radians per unit along x and y.
HILLS = [(0.6, 0.31, 0.17), (0.4, -0.23, 0.47), (0.12, 1.3, 0.9)]
OCTAVE_COUNT = 8
# An irregular survey's largest angle to the vertical about each axis, and largest change of altitude.
MAX_TILT_DEG = 10
MAX_CLIMB = 1.5


@dataclass(frozen=True)
class Survey:
    """The photos' names and poses. The focal length in pixels equals `width`."""

    width: int
    height: int
    names: list[str]
    centers: Doubles
    camera_from_world: Doubles

    def intersect_terrain(self, view: int, columns: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """Returns the terrain's x and y at the given image coordinates."""
        u, v = (columns - self.width / 2) / self.width, (rows - self.height / 2) / self.width
        ray_x, ray_y, ray_z = (a * u + b * v + c for a, b, c in self.camera_from_world[view].T.tolist())
        slope_x, slope_y = ray_x / ray_z, ray_y / ray_z
        center_x, center_y, center_z = self.centers[view].tolist()
        depth = np.full(slope_x.shape, ALTITUDE - center_z, np.float32)
        for _ in range(10):
            depth = compute_terrain_z(center_x + slope_x * depth, center_y + slope_y * depth) - center_z
        return center_x + slope_x * depth, center_y + slope_y * depth

    def compute_reach(self) -> float:
        """Returns a bound on the horizontal distance from a camera to the terrain that it sees."""
        tilt = np.arccos(self.camera_from_world[:, 2, 2].min())
        half_diagonal = np.arctan(np.hypot(self.width, self.height) / 2 / self.width)
        depth = ALTITUDE + sum(amplitude for amplitude, _, _ in HILLS) - self.centers[:, 2].min()
        return float(depth * np.tan(tilt + half_diagonal))


def compute_terrain_z(x: Floats, y: Floats) -> Floats:
    """Returns the z of the terrain. The cameras are near z = 0, and look along z."""
    z = np.full(x.shape, ALTITUDE, np.float32)
    for amplitude, along_x, along_y in HILLS:
        z += amplitude * np.sin(along_x * x + along_y * y)
    return z


def plan_regular_survey(view_count: int, width: int, height: int) -> Survey:
    """Returns vertical views on a square grid, named in the order of its rows."""
    centers = np.zeros((view_count, 3))
    centers[:, :2] = SPACING * np.stack(np.divmod(np.arange(view_count), ceil(sqrt(view_count))), 1)
    names = [f"{view + 1:06}.jpg" for view in range(view_count)]
    return Survey(width, height, names, centers, np.tile(np.eye(3), (view_count, 1, 1)))


def plan_irregular_survey(view_count: int, width: int, height: int) -> Survey:
    """Returns views near a square grid, with random headings, tilts and altitudes, named in random order."""
    grid = plan_regular_survey(view_count, width, height)
    random = np.random.default_rng(2)
    offsets = random.uniform(-1, 1, (view_count, 3)) * [SPACING / 4, SPACING / 4, MAX_CLIMB]
    angles = random.uniform(-1, 1, (view_count, 3)) * [180, MAX_TILT_DEG, MAX_TILT_DEG]
    names = [grid.names[view] for view in random.permutation(view_count)]
    return Survey(width, height, names, grid.centers + offsets, Rotation.from_euler("zxy", angles, True).as_matrix())


def make_texture(width: int, height: int) -> Pixels:
    """Returns color noise of at least the given size that has equal contrast in each octave and does not repeat."""
    random = np.random.default_rng(0)
    coarsest_shape = (ceil(height / 2 ** (OCTAVE_COUNT - 1)), ceil(width / 2 ** (OCTAVE_COUNT - 1)), 3)
    texture: cv2.typing.MatLike = random.integers(112, 144, coarsest_shape, np.uint8)
    for octave in reversed(range(OCTAVE_COUNT - 1)):
        texture = cv2.pyrUp(texture)
        if octave > 2:
            texture = cv2.addWeighted(texture, 1, random.integers(0, 256, texture.shape, np.uint8), 0.1, -12.75)
        gray = random.integers(0, 256, texture.shape[:2], np.uint8)
        # pyrUp smooths the other octaves.
        noise = cv2.cvtColor(gray if octave > 0 else cv2.GaussianBlur(gray, (3, 3), 0), cv2.COLOR_GRAY2BGR)
        texture = cv2.addWeighted(texture, 1, noise, 0.3, -38.25)
    return np.asarray(texture, np.uint8)


class Renderer:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.texels_per_unit = survey.width / ALTITUDE
        margin = survey.compute_reach()
        self.origin = survey.centers[:, :2].min(0) - margin
        extent = survey.centers[:, :2].max(0) + margin - self.origin
        self.texture = make_texture(*np.ceil(extent * self.texels_per_unit).astype(int).tolist())
        # Each view adds another window of these values, whose standard deviation is about one level.
        self.sensor_noise = np.random.default_rng(3).integers(0, 4, 2 * survey.height * survey.width * 3, np.uint8)

    def render_view(self, view: int) -> Pixels:
        width, height = self.survey.width, self.survey.height
        # Rays are traced `step` pixels apart. Interpolation between them errs by about a hundredth of a pixel.
        step = ceil(sqrt(width) / 5)
        axes = ((np.arange(size // step + 3, dtype=np.float32) - 0.5) * step for size in (width, height))
        maps, window = [], []
        coordinates = self.survey.intersect_terrain(view, *np.meshgrid(*axes))
        for positions, origin in zip(coordinates, self.origin, strict=True):
            texels = (positions - float(origin)) * self.texels_per_unit
            # remap's source is limited to 32,767 texels a side, so it gets only the part that the view sees.
            window.append(slice(max(int(texels.min()), 0), int(texels.max()) + 2))
            interpolated = cv2.resize(texels - window[-1].start, None, fx=step, fy=step)
            maps.append(interpolated[step : step + height, step : step + width])
        photo = cv2.remap(self.texture[window[1], window[0]], maps[0], maps[1], cv2.INTER_LINEAR)
        first = np.random.default_rng(view).integers(photo.size)
        return np.asarray(cv2.add(photo, self.sensor_noise[first : first + photo.size].reshape(photo.shape)), np.uint8)


# The worker processes inherit the renderer, whose texture is too large to send.
inherited_renderers: list[Renderer] = []


def write_photos(directory: Path, views: range) -> None:
    renderer = inherited_renderers[0]
    for view in views:
        path = directory / renderer.survey.names[view]
        if not cv2.imwrite(str(path), renderer.render_view(view), [cv2.IMWRITE_JPEG_QUALITY, 92]):
            raise OSError(f"cannot write {path}")


def write_all_photos(directory: Path, survey: Survey) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    inherited_renderers[:] = [Renderer(survey)]
    # OpenCV's thread pool does not survive a fork.
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)
    process_count = min(len(os.sched_getaffinity(0)), len(survey.names))
    shares = [range(first, len(survey.names), process_count) for first in range(process_count)]
    with ProcessPoolExecutor(process_count, get_context("fork")) as pool:
        list(pool.map(write_photos, [directory] * process_count, shares))
    cv2.setNumThreads(thread_count)
    inherited_renderers.clear()


def write_model(directory: Path, survey: Survey) -> None:
    width, height = survey.width, survey.height
    offsets = np.random.default_rng(1).uniform(-2, 2, (len(survey.centers), POINTS_PER_VIEW, 2)) * SPACING
    x, y = (survey.centers[:, None, :2] + offsets).reshape(-1, 2).T.astype(np.float32)
    positions = np.stack([x, y, compute_terrain_z(x, y)], 1).astype(np.float64)
    nearby_points = KDTree(positions[:, :2]).query_ball_point(survey.centers[:, :2], survey.compute_reach())
    quaternions = np.roll(Rotation.from_matrix(survey.camera_from_world).as_quat(), 1, 1)
    tracks: list[list[str]] = [[] for _ in x]
    images = []
    for view, (center, rotation) in enumerate(zip(survey.centers, survey.camera_from_world, strict=True)):
        candidates = np.array(nearby_points[view], int)
        rays = (positions[candidates] - center) @ rotation.T
        pixels = width * rays[:, :2] / rays[:, 2:] + [width / 2, height / 2]
        is_visible = ((pixels > 0) & (pixels < [width, height])).all(1)
        visible_points = candidates[is_visible].tolist()
        pose = " ".join(map(str, [*quaternions[view].tolist(), *(-rotation @ center).tolist()]))
        images.append(f"{view + 1} {pose} 1 {survey.names[view]}")
        observations = zip(pixels[is_visible].tolist(), visible_points, strict=True)
        images.append(" ".join(f"{u:.2f} {v:.2f} {point + 1}" for (u, v), point in observations))
        for index, point in enumerate(visible_points):
            tracks[point].append(f"{view + 1} {index}")
    points = [
        f"{point + 1} {x:.6f} {y:.6f} {z:.6f} 128 128 128 0 {' '.join(track)}"
        for point, ((x, y, z), track) in enumerate(zip(positions.tolist(), tracks, strict=True))
        if track
    ]
    camera = f"1 PINHOLE {width} {height} {width} {width} {width / 2} {height / 2}"
    directory.mkdir(exist_ok=True)
    for name, lines in {"cameras": [camera], "images": images, "points3D": points}.items():
        (directory / f"{name}.txt").write_text("\n".join(lines) + "\n")


def get_or_generate_project(parent: Path, view_count: int, width: int, height: int) -> Path:
    """Returns the directory of a regular survey, with `images` and `sparse`, and generates it unless it exists."""
    directory = parent / f"terrain-{view_count}-{width}x{height}"
    if not (directory / "sparse" / "points3D.txt").exists():
        survey = plan_regular_survey(view_count, width, height)
        write_all_photos(directory / "images", survey)
        write_model(directory / "sparse", survey)
    return directory


def get_or_generate_photos(parent: Path, view_count: int, width: int, height: int) -> Path:
    """Returns the directory of the photos of `plan_irregular_survey`, and generates them unless they exist."""
    directory = parent / f"photos-{view_count}-{width}x{height}"
    if not directory.exists():
        incomplete_directory = directory.with_suffix(".incomplete")
        write_all_photos(incomplete_directory, plan_irregular_survey(view_count, width, height))
        incomplete_directory.rename(directory)
    return directory
