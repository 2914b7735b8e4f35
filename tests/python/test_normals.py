"""Tests the Python interface of point cloud normal estimation."""

from typing import Any

import numpy as np
import pytest

import rayknit


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normals_and_curvature_match_numpy(dtype: Any) -> None:
    points = (np.random.default_rng(0).normal(size=(301, 4)) * [1, 1, 0.02, 1]).astype(dtype)[:, :3]
    nearest = np.argsort(np.linalg.norm(points[:, None] - points, axis=2), axis=1)[:, :12]
    values, vectors = np.linalg.eigh([np.cov(points[row].T) for row in nearest])
    expected_normals = vectors[:, :, 0] * np.sign(
        np.sum(vectors[:, :, 0] * ([0, 0, -50] - points), axis=1, keepdims=True)
    )

    normals, curvature = rayknit.normals(points, 12, viewpoint=(0, 0, -50), return_curvature=True)
    assert normals.dtype == curvature.dtype == np.float32
    # The tolerances cover float32 rounding, which a small eigenvalue gap amplifies in the eigenvectors.
    np.testing.assert_allclose(normals, expected_normals, atol=1e-4)
    np.testing.assert_allclose(curvature, values[:, 0] / values.sum(axis=1), atol=1e-5)
    np.testing.assert_array_equal(rayknit.normals(points, 12, viewpoint=np.array([0, 0, -50])), normals)


def test_an_empty_cloud_has_no_normals() -> None:
    assert rayknit.normals(np.zeros((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("points", [np.zeros((5, 2)), np.zeros(3), np.zeros((5, 3), np.float16), np.zeros((5, 3), int)])
def test_invalid_arrays_are_rejected_by_name(points: Any) -> None:
    with pytest.raises(rayknit.InputError, match="points"):
        rayknit.normals(points)
