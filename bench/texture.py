"""Time, size and appearance of textured meshes, scored on photos that the reconstruction has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.harness import Harness, Metric, compute_median_stage_seconds, format_durations


@dataclass(frozen=True)
class ScoredScene:
    name: str
    test_image_names: tuple[str, ...]
    # These flags apply to both the reconstruction and the scorer.
    size_flags: tuple[object, ...] = ()


SCENES = [
    ScoredScene("fountain", ("0003.jpg", "0007.jpg"), ("--max-image-size", 960)),
    ScoredScene("sceaux", ("100_7103.jpg", "100_7107.jpg")),
]


def read_data_lines(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if not line.startswith("#")]


def write_training_project(source: Path, test_image_names: tuple[str, ...], output: Path) -> None:
    """Copies the COLMAP text project in `source`, without the named images and their observations."""
    (output / "sparse").mkdir(parents=True)
    (output / "images").symlink_to((source / "images").resolve())
    (output / "sparse/cameras.txt").write_text((source / "sparse/cameras.txt").read_text())
    lines = read_data_lines(source / "sparse/images.txt")
    images = [image for image in zip(lines[::2], lines[1::2], strict=True) if not image[0].endswith(test_image_names)]
    (output / "sparse/images.txt").write_text("".join(f"{pose}\n{keypoints}\n" for pose, keypoints in images))
    image_ids = {pose.split()[0] for pose, _ in images}
    with (output / "sparse/points3D.txt").open("w") as points:
        for fields in map(str.split, read_data_lines(source / "sparse/points3D.txt")):
            track = zip(fields[8::2], fields[9::2], strict=True)
            print(*fields[:8], *(" ".join(entry) for entry in track if entry[0] in image_ids), file=points)


def measure_scene(harness: Harness, scene: ScoredScene) -> Iterator[Metric]:
    source = harness.shared_directory / "data" / "mvs" / scene.name
    project = harness.get_or_generate(
        f"{scene.name}-training", lambda path: write_training_project(source, scene.test_image_names, path)
    )
    reports = harness.collect_reports("reconstruct", project, "textured", *scene.size_flags)
    yield (
        f"{scene.name}: mesh / simplification and texture",
        format_durations(*(compute_median_stage_seconds(reports, stage) for stage in ("mesh", "texture"))),
    )
    if harness.column != "one-core":
        model = harness.work_directory / "textured" / "textured.glb"
        score = harness.run_scorer(
            "score_render.py", source, model, "--views", *scene.test_image_names, *scene.size_flags
        )
        yield (
            f"{scene.name}: PSNR / SSIM / coverage / sharpness of unseen views",
            f"{score['psnr']:.1f} dB / {score['ssim']:.3f} / {score['coverage']:.1f}% / {score['sharpness']:.0f}%",
        )
        yield f"{scene.name}: triangles / GLB", f"{score['triangles']:,} / {score['file_bytes'] / 1e6:.1f} MB"
    harness.clear_path("textured")


def measure_metrics(harness: Harness) -> Iterator[Metric]:
    for scene in SCENES:
        yield from measure_scene(harness, scene)
