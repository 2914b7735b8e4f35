"""Runs a command of rayknit into an empty directory, and prints a chart of all of its wall time.

python bench/timeline.py build/bin/rayknit reconstruct PHOTOS [OPTION...]
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

CHART_WIDTH = 60
MIN_SPAN_FRACTION = 0.004
LABELS = {
    "input": "opening the input",
    "device": "CUDA's start, and decoding",
    "write": "waiting for files",
}

Span = tuple[str, float]
"""A label and a duration in seconds. Each span starts where the previous one ends."""


def list_report_spans(report: dict[str, Any]) -> list[Span]:
    """Returns the report's timeline, with structure from motion divided into its three steps."""
    spans = []
    for span in report["timeline"]:
        name, seconds = span["name"], span["seconds"]
        if name == "map" and not report.get("resumed") and "features" in report["stages"]:
            spans += [(step, report["stages"][step]["seconds"]) for step in ("features", "match")]
            seconds -= spans[-2][1] + spans[-1][1]
        spans.append((LABELS.get(name, name), seconds))
    return spans


def measure_spans(command: Sequence[str], parent: Path | None) -> list[Span]:
    """Runs `command`. The times before and after the report's timeline follow from the timestamps of its files."""
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        output = Path(directory) / "output"
        start = time.time()
        subprocess.run([*command, "-o", output, "--quiet"], check=True)
        end = time.time()
        report = json.loads((output / "report.json").read_text())
        # The kernel's timestamps lag by up to a timer tick.
        report_time = max((output / "report.json").stat().st_mtime, start + report["seconds"])
        commit_time = max((output / ".rayknit-manifest").stat().st_ctime, report_time)
    return [
        ("start of the process", report_time - report["seconds"] - start),
        *list_report_spans(report),
        ("report page and commit", commit_time - report_time),
        ("exit, and CUDA's end" if report["device"].startswith("cuda") else "exit", end - commit_time),
    ]


def sum_seconds(spans: Sequence[Span]) -> float:
    return sum(seconds for _, seconds in spans)


def format_chart(spans: Sequence[Span]) -> str:
    """Returns a line for each span. Those that are too short to see share the last line but one."""
    total, start, lines = sum_seconds(spans), 0.0, []
    short_spans = [span for span in spans if span[1] < MIN_SPAN_FRACTION * total]
    for label, seconds in spans:
        first, last = (round(CHART_WIDTH * moment / total) for moment in (start, start + seconds))
        if (label, seconds) not in short_spans:
            lines.append((label, seconds, " " * first + "█" * max(last - first, 1)))
        start += seconds
    lines += [("other", sum_seconds(short_spans), "")] if short_spans else []
    lines.append(("total", total, ""))
    return "\n".join(f"{label:<27}{1000 * seconds:>7,.0f} ms  {bar}".rstrip() for label, seconds, bar in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5, help="the run with the median wall time is shown")
    parser.add_argument("--work", type=Path, help="the parent of the output directories")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments, without -o")
    options = parser.parse_args()
    if options.runs < 1 or not options.command:
        parser.error("give a command, and --runs of at least 1")
    runs = sorted((measure_spans(options.command, options.work) for _ in range(options.runs)), key=sum_seconds)
    print(format_chart(runs[len(runs) // 2]))


if __name__ == "__main__":
    main()
