"""Time from a flight's photos to its orthophoto, DSM and LAS cloud, and the size of those files."""

from collections.abc import Iterator
from statistics import median

from bench.harness import Harness, Metric, compute_median_stage_seconds, format_durations

MAP_FILES = {"orthophoto": "orthophoto.tif", "dsm": "dsm.tif", "las": "fused.las"}


def measure_flight(harness: Harness, name: str, directory: str) -> Iterator[Metric]:
    photos = harness.shared_directory / "data" / directory / name / "images"
    reports = harness.collect_reports("reconstruct", photos, "flight", "--to", ",".join(MAP_FILES))
    workspace, maps = harness.work_directory / "flight", reports[0]["stages"]["map_export"]
    yield (
        f"{name}: photos to three maps, whole command / the maps' part",
        format_durations(
            median(report["wall_seconds"] for report in reports), compute_median_stage_seconds(reports, "map_export")
        ),
    )
    conversions = (harness.collect_reports("convert", workspace, file_name) for file_name in MAP_FILES.values())
    yield (
        f"{name}: `convert` to orthophoto / DSM / LAS",
        format_durations(*(median(report["wall_seconds"] for report in runs) for runs in conversions)),
    )
    megabytes = " / ".join(f"{(workspace / file_name).stat().st_size / 1e6:.0f}" for file_name in MAP_FILES.values())
    yield (
        f"{name}: cells; size of orthophoto / DSM / LAS",
        f"{maps['width']:,} × {maps['height']:,} of {100 * maps['resolution_m']:.1f} cm; {megabytes} MB",
    )
    for path_name in ("flight", *MAP_FILES.values()):
        harness.clear_path(path_name)


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    yield from measure_flight(harness, "brighton", "captures")
    if harness.runs_large_jobs:
        yield from measure_flight(harness, "seneca", "sfm")
