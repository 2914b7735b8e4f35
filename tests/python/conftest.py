import importlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import rayknit


class ArrayLibrary:
    """Moves NumPy arrays to the library and device under test, and back."""

    def __init__(self, name):
        self.name = name
        self.torch = None if name == "numpy" else pytest.importorskip("torch", reason="needs PyTorch")
        if name == "cuda" and not self.torch.cuda.is_available():
            pytest.skip("needs a GPU")

    def from_numpy(self, value):
        """Returns a copy of `value` in this library. A zero-dimensional array becomes a number."""
        if isinstance(value, dict):
            return {key: self.from_numpy(item) for key, item in value.items()}
        if not isinstance(value, np.ndarray):
            return value
        if value.ndim == 0:
            return value.item()
        return self.torch.tensor(np.array(value), device=self.name) if self.torch else value.copy()

    def to_numpy(self, array):
        if not self.torch:
            assert isinstance(array, np.ndarray)
            return array
        assert array.device.type == self.name
        return array.detach().cpu().numpy()


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def library(request):
    return ArrayLibrary(request.param)


@pytest.fixture(scope="session")
def small_workspace(tmp_path_factory):
    """A reconstructed workspace with eight views of 160 x 120 pixels."""
    directory = tmp_path_factory.mktemp("small")
    if prepared_directory := os.environ.get("RAYKNIT_SMALL_WORKSPACE"):
        shutil.copytree(prepared_directory, directory, dirs_exist_ok=True)
    else:
        rayknit.demo(directory, true_cameras=True, max_image_size=160, device="cpu")
    return directory


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(os.environ.get("RAYKNIT_TEST_DATA", ""))
    if not (directory / "golden").is_dir():
        pytest.skip("needs RAYKNIT_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def presets(shared_data):
    sys.path.append(str(shared_data / "tools"))
    return importlib.import_module("make_slam_problem").PRESETS
