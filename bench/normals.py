"""Normals of a million points from 30 neighbors, compared with Open3D's if it is installed."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

import rayknit
from bench.harness import Harness, Metric, capture_output, find_open3d_python, format_durations
from bench.slam_calls import Device, make_device

Cloud = NDArray[np.float64]

POINT_COUNT = 1_000_000
NEIGHBOR_COUNT = 30

# Runs in a separate process, because OpenMP reads its thread count once.
OPEN3D_SCRIPT = """
import os, statistics, sys, time
os.environ["OMP_NUM_THREADS"] = "1"
import numpy, open3d
times = []
for _ in range(int(sys.argv[3])):
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(numpy.load(sys.argv[1])))
    start = time.process_time()
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(int(sys.argv[2])))
    times.append(time.process_time() - start)
print(statistics.median(times))
"""


def make_clouds() -> dict[str, Cloud]:
    random = np.random.default_rng(0)
    sphere = random.normal(size=(POINT_COUNT, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    y, x = np.indices((1000, POINT_COUNT // 1000)).reshape(2, -1) / 1000 - 0.5
    depth = 2 + 0.2 * np.sin(9 * x) * np.cos(7 * y) + random.normal(0, 5e-4, POINT_COUNT)
    return {
        "a sphere, in random order": sphere,
        "a depth map": np.stack([x * depth, y * depth, depth], axis=1),
        "a filled cube": random.random((POINT_COUNT, 3)),
        "ground at ranges from 0.001 to 1000": sphere * [1, 1, 1e-3] * 10 ** random.uniform(-3, 3, (POINT_COUNT, 1)),
    }


def time_normals(device: Device, points: object) -> float:
    """Returns the time of one call, which synchronizes the device before it returns."""
    device.wait()
    start = time.perf_counter()
    rayknit.normals(points, NEIGHBOR_COUNT)
    return time.perf_counter() - start


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    if not (device := make_device(harness.device)):
        return
    for name, cloud in make_clouds().items():
        points = device.from_numpy(cloud.astype(np.float32))
        time_normals(device, points)
        times = harness.repeat_measurement(partial(time_normals, device, points))
        yield f"Normals of a million points of {name}", format_durations(statistics.median(times))
        if harness.column == "one-core" and name == "a depth map" and (python := find_open3d_python()):
            np.save(path := harness.work_directory / "normals.npy", cloud)
            yield (
                "Those normals by Open3D in the same run",
                format_durations(float(capture_output([python, "-c", OPEN3D_SCRIPT, path, NEIGHBOR_COUNT, 1]))),
            )
