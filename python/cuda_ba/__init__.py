"""A drop-in replacement for DPVO's adjustment extension (2022 and 2024 signatures), for PyTorch and NumPy."""

from typing import Any

from rayknit import _core


def forward(*arguments: Any) -> list[Any]:
    """forward(poses, patches, intrinsics, target, weight, lmbda, ii, jj, kk, [PPF,] t0, t1, iterations[, eff_impl])
    changes `poses` and `patches` in place. If a step cannot be solved for, it raises without taking that step."""
    if len(arguments) == 14:
        arguments = arguments[:9] + arguments[10:13]
    if len(arguments) != 12:
        raise TypeError(f"forward() takes 12 or 14 positional arguments, not {len(arguments)}")
    _core._dpvo_ba(*arguments)
    return []


def reproject(poses: Any, patches: Any, intrinsics: Any, ii: Any, jj: Any, kk: Any, /) -> Any:
    """Returns [1, E, 2, p, p]: each pixel of patches `kk` in frames `jj`, using the first row of `intrinsics`."""
    return _core._dpvo_reproject(poses, patches, intrinsics, ii, jj, kk)


def neighbors(group: Any, key: Any, /) -> list[Any]:
    """Returns [prev, next]: the indices of each entry's neighbors within its `group`, sorted by `key`."""
    return list(_core.neighbors(group, key))


def solve_system(J_i: Any, J_j: Any, ii: Any, jj: Any, res: Any, ep: float, lm: float, freen: int, /) -> list[Any]:
    """Returns [delta]: one damped Gauss-Newton step of a pose graph."""
    return [_core.solve_system(J_i, J_j, ii, jj, res, ep, lm, freen)]
