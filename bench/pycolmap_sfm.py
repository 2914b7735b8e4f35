"""Runs COLMAP's global pipeline on the CPU with its default options: pycolmap_sfm.py IMAGES OUTPUT THREAD_COUNT."""

import sys
from pathlib import Path

import pycolmap


def run_pipeline(image_directory: Path, output_directory: Path, thread_count: int) -> None:
    """Writes the database, and the models in `output_directory`/sparse."""
    database = output_directory / "database.db"
    (output_directory / "sparse").mkdir(parents=True)
    threads = {"num_threads": thread_count}
    pycolmap.extract_features(database, image_directory, extraction_options=threads, device=pycolmap.Device.cpu)
    pycolmap.match_exhaustive(database, matching_options=threads, device=pycolmap.Device.cpu)
    pycolmap.calibrate_view_graph(database)
    pycolmap.global_mapping(database, image_directory, output_directory / "sparse", options=threads)


if __name__ == "__main__":
    pycolmap.logging.minloglevel = pycolmap.logging.ERROR.value
    run_pipeline(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
