"""The calls of DROID-SLAM and DPVO that are timed, with inputs of the sizes that those trackers have."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import cuda_ba
import cuda_corr
import droid_backends
import rayknit

Problem = dict[str, Any]


class Device:
    """Creates NumPy arrays for the CPU, and PyTorch tensors for a GPU."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.torch: Any = importlib.import_module("torch") if name.startswith("cuda") else None
        self.random = np.random.default_rng(0)

    def from_numpy(self, value: Any) -> Any:
        if value.ndim == 0:
            return value.item()
        copy = np.array(value, order="C")
        return self.torch.from_numpy(copy).to(self.name) if self.torch else copy

    def copy(self, array: Any) -> Any:
        return array.clone() if self.torch else array.copy()

    def make_features(self, *shape: int, dtype: str = "float16") -> Any:
        if self.torch:
            return self.torch.randn(shape, device=self.name, dtype=getattr(self.torch, dtype))
        return np.resize(self.random.standard_normal(1_000_003).astype(dtype), shape)

    def wait(self) -> None:
        if self.torch:
            self.torch.cuda.synchronize()


def make_device(name: str) -> Device | None:
    if name.startswith("cuda") and not importlib.util.find_spec("torch"):
        print("skipped: arrays on a GPU need PyTorch in build/venv")
        return None
    return Device(name)


@dataclass(frozen=True)
class Call:
    name: str
    prepare: Callable[[], Callable[[], object]]
    """Makes new arrays for the state and the indices, and returns the function to time."""
    is_large: bool = False


def make_adjustment_call(device: Device, name: str, problem: Problem) -> Call:
    function, names = droid_backends.ba, "poses disps intrinsics disps_sens targets weights eta ii jj"
    scalar_names = "t0 t1 iterations lm ep motion_only"
    if "patches" in problem:
        function, names = cuda_ba.forward, "poses patches intrinsics target weight lmbda ii jj kk"
        scalar_names = "PPF t0 t1 iterations eff_impl"
    arguments = {key: device.from_numpy(problem[key]) for key in f"{names} {scalar_names}".split()}

    def prepare() -> Callable[[], object]:
        copied_keys = ("poses", "disps", "patches", "ii", "jj", "kk")
        values = [device.copy(value) if key in copied_keys else value for key, value in arguments.items()]
        return lambda: function(*values)

    return Call(f"Adjustment of {name}", prepare, len(problem["poses"]) >= 500 and int(problem["t1"]) >= 250)


def make_stateless_call(name: str, function: Callable[..., object], *levels: tuple[Any, ...]) -> Call:
    """Returns a Call that invokes `function` once for each tuple of arguments in `levels`."""
    return Call(name, lambda: lambda: [function(*arguments) for arguments in levels])


def compute_flow(problem: Problem, edges: Any) -> Any:
    """Returns [E, 2, H, W]: the reprojection of each pixel along each of `edges`."""
    state = (problem[key] for key in ("poses", "disps", "intrinsics"))
    coords = rayknit.projmap(*state, problem["ii"][edges], problem["jj"][edges])[0]  # type: ignore[call-arg]
    return np.moveaxis(coords[..., :2], -1, 1)


def make_index_pairs(device: Device, rows: range, columns: range) -> tuple[Any, Any]:
    ii, jj = np.meshgrid(rows, columns, indexing="ij")
    return device.from_numpy(ii.ravel()), device.from_numpy(jj.ravel())


def list_front_end_calls(device: Device, problem: Problem) -> Iterator[Call]:
    poses, disps, intrinsics, ii, jj = (
        device.from_numpy(problem[key]) for key in ("poses", "disps", "intrinsics", "ii", "jj")
    )
    state, frames = (poses, disps, intrinsics), int(problem["t1"])
    near = make_index_pairs(device, range(frames - 5, frames), range(frames))
    yield make_stateless_call("`frame_distance`, 125 pairs", droid_backends.frame_distance, (*state, *near, 0.3))
    yield make_stateless_call("`projmap`, 48 edges", droid_backends.projmap, (*state, ii[-48:], jj[-48:]))
    filter_arguments = device.from_numpy(np.arange(frames)), device.from_numpy(np.full(frames, 0.01, np.float32))
    yield make_stateless_call("`depth_filter`, 25 frames", droid_backends.depth_filter, (*state, *filter_arguments))
    yield make_stateless_call("`iproj`, 25 frames", droid_backends.iproj, (poses, disps[:frames], intrinsics))
    coords = compute_flow(problem, slice(-48, None))
    levels = [
        (device.make_features(48, 48, 64, 48 >> i, 64 >> i), device.from_numpy(coords / 2**i), 3) for i in range(4)
    ]
    yield make_stateless_call("`corr_index_forward`, 48 edges, 4 levels", droid_backends.corr_index_forward, *levels)


def make_all_pairs_call(device: Device, problem: Problem) -> Call:
    frames = range(int(problem["t1"]))
    state = (device.from_numpy(problem[key]) for key in ("poses", "disps", "intrinsics"))
    arguments = (*state, *make_index_pairs(device, frames, frames), 0.3)
    return make_stateless_call(f"`frame_distance`, {len(frames)}² pairs", droid_backends.frame_distance, arguments)


def list_back_end_calls(device: Device, problem: Problem) -> Iterator[Call]:
    edges = np.flatnonzero(problem["ii"] >= 100)
    edges = edges[np.argsort(problem["ii"][edges], kind="stable")][:142]
    coords, ii, jj = (
        compute_flow(problem, edges),
        device.from_numpy(problem["ii"][edges]),
        device.from_numpy(problem["jj"][edges]),
    )
    maps = [device.make_features(1, 512, 128, 48 >> i, 64 >> i) for i in range(4)]
    levels: list[tuple[Any, ...]] = [
        (maps[0], maps[i], device.from_numpy(coords[None] / 2**i), ii, jj, 3) for i in range(4)
    ]
    yield make_stateless_call("`altcorr_forward` of 2025, 142 edges, 4 levels", droid_backends.altcorr_forward, *levels)
    maps = [device.make_features(142, 48 >> i, 64 >> i, 128, dtype="float32") for i in range(4)]
    levels = [(maps[0], maps[i], device.from_numpy(np.moveaxis(coords, 1, -1)[:, None] / 2**i), 3) for i in range(4)]
    yield make_stateless_call("`altcorr_forward` of 2021, the same", droid_backends.altcorr_forward, *levels)


def list_patch_window_calls(device: Device, problem: Problem) -> Iterator[Call]:
    keys = ("poses", "patches", "intrinsics", "ii", "jj", "kk")
    state = tuple(device.from_numpy(problem[key]) for key in keys)
    yield make_stateless_call("`reproject`, the window", cuda_ba.reproject, state)
    yield make_stateless_call("`neighbors`, the window", cuda_ba.neighbors, (state[5], state[4]))
    coords = cuda_ba.reproject(*(problem[key] for key in keys))
    ring_indices = device.from_numpy(problem["kk"] % (36 * 96)), device.from_numpy(problem["jj"] % 36)
    patches = device.make_features(1, 36 * 96, 128, 3, 3)
    levels = [
        (patches, device.make_features(1, 36, 128, 120 // s, 160 // s), device.from_numpy(coords / s), *ring_indices, 3)
        for s in (1, 4)
    ]
    yield make_stateless_call("`cuda_corr.forward`, the window, 2 levels", cuda_corr.forward, *levels)


def make_pose_graph_call(device: Device, node_count: int = 1000, loop_count: int = 20) -> Call:
    far = device.random.integers(node_count // 2, node_count, loop_count)
    ii, jj = (
        np.r_[1:node_count, far],
        np.r_[: node_count - 1, far - device.random.integers(50, node_count // 2, loop_count)],
    )
    noise = 0.1 * device.random.standard_normal((3, len(ii), 7, 7), np.float32)
    identity = np.eye(7, dtype=np.float32)
    arrays = (device.from_numpy(array) for array in (noise[0] + identity, noise[1] - identity, ii, jj, noise[2, :, 0]))
    return make_stateless_call("`solve_system`, 1,000 nodes", cuda_ba.solve_system, (*arrays, 0.0, 1e-6, -1))
