"""Accuracy of meshes against measured depth, before and after simplification, and how closed they are."""

from collections.abc import Iterator
from pathlib import Path

import trimesh

from bench.harness import Harness, Metric, format_percentages

# The distance in metres within which a point of the surface is correct, for the scenes that have true depths.
TOLERANCES = {"houses": 0.0005, "sofa": 0.1}
SAMPLE_COUNT = 2_000_000


def compute_surface_f1(harness: Harness, scene_directory: Path, mesh_path: Path, tolerance: float) -> float:
    # The parts are read without their nodes, since the root node of a GLB file turns the model.
    surface = trimesh.util.concatenate(list(trimesh.load_scene(mesh_path, process=False).geometry.values()))
    samples_path = mesh_path.with_name("samples.ply")
    trimesh.PointCloud(trimesh.sample.sample_surface(surface, SAMPLE_COUNT, seed=0)[0]).export(samples_path)
    score = harness.run_scorer("score_mvs.py", scene_directory, "--cloud", samples_path, "--tolerance", tolerance)
    return float(score["cloud"][f"at_{tolerance}"]["f1"])


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    if harness.column == "one-core":
        return
    for scene in ("sceaux", *TOLERANCES):
        scene_directory = harness.shared_directory / "data" / "mvs" / scene
        output = harness.clear_path("meshed")
        report = harness.run_rayknit("reconstruct", scene_directory, "-o", output)
        yield f"{scene}: boundary edges", f"{report['stages']['mesh']['boundary_edge_count']:,}"
        if tolerance := TOLERANCES.get(scene):
            paths = (output / "mesh.ply", output / "textured.glb")
            scores = (compute_surface_f1(harness, scene_directory, path, tolerance) for path in paths)
            yield f"{scene}: F1 of the mesh / simplified, at {1000 * tolerance:g} mm", format_percentages(*scores)
    harness.clear_path("meshed")
