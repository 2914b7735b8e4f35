"""Complete tasks with default options, files included, through each interface, on inputs not used for tuning."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import rayknit
from bench import street, terrain
from bench.harness import Harness, Metric, capture_output, format_durations, format_percentages

JOB_REPEAT_LIMIT_SECONDS = 0.5
"""Lower than the harness's limit, since there are many jobs and each runs through three interfaces."""


@dataclass(frozen=True)
class Job:
    task: str
    description: str
    source: Path
    output: str = "result"
    to: str = ""

    @property
    def is_in_place(self) -> bool:
        return self.task in ("fuse", "texture")


def write_looped_recording(recording: Path, directory: Path, frame_count: int) -> None:
    """Creates a recording of `frame_count` links that traverse the frames of `recording` forward and backward."""
    directory.mkdir()
    (directory / "camera-intrinsics.txt").symlink_to((recording / "camera-intrinsics.txt").resolve())
    for suffix in ("depth.png", "color.jpg"):
        files = sorted(recording.resolve().glob(f"*.{suffix}"))
        files += files[-2:0:-1]
        for frame_index in range(frame_count):
            (directory / f"frame-{frame_index:06}.{suffix}").symlink_to(files[frame_index % len(files)])


def list_photo_jobs(description: str, project: Path, workspace: Path) -> Iterator[Job]:
    yield Job("reconstruct", description, project, workspace.name)
    yield Job("fuse", "their depth maps", workspace)
    yield Job("mesh", "their depth maps", workspace)
    yield Job("texture", "their mesh", workspace)
    yield Job("convert", "their workspace to `gaussian-splatting`", workspace, to="gaussian-splatting")
    yield Job("convert", "their mesh to `glb`", workspace, "result.glb", "glb")


def list_jobs(harness: Harness) -> Iterator[Job]:
    data, kitchen = harness.shared_directory / "data", harness.shared_directory / "data" / "rgbd" / "redkitchen"
    size = ("--seed", 7, "--views", 5, "--width", 800, "--height", 450)
    room = harness.get_or_generate("small-room", lambda path: harness.run_tool("make_mvs_scene.py", path, *size))
    yield Job("stereo", "5 photos of 0.4 megapixels", room)
    yield Job("reconstruct", "5 photos of 0.4 megapixels", room)
    yield Job("sfm", "47 photos of a temple", data / "sfm" / "temple" / "images")
    yield Job("reconstruct", "18 aerial photos without poses", data / "captures" / "brighton" / "images", "flight")
    yield Job("convert", "their orthophoto", harness.work_directory / "flight", "result.tif", "orthophoto")
    yield from list_photo_jobs(
        "11 distorted photos of Sceaux", data / "mvs" / "sceaux", harness.work_directory / "workspace"
    )
    yield Job("adjust", "an NVM file of 22 images", data / "models" / "visualsfm-22.nvm", "result.nvm")
    yield Job(
        "reconstruct",
        "30 RGB-D frames",
        harness.get_or_generate("rgbd-30", lambda path: write_looped_recording(kitchen, path, 30)),
    )
    clip = harness.get_or_generate("street-60", lambda path: street.write_frames(path, 60))
    yield Job("track", "60 video frames", clip)
    yield Job("reconstruct", "60 video frames", clip)
    if not harness.runs_large_jobs:
        return
    if harness.on_gpu:
        project = terrain.get_or_generate_project(harness.work_directory, 9, 4000, 3000)
        yield Job("reconstruct", "9 photos of 12 megapixels", project)
    problem = harness.get_or_generate(
        "venice-7.txt", lambda path: harness.run_tool("make_bal.py", "venice", path, "--seed", 7)
    )
    yield Job("adjust", "a BAL file of 5 million observations", problem, "result.txt")
    yield Job(
        "reconstruct",
        "1,200 RGB-D frames",
        harness.get_or_generate("rgbd-1200", lambda path: write_looped_recording(kitchen, path, 1200)),
    )
    yield Job(
        "track",
        "1,500 video frames",
        harness.get_or_generate("street-1500", lambda path: street.write_frames(path, 1500)),
    )


def time_command(harness: Harness, job: Job) -> float:
    options = ("--to", job.to) if job.to else ()
    output = () if job.is_in_place else ("-o", harness.clear_path(job.output))
    return float(harness.run_rayknit(job.task, job.source, *output, *options)["wall_seconds"])


def time_python(harness: Harness, job: Job) -> float:
    output = () if job.is_in_place else (harness.clear_path(job.output),)
    options = {"to": job.to} if job.to else {}
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        getattr(rayknit, job.task)(job.source, *output, device=harness.device, threads=harness.threads, **options)
    return time.perf_counter() - start


def time_library(harness: Harness, job: Job) -> float:
    program = harness.program.with_name("library_task")
    return float(
        capture_output(
            [program, job.task, job.source, harness.clear_path(job.output), harness.device, harness.threads, job.to]
        )
    )


def measure_job(harness: Harness, job: Job) -> Metric:
    timers = (time_command, time_python, time_library)
    runs = [[timer(harness, job) for timer in timers]]
    while len(runs) < harness.max_run_count and sum(map(sum, runs)) < JOB_REPEAT_LIMIT_SECONDS:
        runs.append([timer(harness, job) for timer in timers])
    return f"`{job.task}`: {job.description}", format_durations(*map(median, zip(*runs, strict=True)))


def time_castle(harness: Harness) -> float:
    photos = harness.shared_directory / "data" / "sfm" / "castle" / "images"
    return float(median(report["wall_seconds"] for report in harness.collect_reports("reconstruct", photos, "result")))


def get_or_measure_one_core_seconds(harness: Harness) -> float:
    """Returns castle's time on one core. It takes about a minute, so both CPU columns share one measurement."""
    name = f"castle-one-core-{harness.program.stat().st_mtime_ns}.txt"
    one_core = replace(harness, column="one-core")
    return float(harness.get_or_generate(name, lambda path: path.write_text(str(time_castle(one_core)))).read_text())


def measure_castle(harness: Harness) -> Iterator[Metric]:
    seconds = get_or_measure_one_core_seconds(harness) if harness.column == "one-core" else time_castle(harness)
    yield "castle: photos to `textured.glb`", format_durations(seconds)
    if harness.column == "all-cores":
        fraction = get_or_measure_one_core_seconds(harness) / (harness.threads * seconds)
        yield "castle: fraction of the ideal speed-up", format_percentages(100 * fraction)
    harness.clear_path("result")


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    yield from (measure_job(harness, job) for job in list_jobs(harness))
    for name in ("result", "result.glb", "result.nvm", "result.tif", "result.txt", "workspace", "flight"):
        harness.clear_path(name)
    yield from measure_castle(harness)
