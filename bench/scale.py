"""Scaling of reconstruction time with the size and number of images, and with threads and ranks."""

import json
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from scipy.spatial.transform import Rotation

from bench import terrain
from bench.harness import (
    Harness,
    Json,
    Metric,
    capture_output,
    compute_median_stage_seconds,
    format_durations,
    format_peak_memory,
)

BUDGET = "400M"
PHOTO_SIZE = (400, 300)
# The features and matches of 10,000 photos need 12 GiB.
PHOTO_BUDGET = "16G"


def measure_image_sizes(harness: Harness) -> Iterator[Metric]:
    projects = {
        "fountain": harness.shared_directory / "data" / "mvs" / "fountain",
        "300 views of 0.3 megapixels": terrain.get_or_generate_project(harness.work_directory, 300, 640, 480),
        "6 views of 24 megapixels": terrain.get_or_generate_project(harness.work_directory, 6, 6000, 4000),
    }
    for name, project in projects.items():
        reports = harness.collect_reports("reconstruct", project, "scaled")
        seconds = median(report["seconds"] for report in reports) / reports[0]["stages"]["stereo"]["megapixels"]
        yield f"{name}: to a mesh, per megapixel", format_durations(seconds)


def measure_view_counts(harness: Harness) -> Iterator[Metric]:
    for view_count in (200, 2000):
        reports = harness.collect_reports(
            "reconstruct",
            terrain.get_or_generate_project(harness.work_directory, view_count, 320, 240),
            "scaled",
            "--memory",
            BUDGET,
        )
        seconds = median(report["seconds"] for report in reports) / view_count
        yield (
            f"{view_count:,} small views in `--memory {BUDGET}`: per view",
            f"{format_durations(seconds)} in {format_peak_memory(reports[-1])}",
        )


def read_poses(path: Path) -> dict[str, tuple[float, ...]]:
    """Returns QW, QX, QY, QZ, TX, TY and TZ of each image in COLMAP's images.bin."""
    keypoint_bytes = 24
    poses = {}
    with path.open("rb") as file:
        for _ in range(struct.unpack("<Q", file.read(8))[0]):
            pose = struct.unpack("<I7dI", file.read(64))[1:8]
            poses[b"".join(iter(lambda: file.read(1), b"\0")).decode()] = pose
            file.seek(keypoint_bytes * struct.unpack("<Q", file.read(8))[0], 1)
    return poses


def format_pose_errors(survey: terrain.Survey, model_directory: Path) -> str:
    """Formats the median and largest errors after a similarity: of the centers relative to the altitude, and angles."""
    poses = read_poses(model_directory / "images.bin")
    views = [view for view, name in enumerate(survey.names) if name in poses]
    values = np.array([poses[survey.names[view]] for view in views])
    world_from_camera = Rotation.from_quat(values[:, [1, 2, 3, 0]]).inv()
    actual, expected = (
        centers - centers.mean(0) for centers in (-world_from_camera.apply(values[:, 4:]), survey.centers[views])
    )
    truth_from_world = Rotation.align_vectors(expected, actual)[0]
    actual = truth_from_world.apply(actual)
    actual *= (actual * expected).sum() / (actual * actual).sum()
    distances = 100 * np.linalg.norm(actual - expected, axis=1) / terrain.ALTITUDE
    differences = Rotation.from_matrix(survey.camera_from_world[views]) * truth_from_world * world_from_camera
    angles = np.degrees(differences.magnitude())
    return f"{np.median(distances):.3f} / {distances.max():.3f}%, {np.median(angles):.3f} / {angles.max():.3f}°"


def measure_photo_count(harness: Harness, photo_count: int) -> Iterator[Metric]:
    photos = terrain.get_or_generate_photos(harness.work_directory, photo_count, *PHOTO_SIZE)
    reports = harness.collect_reports("reconstruct", photos, "scaled", "--memory", PHOTO_BUDGET)
    seconds = median(report["wall_seconds"] for report in reports) / photo_count
    stages = reports[-1]["stages"]
    registered_count = stages["map"]["registered_image_count"]
    yield (
        f"{photo_count:,} photos to `textured.glb`: per photo, and registered",
        f"{format_durations(seconds)} in {format_peak_memory(reports[-1])}, {registered_count:,}",
    )
    stage_seconds = {name: stage["seconds"] / photo_count for name, stage in stages.items() if stage.get("seconds")}
    yield f"{photo_count:,} photos: {' / '.join(stage_seconds)} per photo", format_durations(*stage_seconds.values())
    survey = terrain.plan_irregular_survey(photo_count, *PHOTO_SIZE)
    yield (
        f"{photo_count:,} photos: median / largest error of the centers and rotations",
        format_pose_errors(survey, harness.work_directory / "scaled" / "distorted" / "sparse" / "0"),
    )
    harness.clear_path("scaled")


def time_stereo(harness: Harness, rank_count: int, threads: int) -> float:
    launcher = (
        ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", rank_count]
        if rank_count > 1
        else []
    )
    command = [
        *launcher,
        harness.program,
        "stereo",
        terrain.get_or_generate_project(harness.work_directory, 200, 320, 240),
        "--threads",
        threads,
    ]

    def run_stereo() -> Json:
        return dict(
            json.loads(capture_output([*command, "-o", harness.clear_path("scaled"), "--device=cpu", "--json", "-q"]))
        )

    return compute_median_stage_seconds(
        [run_stereo() for _ in range(1 if rank_count * threads == 1 else harness.max_run_count)], "stereo"
    )


def measure_speedups(harness: Harness) -> Iterator[Metric]:
    ideal_seconds = time_stereo(harness, 1, 1) / harness.threads
    configurations = {"threads": (1, harness.threads), "ranks of 2 threads": (harness.threads // 2, 2)}
    for name, (rank_count, threads) in configurations.items():
        if rank_count == 1 or shutil.which("mpirun"):
            seconds = time_stereo(harness, rank_count, threads)
            yield (
                f"Stereo on 200 small views by {name}, and the parallel efficiency",
                f"{format_durations(seconds)}, {100 * ideal_seconds / seconds:.0f}%",
            )


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    if not harness.runs_large_jobs:
        return
    yield from measure_image_sizes(harness)
    yield from measure_view_counts(harness)
    # The 1,200 megapixels of 10,000 photos take minutes on the CPU, and their workspace about 40 GB.
    for photo_count in (1000, 10_000) if harness.on_gpu or harness.includes_largest else ():
        yield from measure_photo_count(harness, photo_count)
    if harness.column == "all-cores":
        yield from measure_speedups(harness)
    harness.clear_path("scaled")
