"""Dense and patch adjustment and the trackers' other operations, through the drop-in modules."""

import importlib
import statistics
import sys
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import rayknit
from bench import slam_calls
from bench.harness import Harness, Metric, format_durations, read_process_bytes
from bench.slam_calls import Call, Device

PRESETS = ("dense-frontend", "dense-filler", "dense-global-250", "dense-global-1000", "patch-window", "patch-global")


def measure_median_seconds(device: Device, call: Call) -> float:
    """Returns the median time of the calls that fit in half a second, and of at least three, after one warm-up."""
    times: list[float] = []
    while len(times) < 4 or (sum(times[1:]) < 0.5 and len(times) < 300):
        timed_function = call.prepare()
        device.wait()
        start = time.perf_counter()
        timed_function()
        device.wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def get_used_memory_mb(device: Device) -> float:
    if device.torch:
        device.torch.cuda.empty_cache()
        free, total = device.torch.cuda.mem_get_info()
        return float(total - free) / 1e6
    return read_process_bytes("VmRSS") / 1e6


def measure_call(device: Device, call: Call) -> Metric:
    """The reported memory is what the package retains after the call, which equals its peak."""
    rayknit.release_memory()
    seconds = measure_median_seconds(device, call)
    memory = get_used_memory_mb(device)
    rayknit.release_memory()
    memory -= get_used_memory_mb(device)
    return call.name, format_durations(seconds) + (f" in {memory / 1000:.2f} GB" if call.is_large else "")


@cache
def get_problem(tools: Any, name: str) -> slam_calls.Problem:
    return dict(tools.PRESETS[name](0))


def list_calls(device: Device, tools: Any, includes_largest: bool) -> Iterator[Call]:
    for name in PRESETS:
        yield slam_calls.make_adjustment_call(device, name, get_problem(tools, name))
    yield from slam_calls.list_patch_window_calls(device, get_problem(tools, "patch-window"))
    yield from slam_calls.list_front_end_calls(device, get_problem(tools, "dense-frontend"))
    yield from slam_calls.list_back_end_calls(device, get_problem(tools, "dense-global-250"))
    yield slam_calls.make_all_pairs_call(device, get_problem(tools, "dense-global-250"))
    yield slam_calls.make_all_pairs_call(device, get_problem(tools, "dense-global-1000"))
    yield slam_calls.make_pose_graph_call(device)
    for frames in (500, 5000) if includes_largest else ():
        problem = tools.dense_problem(
            1, graph="global", frames=frames, lap=frames * 2 // 5, capacity=frames, size=(24, 32)
        )
        yield slam_calls.make_adjustment_call(device, f"{frames:,} keyframes of 24 × 32", problem)


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    sys.path.append(str(harness.shared_directory / "tools"))
    tools = importlib.import_module("make_slam_problem")
    if device := slam_calls.make_device(harness.device):
        yield from (measure_call(device, call) for call in list_calls(device, tools, harness.includes_largest))
