"""Time and accuracy of tracking and meshing an RGB-D recording."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

from bench.harness import Harness, Json, Metric, capture_output, find_open3d_python, format_durations

DESK_FRAME_COUNT = 287

# Prints the median times of a whole frame and of its fusion, over 40 frames on one core.
OPEN3D_SCRIPT = """
import glob, os, sys, time
os.environ["OMP_NUM_THREADS"] = "1"
import numpy, open3d
slam, cpu, tensor = open3d.t.pipelines.slam, open3d.core.Device("CPU:0"), open3d.core.Tensor
camera, pose = tensor(numpy.loadtxt(sys.argv[1] + "/camera-intrinsics.txt")), tensor(numpy.eye(4))
model = slam.Model(0.01, 16, 8000, pose, cpu)
frame, cast = slam.Frame(480, 640, camera, cpu), slam.Frame(480, 640, camera, cpu)
times = []
for i, path in enumerate(sorted(glob.glob(glob.escape(sys.argv[1]) + "/*.depth.png"))[:40]):
    depth, color = map(open3d.t.io.read_image, (path, path.replace("depth.png", "color.jpg")))
    start = time.process_time()
    frame.set_data_from_image("depth", depth)
    frame.set_data_from_image("color", color)
    if i > 0:
        pose = pose @ model.track_frame_to_model(frame, cast, 1000.0, 4.0, 0.07).transformation
    model.update_frame_pose(i, pose)
    tracked = time.process_time()
    model.integrate(frame, 1000.0, 4.0, 8.0)
    fused = time.process_time()
    model.synthesize_model_frame(cast, 1000.0, 0.1, 4.0, 8.0, False)
    times.append((time.process_time() - start, fused - tracked))
print(*numpy.median(times, axis=0))
"""


def collect_stage_reports(harness: Harness, command: str, recording: Path) -> list[Json]:
    return [
        report["stages"][command]
        for report in harness.collect_reports(command, recording, "rgbd", "--voxel-size", 0.01)
    ]


def measure_trajectory_error(harness: Harness, recording: Path) -> str:
    score = harness.run_scorer(
        "score_trajectory.py", recording / "groundtruth.txt", harness.work_directory / "rgbd" / "trajectory.txt"
    )
    return f"{100 * score['ate_rmse']:.2f} cm"


def track_desk_frames(harness: Harness, frame_indices: Iterable[int]) -> tuple[Json, Json]:
    """Tracks some frames of TUM's fr1/desk. Returns the stage's report and the trajectory's score."""
    source = harness.shared_directory / "data" / "rgbd" / "tum_fr1_desk"
    recording, output_directory = harness.clear_path("desk"), harness.clear_path("rgbd")
    recording.mkdir(parents=True)
    for name in ("rgb", "depth", "calibration.txt"):
        (recording / name).symlink_to((source / name).resolve())
    selected_indices = set(frame_indices)
    for name in ("rgb.txt", "depth.txt"):
        lines = (source / name).read_text().splitlines(keepends=True)
        (recording / name).write_text("".join(line for i, line in enumerate(lines) if i in selected_indices))
    report = harness.run_rayknit("track", recording, "--units-per-metre", 5000, "-o", output_directory)
    score = harness.run_scorer("score_trajectory.py", source / "groundtruth.txt", output_directory / "trajectory.txt")
    harness.clear_path("desk")
    return report["stages"]["track"], score


def measure_desk_metrics(harness: Harness) -> Iterator[Metric]:
    frames = range(DESK_FRAME_COUNT)
    for name, frame_indices in (
        ("TUM fr1/desk", frames),
        ("The same without its middle third", [*frames[:96], *frames[191:]]),
        ("The same at every fourth frame", frames[::4]),
    ):
        stage, score = track_desk_frames(harness, frame_indices)
        yield (
            f"{name}: trajectory error, and lost frames",
            f"{100 * score['ate_rmse']:.2f} cm, {len(stage['lost_frames'])}",
        )
        if frame_indices is frames:
            yield f"{name}: tracking a frame", format_durations(stage["seconds"] / stage["frames"])
    # One second is 15 frames.
    runs = [track_desk_frames(harness, [*frames[:start], *frames[start + 15 :]]) for start in range(20, 270, 25)]
    max_error = max(score["ate_max"] for _, score in runs)
    yield (
        "The same with a one-second gap, at ten places: runs without a lost frame, and largest error of any pose",
        f"{sum(not stage['lost_frames'] for stage, _ in runs)}, {100 * max_error:.1f} cm",
    )


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    recording = harness.shared_directory / "data" / "rgbd" / "redkitchen"
    tracks = collect_stage_reports(harness, "track", recording)
    tracking = median(stage["seconds"] / stage["frames"] for stage in tracks)
    yield "RedKitchen: tracking alone", format_durations(tracking)
    yield "RedKitchen: trajectory error", measure_trajectory_error(harness, recording)
    meshes = collect_stage_reports(harness, "mesh", recording)
    fusion = median(
        (stage["seconds"] - stage["extraction_seconds"] - stage["closing_seconds"]) / stage["frames"]
        for stage in meshes
    )
    yield "RedKitchen: fusion alone", format_durations(fusion)
    yield "RedKitchen: whole frame", format_durations(tracking + fusion)
    yield "RedKitchen: welded mesh", format_durations(median(stage["extraction_seconds"] for stage in meshes))
    score = harness.run_scorer("score_mesh.py", harness.work_directory / "rgbd" / "mesh.ply", recording)
    defects = score["duplicate_vertices"] + score["non_manifold_edges"] + score["misoriented_edges"]
    yield "RedKitchen: F1 at 1 cm, and defects, at the given poses", f"{score['f1@0.01']:.3f}, {defects}"
    if harness.column == "one-core" and (python := find_open3d_python()):
        times = capture_output([python, "-c", OPEN3D_SCRIPT, recording]).split()[-2:]
        yield "RedKitchen: Open3D's whole frame / fusion in the same run", format_durations(*map(float, times))
    yield from measure_desk_metrics(harness)
    for full_recording in harness.recordings:
        stage = collect_stage_reports(harness, "track", full_recording)[-1]
        yield (
            f"{full_recording.name}, {stage['frames']:,} frames: trajectory error, and lost frames",
            f"{measure_trajectory_error(harness, full_recording)}, {len(stage['lost_frames'])}",
        )
    harness.clear_path("rgbd")
