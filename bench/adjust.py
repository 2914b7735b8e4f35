"""Sparse bundle adjustment: the time to come within 1% of the lowest known cost, compared with Ceres and COLMAP."""

import json
import shutil
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.harness import (
    Harness,
    Json,
    Metric,
    capture_output,
    compute_median_stage_seconds,
    format_durations,
    format_median_duration,
    format_peak_memory,
)


@dataclass(frozen=True)
class Problem:
    name: str
    lowest_cost: float
    # The number of iterations that suffices to come within 1%. If None, the solver runs to convergence.
    iterations: int | None = None
    ceres_solvers: tuple[str, ...] = ("dense", "sparse", "iterative")


# The minima of the real problems are Ceres's; for the generated ones these are the lowest costs recorded with the data.
PROBLEMS = [
    Problem("49-7776", 13_344.24),
    Problem("21-11315", 30_378.64),
    Problem("16-22106", 18_033.90),
    Problem("ladybug", 349_883, 5, ("iterative",)),
    Problem("venice", 1_682_163, 5, ()),
]
SEEDS = (0, 1, 3)
# After this many iterations, the cost of a generated problem is within 0.01% of its minimum.
SEED_ITERATION_COUNT = 15
FINAL = Problem("final", 21_670_811, 5, ())


def get_problem_path(harness: Harness, problem: Problem) -> Path:
    real_path = harness.shared_directory / "data" / "bal" / f"problem-{problem.name}-pre.txt.bz2"
    if real_path.exists():
        return real_path
    return harness.get_or_generate(
        f"{problem.name}.txt", lambda path: harness.run_tool("make_bal.py", problem.name, path)
    )


def find_seconds_to_reach(problem: Problem, stage: Json) -> float:
    return next(
        (step["seconds"] for step in stage["trace"] if step["cost"] <= 1.01 * problem.lowest_cost), float("inf")
    )


def measure_ceres_seconds(harness: Harness, problem: Problem) -> float:
    """Returns the time to come within 1% with the fastest of Ceres's solvers."""

    def measure_solver(solver: str) -> float:
        command = [
            harness.program.with_name("ceres_adjust"),
            get_problem_path(harness, problem),
            solver,
            harness.threads,
            8,
        ]
        return find_seconds_to_reach(problem, json.loads(capture_output(command)))

    fastest_solver = min(problem.ceres_solvers, key=measure_solver)
    return median(harness.repeat_measurement(lambda: measure_solver(fastest_solver)))


def measure_problem(harness: Harness, problem: Problem) -> Generator[Metric, None, float]:
    """Returns the seconds to come within 1%."""
    limit_flags = [] if problem.iterations is None else ["--max-iterations", problem.iterations]
    reports = harness.collect_reports("adjust", get_problem_path(harness, problem), "adjusted.txt", *limit_flags)
    seconds = median(find_seconds_to_reach(problem, report["stages"]["adjust"]) for report in reports)
    memory = "" if problem.iterations is None else f" in {format_peak_memory(reports[-1])}"
    yield f"{problem.name}: to within 1% of the lowest cost", format_durations(seconds) + memory
    if problem.ceres_solvers and not harness.on_gpu and harness.program.with_name("ceres_adjust").exists():
        yield f"{problem.name}: Ceres 2.1 in the same run", format_durations(measure_ceres_seconds(harness, problem))
    if problem.iterations is None:
        score = harness.run_scorer(
            "score_bal.py",
            harness.work_directory / "adjusted.txt",
            "--same-observations",
            get_problem_path(harness, problem),
        )
        yield f"{problem.name}: final cost", f"{score['cost']:,.2f}"
    return seconds


def measure_seed(harness: Harness, name: str, seed: int) -> float:
    """Returns the seconds to come within 1% of the run's own final cost."""
    path = harness.get_or_generate(
        f"{name}.txt" if seed == 0 else f"{name}-{seed}.txt",
        lambda path: harness.run_tool("make_bal.py", name, path, "--seed", seed),
    )
    reports = harness.collect_reports("adjust", path, "adjusted.txt", "--max-iterations", SEED_ITERATION_COUNT)
    stages = [report["stages"]["adjust"] for report in reports]
    return median(find_seconds_to_reach(Problem(name, stage["final_cost"]), stage) for stage in stages)


def measure_shared_intrinsics(harness: Harness) -> Iterator[Metric]:
    script = [
        sys.executable,
        Path(__file__).with_name("make_one_camera.py"),
        harness.shared_directory / "tools",
        "ladybug",
    ]
    problem = harness.get_or_generate(
        "2000-images.txt", lambda path: capture_output([*script, path, "--scale", 2000 / 1723])
    )
    for name, options in {"separate": [], "shared": ["--shared-intrinsics"]}.items():
        reports = harness.collect_reports("adjust", problem, "adjusted.txt", *options)
        stages = [report["stages"]["adjust"] for report in reports]
        seconds_to_reach = median(find_seconds_to_reach(Problem("", stage["final_cost"]), stage) for stage in stages)
        yield (
            f"2,000 images of one camera, {name} intrinsics: within 1% / to convergence",
            format_durations(seconds_to_reach, compute_median_stage_seconds(reports, "adjust")),
        )


def measure_colmap_model(harness: Harness) -> Iterator[Metric]:
    model = harness.shared_directory / "data" / "models" / "sceaux-bin"
    reports = harness.collect_reports("adjust", model, "adjusted")
    yield "Sceaux's model: whole command", format_durations(median(report["wall_seconds"] for report in reports))
    if shutil.which("colmap") and not harness.on_gpu:
        start = time.perf_counter()
        capture_output(
            [
                "taskset",
                f"{2**harness.threads - 1:x}",
                "colmap",
                "bundle_adjuster",
                "--input_path",
                model,
                "--output_path",
                harness.work_directory / "adjusted",
            ]
        )
        yield (
            "Sceaux's model: `colmap bundle_adjuster` 3.8 in the same run",
            format_durations(time.perf_counter() - start),
        )


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    real_seconds = []
    for problem in PROBLEMS + ([FINAL] if harness.includes_largest else []):
        seconds = yield from measure_problem(harness, problem)
        if problem.iterations is None:
            real_seconds.append(seconds)
    yield "Three BAL problems: to within 1% of the lowest cost", format_median_duration(real_seconds)
    for name in ("ladybug", "venice") if harness.runs_large_jobs else ("ladybug",):
        yield (
            f"{name}, three seeds: to within 1% of the lowest cost",
            format_median_duration(measure_seed(harness, name, seed) for seed in SEEDS),
        )
    if harness.runs_large_jobs:
        yield from measure_shared_intrinsics(harness)
    yield from measure_colmap_model(harness)
    harness.clear_path("adjusted.txt")
