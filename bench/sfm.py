"""Structure from motion: the time from photos to a model, and its accuracy, beside pycolmap's global mapper."""

import importlib.util
import random
import sys
import time
from collections.abc import Generator, Iterator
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
    format_percentages,
)

SETS = ("castle", "temple", "cereal", "reichstag", "seneca")
# pycolmap takes minutes on one core for each of the other sets.
SMALL_SETS = ("temple",)
STAGES = ("features", "match", "map")


def link_shuffled_set(source: Path, destination: Path) -> None:
    """Links the images of `source` under names in a random order, and copies its reference with those names."""
    images = sorted((source / "images").iterdir())
    random.Random(0).shuffle(images)
    names = {image.name: f"{index:04}{image.suffix}" for index, image in enumerate(images)}
    for directory in ("images", "reference"):
        (destination / directory).mkdir(parents=True)
    for image in images:
        (destination / "images" / names[image.name]).symlink_to(image.resolve())
    for path in (source / "reference").glob("*.txt"):
        lines = (" ".join(names.get(field, field) for field in line.split()) for line in path.read_text().splitlines())
        (destination / "reference" / path.name).write_text("".join(f"{line}\n" for line in lines))


def format_score(score: Json) -> str:
    areas = format_percentages(score["auc_1"], score["auc_3"], score["auc_5"])
    return f"{areas}, {score['registered']} of {score['images']} images"


def measure_pycolmap(harness: Harness, name: str, directory: Path) -> Iterator[Metric]:
    output = harness.clear_path("pycolmap")
    script = Path(__file__).with_name("pycolmap_sfm.py")
    start = time.perf_counter()
    capture_output([sys.executable, script, directory / "images", output, harness.threads])
    yield f"{name}: pycolmap in the same run", format_durations(time.perf_counter() - start)
    score = harness.run_scorer("score_poses.py", directory / "reference", output / "sparse")
    yield f"{name}: pycolmap's AUC at 1° / 3° / 5°", format_score(score)
    harness.clear_path("pycolmap")


def measure_set(harness: Harness, name: str) -> Generator[Metric, None, Json]:
    """Returns the set's score, with the `seconds` of the whole command."""
    source = harness.shared_directory / "data" / "sfm" / name
    directory = harness.get_or_generate(f"sfm-{name}", lambda path: link_shuffled_set(source, path))
    reports = harness.collect_reports("sfm", directory / "images", "sfm")
    seconds = (compute_median_stage_seconds(reports, stage) for stage in STAGES)
    yield f"{name}: features / matching / mapping", format_durations(*seconds)
    wall_seconds = median(report["wall_seconds"] for report in reports)
    yield f"{name}: `sfm`, whole command", format_durations(wall_seconds)
    score = harness.run_scorer("score_poses.py", directory / "reference", harness.work_directory / "sfm" / "sparse")
    yield f"{name}: AUC at 1° / 3° / 5°", format_score(score)
    if not harness.on_gpu and importlib.util.find_spec("pycolmap") and (harness.runs_large_jobs or name in SMALL_SETS):
        yield from measure_pycolmap(harness, name, directory)
    return score | {"seconds": wall_seconds}


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    scores = []
    for name in SETS:
        scores.append((yield from measure_set(harness, name)))
    yield "Five sets: `sfm` per photo", format_median_duration(score["seconds"] / score["images"] for score in scores)
    areas = {key: median(score[key] for score in scores) for key in ("auc_1", "auc_3", "auc_5")}
    counts = {key: sum(score[key] for score in scores) for key in ("registered", "images")}
    yield "Five sets: AUC at 1° / 3° / 5°", format_score(areas | counts)
    harness.clear_path("sfm")
