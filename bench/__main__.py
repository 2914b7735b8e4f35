"""Measures this machine and prints every metric. Those marked with * are also written to docs/performance.md."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import rayknit
from bench import adjust, commands, large_photos, maps, mesh, normals, rgbd, scale, sfm, slam, stereo, texture, video
from bench.harness import COLUMNS, Harness, Metric
from bench.table import Table

SUITES = {
    "commands": commands.measure_metrics,
    "large-photos": large_photos.measure_metrics,
    "sfm": sfm.measure_metrics,
    "stereo": stereo.measure_metrics,
    "mesh": mesh.measure_metrics,
    "texture": texture.measure_metrics,
    "maps": maps.measure_metrics,
    "scale": scale.measure_metrics,
    "adjust": adjust.measure_metrics,
    "slam": slam.measure_metrics,
    "rgbd": rgbd.measure_metrics,
    "normals": normals.measure_metrics,
    "video": video.measure_metrics,
}


def describe_machine(harness: Harness) -> Iterator[Metric]:
    if harness.on_gpu:
        yield "Machine", harness.run_rayknit("info")["checks"][-1]["description"]
        return
    names = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    yield "Machine", f"{harness.threads} × {next(names, ': CPU').split(': ')[1]}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--suite", action="append", choices=SUITES, help="default: all")
    parser.add_argument("--column", action="append", choices=COLUMNS, help="default: all that this machine has")
    parser.add_argument("--runs", type=int, default=5, help="maximum number of runs for each timing")
    parser.add_argument(
        "--largest", action="store_true", help="add 29 million observations, 5,000 keyframes and 20,000 frames"
    )
    parser.add_argument(
        "--recording", action="append", type=Path, default=[], help="a complete RGB-D recording, with groundtruth.txt"
    )
    parser.add_argument("--page", type=Path, default=Path("docs/performance.md"), help="the page that has the table")
    parser.add_argument("--program", type=Path, default=Path("build/bin/rayknit"))
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="for generated inputs and outputs")
    options = parser.parse_args()
    shared_directory = Path(os.environ.get("RAYKNIT_TEST_DATA", "../shared"))
    if not (shared_directory / "tools").is_dir():
        parser.exit(message="skipped: set RAYKNIT_TEST_DATA to the directory that has data/ and tools/\n")

    options.work.mkdir(parents=True, exist_ok=True)
    table = Table(options.page)
    for column in options.column or COLUMNS:
        harness = Harness(
            program=options.program,
            shared_directory=shared_directory,
            work_directory=options.work,
            column=column,
            max_run_count=options.runs,
            includes_largest=options.largest,
            recordings=options.recording,
        )
        if harness.on_gpu and not harness.has_gpu():
            print("skipped: there is no GPU")
            continue
        rayknit.set_threads(harness.threads)
        for suite in (describe_machine, *(SUITES[name] for name in options.suite or SUITES)):
            for label, value in suite(harness):
                marker = "*" if table.update_cell(label, COLUMNS[column], value) else " "
                print(f"{marker} {COLUMNS[column]}: {label}: {value}", flush=True)


if __name__ == "__main__":
    main()
