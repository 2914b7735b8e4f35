"""Runs an unmodified checkout of DROID-SLAM or DPVO with true flow in place of its network's, on a path through a room.

Prints the trajectory's error, and the time of one update iteration with the network. It uses whichever extensions
Python finds, so the same command measures the originals. Without a GPU, start it through rayknit.run_on_cpu.

Usage: python bench/slam_trackers.py droid|dpvo CHECKOUT [--frames 60] [--width 512] [--iterations 50]
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

ROOM_HALF_SIZE_M = (3.0, 1.5, 4.0)
MAX_ERROR_M = 1e-3


class Room:
    """A camera that moves 10 cm from frame to frame inside a box, where no point is occluded."""

    def __init__(self, frame_count: int, width: int) -> None:
        height = width * 3 // 4
        self.intrinsics = torch.tensor([0.8 * width, 0.8 * width, width / 2, height / 2])
        self.image = torch.randint(256, (3, height, width), dtype=torch.uint8)
        phase = 0.08 * torch.arange(frame_count, device="cuda", dtype=torch.float64)
        self.centers = torch.stack([1.2 * phase.sin(), 0.2 * (2 * phase).sin(), 1.2 * phase.cos()], -1)
        rotation_vectors = torch.stack([0.1 * (3 * phase).sin(), 0.4 * phase.sin(), 0.1 * phase.cos()], -1)
        identity = torch.eye(3).to(phase)
        self.rotations = torch.linalg.matrix_exp(torch.linalg.cross(identity[None], rotation_vectors[:, None]))

    def compute_targets(self, pixels: Tensor, hosts: Tensor, targets: Tensor, stride: int) -> tuple[Tensor, Tensor]:
        """Maps `pixels` [E, P, 2] of images reduced by `stride` to the target frames. Returns them with weights."""
        focal_length, center = (self.intrinsics.to(self.centers) / stride).chunk(2)
        rays = torch.nn.functional.pad((pixels - center) / focal_length, (0, 1), value=1) @ self.rotations[hosts].mT
        origins = self.centers[hosts, None]
        walls = torch.copysign(rays.new_tensor(ROOM_HALF_SIZE_M).expand_as(rays), rays)
        points = origins + rays * ((walls - origins) / rays).amin(-1, keepdim=True)
        points = (points - self.centers[targets, None]) @ self.rotations[targets]
        offsets = focal_length * points[..., :2] / points[..., 2:].clamp(min=0.1)
        is_visible = (points[..., 2:] > 0.1) & (offsets.abs() < center).all(-1, keepdim=True)
        return (offsets + center).float(), is_visible.float().repeat(1, 1, 2)

    def compute_errors(self, poses: Any) -> Tensor:
        """Returns the distance of each world_from_camera pose from the truth, after alignment by a similarity."""
        source, truth = torch.tensor(poses[:, :3]).double(), self.centers.cpu()
        source, truth = source - source.mean(0), truth - truth.mean(0)
        u, singular_values, vt = torch.linalg.svd(source.T @ truth)
        signs = torch.tensor([1, 1, torch.linalg.det(u @ vt).sign()])
        scale = (singular_values * signs).sum() / source.square().sum()
        errors: Tensor = (scale * source @ (u * signs) @ vt - truth).norm(dim=-1)
        return errors


def zero_parameters(layer: Any) -> None:
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)


class DroidRun:
    """The network has random weights and predicts no flow, so that timed iterations leave the poses as they are."""

    def __init__(self, checkout: Path, room: Room) -> None:
        sys.path[:0] = [str(checkout / "droid_slam")]
        network = importlib.import_module("droid_net").DroidNet()
        zero_parameters(network.update.delta)
        # These are demo.py's defaults, with the thresholds on flow scaled to the images.
        scale = room.image.shape[2] / 512
        options = argparse.Namespace(buffer=len(room.centers) + 18, image_size=room.image.shape[1:], warmup=8, beta=0.3)
        vars(options).update(disable_vis=True, stereo=False, upsample=False, filter_thresh=0, keyframe_thresh=4 * scale)
        vars(options).update(frontend_thresh=16 * scale, frontend_window=25, frontend_radius=2, frontend_nms=1)
        vars(options).update(backend_thresh=22 * scale, backend_radius=2, backend_nms=3)
        with tempfile.NamedTemporaryFile() as file:
            options.weights = file.name
            torch.save(network.state_dict(), file.name)
            self.tracker = importlib.import_module("droid").Droid(options)
        self.room, self.update_module = room, self.tracker.net.update
        self.frames = [(index, room.image[None], room.intrinsics) for index in range(len(room.centers))]

    def predict_true_flow(self, net: Tensor, _inp: Any, _corr: Any, _flow: Any = None, *edges: Tensor) -> Any:
        if not edges:
            return net, torch.ones(1, 2), None  # The motion filter accepts every frame.
        video, grid = self.tracker.video, self.grid
        hosts, targets = (video.tstamp[indices].long() for indices in edges)
        positions, weights = self.room.compute_targets(grid.view(1, -1, 2), hosts, targets, 8)
        current = video.reproject(*edges)[0]
        damping = grid.new_full((1, len(torch.unique(edges[0])), *grid.shape[:2]), 1e-3)
        return net, positions.view_as(current) - current, weights.view_as(current), damping, None

    def track_frames(self) -> None:
        self.grid: Tensor = self.tracker.frontend.graph.coords0
        for index, image, intrinsics in self.frames:
            self.tracker.track(index, image, intrinsics=intrinsics)

    def run_iteration(self) -> int:
        self.tracker.frontend.graph.update(None, None, use_inactive=True)
        return len(self.tracker.frontend.graph.ii)

    def finalize_poses(self) -> Any:
        return self.tracker.terminate(self.frames)


class DpvoRun:
    def __init__(self, checkout: Path, room: Room) -> None:
        sys.path[:0] = [str(checkout)]
        options = importlib.import_module("dpvo.config").cfg
        options.merge_from_file(str(checkout / "config/default.yaml"))
        network = importlib.import_module("dpvo.net").VONet()
        zero_parameters(network.update.d)
        self.tracker = importlib.import_module("dpvo.dpvo").DPVO(options, network, *room.image.shape[1:])
        self.room, self.update_module = room, network.update

    def predict_true_flow(self, net: Tensor, _inp: Any, _corr: Any, _flow: Any, *edges: Tensor) -> Any:
        frame_indices = torch.as_tensor(self.tracker.pg.tstamps_, device=net.device)
        pixels = self.tracker.patches[0, edges[2], None, :2, 1, 1]
        positions, weights = self.room.compute_targets(pixels, frame_indices[edges[0]], frame_indices[edges[1]], 4)
        current = self.tracker.reproject(edges)[..., 1, 1]
        return net, (positions.view_as(current) - current, weights.view_as(current), None)

    def track_frames(self) -> None:
        """DPVO stores a dropped frame's relative pose at the current scale, which drifts until two poses have left
        the window. So no frame is dropped before that."""
        options = self.tracker.cfg
        threshold = options.KEYFRAME_THRESH
        for index in range(len(self.room.centers)):
            options.KEYFRAME_THRESH = threshold if index > options.OPTIMIZATION_WINDOW + 1 else 0
            self.tracker(index, self.room.image.cuda(), self.room.intrinsics.cuda())

    def run_iteration(self) -> int:
        self.tracker.update()
        return len(self.tracker.pg.ii)

    def finalize_poses(self) -> Any:
        return self.tracker.terminate()[0]


def time_iterations(run: DroidRun | DpvoRun, iteration_count: int) -> None:
    """Runs the real network, and excludes two warm-up iterations."""
    del run.update_module.forward
    times = []
    for _ in range(iteration_count + 2):
        start = time.perf_counter()
        edge_count = run.run_iteration()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(f"iteration with {edge_count} edges: median {1000 * statistics.median(times[2:]):.2f} ms")
    run.update_module.forward = run.predict_true_flow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracker", choices=["droid", "dpvo"])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--width", type=int, default=512, help="of the images, a multiple of 64")
    parser.add_argument("--iterations", type=int, default=50, help="the number of timed iterations")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    room = Room(options.frames, options.width)
    run = DroidRun(options.checkout, room) if options.tracker == "droid" else DpvoRun(options.checkout, room)
    run.update_module.forward = run.predict_true_flow
    run.track_frames()
    if options.iterations > 0:
        time_iterations(run, options.iterations)
    errors = room.compute_errors(run.finalize_poses())
    print(f"error of {len(errors)} poses: mean {1000 * errors.mean():.4f} mm, max {1000 * errors.max():.4f} mm")
    if not errors.max() < MAX_ERROR_M:
        raise SystemExit(f"the error exceeds {1000 * MAX_ERROR_M:g} mm")


if __name__ == "__main__":
    main()
