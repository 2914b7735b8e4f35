"""Time, memory and accuracy of reconstructing posed photos."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

from bench.harness import (
    Harness,
    Metric,
    compute_median_stage_seconds,
    format_durations,
    format_median_duration,
    format_peak_memory,
    format_percentages,
)

GIPUMA_FLAGS = ("--cost", "gradient", "--window-size", 15, "--best-n", 3)
# Each entry is a scene, the label suffix of its options, and the options.
SCORED_RUNS: list[tuple[str, str, tuple[object, ...]]] = [
    *((scene, "", ()) for scene in ("room", "hard", "art", "fountain")),
    *(("room", f", `{quality}`", ("--quality", quality)) for quality in ("fast", "best")),
    ("room", ", Gipuma's cost", (*GIPUMA_FLAGS, "--min-angle-deg", 10, "--max-angle-deg", 30)),
    ("art", ", Gipuma's cost", GIPUMA_FLAGS),
]
REAL_SCENES = ("houses", "sofa", "howitzer", "gum", "courthouse", "temple", "brighton", "sceaux")
# The scenes that have true depths, and the distance in metres within which a point of the cloud is correct.
CLOUD_TOLERANCES = {"room": 0.02, "hard": 0.02, "art": 0.01, "houses": 0.002, "sofa": 0.04}


def get_scene_directory(harness: Harness, scene: str) -> Path:
    real_directory = harness.shared_directory / "data" / "mvs"
    for directory in (real_directory / scene, harness.shared_directory / "data" / "captures" / scene):
        if directory.exists():
            return directory
    names = ("fountain/images/0002", "art/images/view3", "fountain/images/0009", "sceaux/images/100_7105")
    hard_scene_flags = (
        "--seed",
        1,
        "--views",
        6,
        "--noise",
        3,
        "--exposure",
        0.25,
        "--photos",
        *(real_directory / f"{n}.jpg" for n in names),
    )
    return harness.get_or_generate(
        scene, lambda path: harness.run_tool("make_mvs_scene.py", path, *(hard_scene_flags if scene == "hard" else ()))
    )


def measure_timings(harness: Harness) -> Iterator[Metric]:
    for scene in ("room", "art", "fountain"):
        reports = harness.collect_reports("reconstruct", get_scene_directory(harness, scene), "timed")
        megapixels = reports[0]["stages"]["stereo"]["megapixels"]
        yield (
            f"{scene}: stereo per megapixel",
            format_durations(compute_median_stage_seconds(reports, "stereo") / megapixels),
        )
        yield (
            f"{scene}: fusion / mesh",
            format_durations(
                compute_median_stage_seconds(reports, "fuse"), compute_median_stage_seconds(reports, "mesh")
            ),
        )
    yield "fountain: whole command", format_durations(median(report["wall_seconds"] for report in reports))
    yield "fountain: peak memory", format_peak_memory(reports[-1])
    for scene, name, options in SCORED_RUNS[4:7] if harness.runs_large_jobs else SCORED_RUNS[4:5]:
        reports = harness.collect_reports("stereo", get_scene_directory(harness, scene), "timed", *options)
        yield f"{scene}{name}: stereo", format_durations(compute_median_stage_seconds(reports, "stereo"))
    harness.clear_path("timed")


def measure_real_scene_timings(harness: Harness) -> Iterator[Metric]:
    scenes = ("art", "sofa", "temple") if harness.column == "one-core" else ("fountain", "art", *REAL_SCENES)
    stereo_seconds, fusion_seconds = [], []
    for scene in scenes:
        reports = harness.collect_reports("reconstruct", get_scene_directory(harness, scene), "timed")
        megapixels = reports[0]["stages"]["stereo"]["megapixels"]
        stereo_seconds.append(compute_median_stage_seconds(reports, "stereo") / megapixels)
        fusion_seconds.append(compute_median_stage_seconds(reports, "fuse") / megapixels)
    harness.clear_path("timed")
    yield "Real sets: stereo per megapixel", format_median_duration(stereo_seconds)
    yield "Real sets: fusion per megapixel", format_median_duration(fusion_seconds)


def score_with_truth(harness: Harness, scene: str, name: str, output: Path) -> list[Metric]:
    """Scores the filtered maps and the cloud. Most peers do not filter, so two scenes are also scored unfiltered."""
    scene_directory = get_scene_directory(harness, scene)
    common = [scene_directory, "--depth-maps", output / "stereo" / "depth_maps"]
    tolerance = CLOUD_TOLERANCES[scene]
    score = harness.run_scorer("score_mvs.py", *common, "--cloud", output / "fused.ply", "--tolerance", tolerance)
    maps, f1 = score["maps"], score["cloud"][f"at_{tolerance}"]["f1"]
    if scene == "houses":
        label = "houses: depth within 1% / wrong of kept / F1"
        return [(label, f"{maps['within_1%']:.1f} / {maps['wrong_of_kept']:.2f} / {f1:.1f}%")]
    if scene == "sofa":
        return [
            (
                "sofa: depth within 5% / F1",
                format_percentages(compute_percent_within(scene_directory, output, 0.05), f1),
            )
        ]
    label = f"{scene}{name}: depth within 1% / 0.25% / F1"
    metrics = [(label, format_percentages(maps["within_1%"], maps["within_0.25%"], f1))]
    if scene + name == "room":
        metrics.append(("room: thin parts within 1%", format_percentages(maps["thin_within_1%"])))
    if scene + name in ("room", "art"):
        unfiltered = harness.run_scorer("score_mvs.py", *common, "--kind", "photometric")["maps"]
        label = f"{scene}, before the filter: depth within 1% / 0.25%"
        metrics.append((label, format_percentages(unfiltered["within_1%"], unfiltered["within_0.25%"])))
    return metrics


def compute_percent_within(scene_directory: Path, output: Path, tolerance: float) -> float:
    """Returns the percentage of the measured depths that the filtered maps match within the relative `tolerance`."""
    matches = []
    for path in sorted((scene_directory / "gt").glob("*.npz")):
        expected = np.load(path)["depth"].ravel()
        payload = (output / "stereo" / "depth_maps" / f"{path.stem}.geometric.bin").read_bytes().split(b"&", 3)[3]
        matches.append((abs(np.frombuffer(payload, "<f4") - expected) <= tolerance * expected)[expected > 0])
    return 100 * float(np.concatenate(matches).mean())


def score_fountain(harness: Harness, output: Path) -> list[Metric]:
    maps = ("--depth-maps", output / "stereo" / "depth_maps")
    scene_directory = get_scene_directory(harness, "fountain")
    score = harness.run_scorer("score_mvs.py", scene_directory, *maps, "--confirm", 2, "--tolerance", 0.02)
    confirmed, near = score["confirmed"], score["confirmed_cloud"]["at_0.02"]["sparse_covered"]
    label = "fountain: pixels that two views confirm / sparse points within 1% / within 2 cm"
    return [(label, format_percentages(confirmed["kept"], confirmed["sparse_within_1%"], near))]


def format_photo_consistency(supported: float, contradicted: float) -> str:
    return f"{supported:.1f} / {contradicted:.2f}%"


def score_output(
    harness: Harness, scene: str, name: str, output: Path, photo_scores: list[tuple[float, float]]
) -> list[Metric]:
    """Appends the supported and contradicted percentages of a scene without true depths to `photo_scores`."""
    if scene in CLOUD_TOLERANCES:
        metrics = score_with_truth(harness, scene, name, output)
    elif scene == "fountain":
        metrics = score_fountain(harness, output)
    else:
        score = harness.run_scorer("score_photo_consistency.py", output)
        percentages = (score["supported"], score["contradicted"])
        photo_scores.append(percentages)
        metrics = [(f"{scene}: supported / contradicted", format_photo_consistency(*percentages))]
    shutil.rmtree(output)
    return metrics


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    yield from measure_timings(harness)
    yield from measure_real_scene_timings(harness)
    if harness.column == "one-core":
        return
    runs = [*(SCORED_RUNS if harness.runs_large_jobs else SCORED_RUNS[:5]), *((scene, "", ()) for scene in REAL_SCENES)]
    jobs = []
    for run_index, (scene, name, options) in enumerate(runs):
        output = harness.clear_path(f"scored-{run_index}")
        unfiltered_flags = ["--keep-unfiltered"] if scene + name in ("room", "art") else []
        harness.run_rayknit("stereo", get_scene_directory(harness, scene), "-o", output, *unfiltered_flags, *options)
        if scene in CLOUD_TOLERANCES:
            harness.run_rayknit("fuse", output)
        jobs.append((scene, name, output))
    photo_scores: list[tuple[float, float]] = []
    with ThreadPoolExecutor(harness.threads) as pool:
        for metrics in pool.map(lambda job: score_output(harness, job[0], job[1], job[2], photo_scores), jobs):
            yield from metrics
    supported, contradicted = zip(*photo_scores, strict=True)
    yield "Six captures: supported / contradicted", format_photo_consistency(median(supported), median(contradicted))
