"""Times the functions that MegaSaM and HI-SLAM2 add to droid_backends, and those of the original extensions if given.

Usage: python bench/slam_forks.py [--megasam PATH.so] [--hislam2 PATH.so] [--device cuda] [--frames 16 100]
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import droid_backends

HEIGHT, WIDTH = 48, 64
EDGE_RADIUS = 3


def load_fork_extension(fork: str, path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"{fork}.{path.name.partition('.')[0]}", path)
    if spec is None or spec.loader is None:
        raise SystemExit(f"{path} is not a Python extension")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def list_fork_calls(frame_count: int) -> Iterator[tuple[str, str, str, tuple[Any, ...]]]:
    """Yields the fork, the function's name, a label and the arguments, for a camera that moves along x."""
    poses = torch.tensor([[0.05 * i, 0, 0, 0, 0, 0, 1] for i in range(frame_count)])
    disps, intrinsics = 0.4 + 0.2 * torch.rand(frame_count, HEIGHT, WIDTH), torch.tensor([50.0, 50, 32, 24])
    frames = range(frame_count)
    ii, jj = torch.tensor([(i, j) for i in frames for j in frames if 0 < abs(i - j) <= EDGE_RADIUS]).T.contiguous()
    coords = droid_backends.projmap(poses, disps, intrinsics, ii, jj)[0]
    targets = coords[..., :2].permute(0, 3, 1, 2).contiguous()
    weights, eta, count = torch.rand_like(targets), torch.full_like(disps, 1e-3), len(ii)

    # The original's time does not depend on the values of the blocks that MegaSaM computes in Python.
    pixel_count = HEIGHT * WIDTH
    shapes = [(1, 1, 1), (count, 2, 1, 6), (count, pixel_count, 1), (1, 1), (4, count, 6, 6), (2, count, 6)]
    blocks = [torch.zeros(shape) for shape in shapes + [(count, 6, pixel_count)] * 2 + [(count, pixel_count)] * 2]
    arrays = (poses, disps, intrinsics, torch.zeros_like(disps), targets, weights, eta, ii, jj, *blocks)
    yield "megasam", "ba", "ba, two steps", (*arrays, 1, frame_count, 2, 2, 1e-4, 0.1, False, False, 0.05)
    yield "megasam", "ba", "ba, one step with intrinsics", (*arrays, 1, frame_count, 1, 2, 1e-4, 0.1, False, True, 0.05)

    similarities, identity = torch.cat([poses, torch.ones(frame_count, 1)], 1), torch.eye(7).expand(1, count, 7, 7)
    terms = (torch.stack([identity, -identity, -identity, identity]), torch.zeros(2, 1, count, 7), ii, jj, ii, jj)
    arrays = (similarities, disps, intrinsics, targets, weights, eta, *terms)
    yield "hislam2", "pgba", "pgba", (*arrays, 1, frame_count, 1e-5, 1e-3)
    yield "hislam2", "proj_trans", "proj_trans", (poses, disps, intrinsics[None], targets, weights, ii, jj)
    yield "hislam2", "covis_distance", "covis_distance", (poses, disps, intrinsics, torch.arange(1, frame_count - 1))
    yield "hislam2", "bi_inter", "bi_inter", (torch.rand(frame_count, 2, 2), torch.rand(frame_count, HEIGHT, WIDTH, 2))


def measure_median_us(function: Any, arguments: tuple[Any, ...], device: str) -> float:
    """Times 10 to 100 calls, each until the device is idle."""
    seconds: list[float] = []
    while len(seconds) < 10 or (len(seconds) < 100 and sum(seconds) < 0.2):
        start = time.perf_counter()
        function(*arguments)
        if device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megasam", type=Path)
    parser.add_argument("--hislam2", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--frames", type=int, nargs="+", default=[16, 100])
    options = parser.parse_args()
    paths = {"megasam": options.megasam, "hislam2": options.hislam2}
    originals = {fork: load_fork_extension(fork, path) for fork, path in paths.items() if path}
    torch.manual_seed(0)
    for frame_count in options.frames:
        with torch.device(options.device):
            calls = list(list_fork_calls(frame_count))
        for fork, name, label, arguments in calls:
            row = f"{fork} {label}, {frame_count} frames:"
            for module_name, module in (("rayknit", droid_backends), ("original", originals.get(fork))):
                if module is not None:
                    row += (
                        f" {module_name} {measure_median_us(getattr(module, name), arguments, options.device):.0f} us"
                    )
            print(row, flush=True)


if __name__ == "__main__":
    main()
