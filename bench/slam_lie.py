"""Times every function of lietorch_backends against the original extension, and compares their results.

Usage: python bench/slam_lie.py PATH/lietorch_backends.so [--device cuda] [--rows 1 1000 1000000]
"""

import argparse
import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import lietorch
import lietorch_backends
import torch

GROUPS: tuple[type[lietorch.LieGroup], ...] = (lietorch.SO3, lietorch.RxSO3, lietorch.SE3, lietorch.Sim3)


@dataclass(frozen=True)
class Measurement:
    name: str
    case: str
    original_us: float
    rayknit_us: float
    median_difference: float


def load_extension(path: str) -> Any:
    spec = importlib.util.spec_from_file_location("original.lietorch_backends", path)
    if spec is None or spec.loader is None:
        raise SystemExit(f"{path} is not a Python extension")
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return extension


def list_calls(group: type[lietorch.LieGroup], row_count: int, **options: Any) -> Iterator[tuple[str, tuple[Any, ...]]]:
    x, y = (group.Random(row_count, **options).data for _ in range(2))
    a, p, p4 = (torch.randn(row_count, size, **options) for size in (group.manifold_dim, 3, 4))
    inputs = {"expm": [a], "logm": [x], "inv": [x], "mul": [x, y], "adj": [x, a], "adjT": [x, a], "act": [x, p]}
    for name, arguments in (inputs | {"act4": [x, p4]}).items():
        yield name, (group.group_id, *arguments)
        grad = torch.randn_like(getattr(lietorch_backends, name)(group.group_id, *arguments))
        yield f"{name}_backward", (group.group_id, grad, *arguments)
    for name, arguments in {"as_matrix": [x], "projector": [x], "Jinv": [x, a]}.items():
        yield name, (group.group_id, *arguments)


def measure_microseconds(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    """Returns the mean time of consecutive calls, including the wait for the last one."""
    wait: Callable[[], None] = torch.cuda.synchronize if arguments[1].is_cuda else lambda: None
    call_count = 100 if len(arguments[1]) < 10_000 else 10
    wait()
    start = time.perf_counter()
    for _ in range(call_count):
        function(*arguments)
    wait()
    return 1e6 * (time.perf_counter() - start) / call_count


def measure_functions(original: Any, row_count: int, device: str) -> Iterator[Measurement]:
    for group, dtype in itertools.product(GROUPS, (torch.float32, torch.float64)):
        for name, arguments in list_calls(group, row_count, device=device, dtype=dtype):
            functions = getattr(original, name), getattr(lietorch_backends, name)
            expected, actual = (function(*arguments) for function in functions)
            if name.endswith("_backward"):
                expected, actual = torch.cat(expected, 1), torch.cat(actual, 1)
            difference = (actual - expected).flatten(1).abs().amax(1).median().item()
            rounds = [[measure_microseconds(function, arguments) for function in functions] for _ in range(3)]
            original_us, rayknit_us = map(min, zip(*rounds, strict=True))
            yield Measurement(name, f"{group.group_name} {dtype}", original_us, rayknit_us, difference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", help="the original's compiled extension")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1000, 1_000_000])
    options = parser.parse_args()
    original = load_extension(options.original)
    for row_count in options.rows:
        ratios = []
        for item in measure_functions(original, row_count, options.device):
            ratios.append(item.original_us / item.rayknit_us)
            print(
                f"{row_count:8} {item.case:20} {item.name:14} original {item.original_us:8.1f} us, rayknit "
                f"{item.rayknit_us:7.1f} us, ratio {ratios[-1]:5.2f}, median difference {item.median_difference:.0e}"
            )
        ratios.sort()
        print(f"{row_count} rows: ratios {ratios[0]:.2f} to {ratios[-1]:.2f}, median {ratios[len(ratios) // 2]:.2f}")


if __name__ == "__main__":
    main()
