"""Whole commands on posed JPEG photos of 12 and 24 megapixels, with all of the memory and with 8 GB.

The results take 29 bytes a pixel, so a disk can set the time. Where /dev/shm has room, the commands write there, and
the first one is repeated in the work directory.
"""

import ctypes
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench import terrain
from bench.harness import Harness, Metric, format_durations, format_peak_memory

MEMORY_FILE_SYSTEM = Path("/dev/shm")
# The results of 1,200 megapixels, and the work directory under the smallest budget.
REQUIRED_BYTES = 80 * 10**9
SMALL_GPU_BYTES = 8 << 30


@contextmanager
def limit_free_gpu_memory(free_bytes: int) -> Iterator[None]:
    """Occupies all but `free_bytes` of the first GPU, so that another process sees a small card in a large host."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call_driver(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise OSError(f"{name} failed with the status {status}")

    context, free, total, memory = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
    call_driver("cuInit", 0)
    call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call_driver("cuCtxPushCurrent_v2", context)
    call_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    call_driver("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(max(free.value - free_bytes, 1)))
    try:
        yield
    finally:
        call_driver("cuMemFree_v2", memory)
        call_driver("cuCtxPopCurrent_v2", ctypes.byref(context))
        call_driver("cuDevicePrimaryCtxRelease_v2", 0)


def get_or_generate_distorted_project(project: Path) -> Path:
    """Returns `project` with a lens that moves no pixel by more than a tenth, but needs undistortion."""
    directory = project.with_name(f"{project.name}-distorted")
    if not (directory / "images").exists():
        shutil.copytree(project / "sparse", directory / "sparse", dirs_exist_ok=True)
        _, _, width, height, focal_length, _, *center = (project / "sparse" / "cameras.txt").read_text().split()
        camera = ["1", "SIMPLE_RADIAL", width, height, focal_length, *center, "0.0001"]
        (directory / "sparse" / "cameras.txt").write_text(" ".join(camera) + "\n")
        (directory / "images").symlink_to((project / "images").resolve())
    return directory


def time_reconstruction(harness: Harness, project: Path, *options: object) -> str:
    """Returns the formatted time for each megapixel, from the command's start to its exit, and the peak memory."""
    reports = harness.collect_reports("reconstruct", project, "large", *options)
    harness.clear_path("large")
    seconds = median(report["wall_seconds"] for report in reports) / reports[0]["stages"]["stereo"]["megapixels"]
    return f"{format_durations(seconds)} in {format_peak_memory(reports[-1])}"


def measure_variants(harness: Harness, output_harness: Harness) -> Iterator[Metric]:
    """The projects are in the work directory of `harness`, and the results in that of `output_harness`."""
    project = terrain.get_or_generate_project(harness.work_directory, 100, 4000, 3000)
    yield "100 posed photos of 12 megapixels to a mesh: per megapixel", time_reconstruction(output_harness, project)
    yield "The same in `--memory 8G`", time_reconstruction(output_harness, project, "--memory", "8G")
    if not harness.on_gpu:
        return
    yield "The same with undistortion", time_reconstruction(output_harness, get_or_generate_distorted_project(project))
    larger_project = terrain.get_or_generate_project(harness.work_directory, 50, 6000, 4000)
    yield "50 posed photos of 24 megapixels: per megapixel", time_reconstruction(output_harness, larger_project)
    with limit_free_gpu_memory(SMALL_GPU_BYTES):
        yield "12 megapixels with 8 GB of GPU memory", time_reconstruction(output_harness, project)
        yield "24 megapixels with 8 GB of GPU memory", time_reconstruction(output_harness, larger_project)
    if output_harness is not harness:
        yield "12 megapixels, written to disk", time_reconstruction(harness, project)


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    if not harness.runs_large_jobs:
        return
    if not MEMORY_FILE_SYSTEM.is_dir() or shutil.disk_usage(MEMORY_FILE_SYSTEM).free < REQUIRED_BYTES:
        yield from measure_variants(harness, harness)
        return
    with TemporaryDirectory(dir=MEMORY_FILE_SYSTEM) as directory:
        yield from measure_variants(harness, replace(harness, work_directory=Path(directory)))
