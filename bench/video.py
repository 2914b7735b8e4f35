"""Time and error of tracking real videos, and frame time and memory on a long generated one."""

import multiprocessing
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import rayknit
from bench import street
from bench.harness import (
    Harness,
    Metric,
    compute_median_stage_seconds,
    format_digits,
    format_durations,
    read_process_bytes,
)

METHODS = ("patch", "dense")


def extract_frames(video: Path, directory: Path) -> None:
    """Decodes `video` for a machine without FFmpeg. Each file is named by its timestamp."""
    directory.mkdir()
    capture = cv2.VideoCapture(str(video))
    while (frame := capture.read()[1]) is not None:
        gray = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        cv2.imwrite(str(directory / f"{capture.get(cv2.CAP_PROP_POS_MSEC) / 1000:.6f}.png"), gray)


def measure_tracking(harness: Harness, ground_truth: Path, source: Path, *options: object) -> str:
    reports = harness.collect_reports("track", source, "video", *options)
    stage = reports[0]["stages"]["track"]
    lost_frame_count = stage["frames"] - stage["segments"][stage["main_segment"]]["frames"]
    error = harness.run_scorer(
        "score_trajectory.py", "--align", "sim3", ground_truth, harness.work_directory / "video" / "trajectory.txt"
    )
    duration = format_durations(compute_median_stage_seconds(reports, "track"))
    lost_suffix = f", {lost_frame_count} lost" if lost_frame_count else ""
    loop_suffix = f", {stage['loop_count']} loops" if stage["loop_count"] else ""
    return f"{duration}, {format_digits(100 * error['ate_rmse'])} cm{lost_suffix}{loop_suffix}"


def measure_real_videos(harness: Harness) -> Iterator[Metric]:
    for name in ("tsukuba", "kitti00", "kitti06"):
        directory = harness.shared_directory / "data" / "video" / name
        ground_truth, source = directory / "groundtruth.txt", directory / "video.mp4"
        if not shutil.which("ffmpeg"):
            source = harness.get_or_generate(name, partial(extract_frames, source))
        for method in METHODS[:1] if name == "kitti06" else METHODS:
            yield (
                f"{name}, `{method}`: tracking, and its error",
                measure_tracking(
                    harness, ground_truth, source, "--method", method, "--calibration", directory / "calib.txt"
                ),
            )
        yield f"{name} without calibration: the same", measure_tracking(harness, ground_truth, source)
    for directory in harness.recordings:
        for method in METHODS:
            yield (
                f"{directory.name} without depth, `{method}`: the same",
                measure_tracking(harness, directory / "groundtruth.txt", directory, "--no-depth", "--method", method),
            )
    harness.clear_path("video")


def measure_long_video(harness: Harness, method: str, frame_count: int) -> str:
    camera = rayknit.Camera(
        "PINHOLE", street.WIDTH, street.HEIGHT, [street.FOCAL] * 2 + [street.WIDTH / 2, street.HEIGHT / 2]
    )
    tracker = rayknit.VideoTracker(
        camera, method="dense" if method == "dense" else "patch", device=harness.device, threads=harness.threads
    )
    times = []
    for image, _ in street.render_frames(frame_count):
        start = time.perf_counter()
        tracker.track(image)
        times.append(time.perf_counter() - start)
    tracker.finish()
    quarters = [float(np.mean(part)) for part in np.array_split(times, 4)]
    return f"{format_durations(quarters[0], quarters[-1])} in {read_process_bytes('VmHWM') / 1e9:.2f} GB"


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    yield from measure_real_videos(harness)
    for method in METHODS if harness.includes_largest else ():
        # A separate process gives the run its own peak memory.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield (
                f"20,000 generated frames, `{method}`: a frame of the first / last quarter",
                pool.apply(measure_long_video, (harness, method, 20_000)),
            )
