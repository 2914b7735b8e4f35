"""Runs make_bal.py with the same true intrinsics for all images. Arguments: its directory, then its arguments."""

import importlib
import sys
from typing import Any


def main() -> None:
    sys.path.insert(0, sys.argv.pop(1))
    generator: Any = importlib.import_module("make_bal")
    make_scene = generator.make_scene

    def make_one_camera_scene(*arguments: object) -> object:
        scene = make_scene(*arguments)
        scene.intrinsics[:] = scene.intrinsics.mean(axis=0)
        return scene

    generator.make_scene = make_one_camera_scene
    generator.main()


main()
