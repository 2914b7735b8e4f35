"""Shared by all benchmarks: running the command and the scorers, repetition, and formatting of results."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

Json = dict[str, Any]
Metric = tuple[str, str]
"""The label of a table row, and the formatted value with its unit."""
Result = TypeVar("Result")

COLUMNS = {"one-core": "One core", "all-cores": "All cores", "gpu": "GPU"}
REPEAT_LIMIT_SECONDS = 3


def read_process_bytes(name: str) -> int:
    """Returns a field of /proc/self/status: VmRSS is the resident memory of this process, and VmHWM its peak."""
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith(name))


def capture_output(command: Sequence[object]) -> str:
    """Runs `command` and returns its standard output. Exits if the command fails."""
    arguments = [str(word) for word in command]
    result = subprocess.run(arguments, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"failed: {' '.join(arguments)}")
    return result.stdout


def find_open3d_python() -> str:
    """Returns the path of an interpreter that has Open3D, or an empty string."""
    return os.environ.get("RAYKNIT_OPEN3D_PYTHON", sys.executable if importlib.util.find_spec("open3d") else "")


def format_digits(value: float) -> str:
    """Formats `value` with three significant digits, or as an integer from 1,000 on."""
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.3g}".rstrip(".")


def format_durations(*seconds: float) -> str:
    """Formats all of `seconds` in one common unit."""
    factor, unit = (1, "s") if min(seconds) >= 1 else (1e3, "ms") if min(seconds) >= 1e-4 else (1e6, "µs")
    return f"{' / '.join(format_digits(factor * value) for value in seconds)} {unit}"


def format_median_duration(seconds: Iterable[float]) -> str:
    """Formats the median of `seconds`, which has one time for each set or seed, followed by their range."""
    values = sorted(seconds)
    numbers, unit = format_durations(median(values), values[0], values[-1]).rsplit(" ", 1)
    middle, minimum, maximum = numbers.split(" / ")
    return f"{middle} {unit} ({minimum} to {maximum})"


def format_percentages(*values: float) -> str:
    return " / ".join(f"{value:.1f}" for value in values) + "%"


def format_peak_memory(report: Json) -> str:
    peaks = (report["peak_memory_bytes"], report["peak_gpu_memory_bytes"])
    return " + ".join(f"{peak / 1e9:.2f}" for peak in peaks if peak) + " GB"


def compute_median_stage_seconds(reports: list[Json], stage: str) -> float:
    return float(median(report["stages"][stage]["seconds"] for report in reports))


@dataclass(frozen=True)
class Harness:
    """The configuration of the measurements for one column of the table."""

    program: Path
    shared_directory: Path
    work_directory: Path
    column: str
    max_run_count: int
    includes_largest: bool
    recordings: Sequence[Path]

    @property
    def on_gpu(self) -> bool:
        return self.column == "gpu"

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    @property
    def threads(self) -> int:
        return 1 if self.column == "one-core" else len(os.sched_getaffinity(0))

    @property
    def runs_large_jobs(self) -> bool:
        return self.includes_largest or self.on_gpu or self.threads >= 8

    def has_gpu(self) -> bool:
        return subprocess.run([self.program, "info", "--device", "cuda"], capture_output=True).returncode == 0

    def run_rayknit(self, *arguments: object) -> Json:
        """Returns the command's report, with `wall_seconds` from its start to its exit."""
        common = ("--device", self.device, "--threads", self.threads, "--json", "--quiet")
        start = time.perf_counter()
        report: Json = json.loads(capture_output([self.program, *arguments, *common]))
        return report | {"wall_seconds": time.perf_counter() - start}

    def repeat_measurement(self, measure: Callable[[], Result]) -> list[Result]:
        """Calls `measure` up to `max_run_count` times, starting no new call after REPEAT_LIMIT_SECONDS."""
        start, results = time.perf_counter(), [measure()]
        while len(results) < self.max_run_count and time.perf_counter() - start < REPEAT_LIMIT_SECONDS:
            results.append(measure())
        return results

    def collect_reports(self, command: str, source: Path, output: str, *options: object) -> list[Json]:
        """Returns the reports of repeated runs. The output is removed before each."""
        return self.repeat_measurement(
            lambda: self.run_rayknit(command, source, "-o", self.clear_path(output), *options)
        )

    def clear_path(self, name: str) -> Path:
        """Removes `name` from the work directory, and returns its path."""
        shutil.rmtree(self.work_directory / name, ignore_errors=True)
        (self.work_directory / name).unlink(missing_ok=True)
        return self.work_directory / name

    def get_or_generate(self, name: str, make: Callable[[Path], object]) -> Path:
        """Returns the path of `name` in the work directory. If it does not exist, make(path) creates it."""
        if not (self.work_directory / name).exists():
            make(partial := self.clear_path(f"partial-{name}"))
            partial.rename(self.work_directory / name)
        return self.work_directory / name

    def run_tool(self, name: str, *arguments: object) -> str:
        return capture_output([sys.executable, self.shared_directory / "tools" / name, *arguments])

    def run_scorer(self, name: str, *arguments: object) -> Json:
        return dict(json.loads(self.run_tool(name, *arguments)))
