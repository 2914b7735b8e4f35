"""A drop-in replacement for DPVO's correlation extension, for PyTorch tensors and NumPy arrays."""

from typing import Any

from rayknit import _core


def forward(fmap1: Any, fmap2: Any, coords: Any, ii: Any, jj: Any, radius: int, /) -> list[Any]:
    """Returns [windows]: the dot products of patches `ii` with frames `jj`."""
    return [_core.correlate(fmap1, fmap2, coords, ii, jj, radius)]


def backward(fmap1: Any, fmap2: Any, coords: Any, ii: Any, jj: Any, grad: Any, radius: int, /) -> list[Any]:
    """Returns the gradients of `fmap1` and `fmap2`."""
    return list(_core.correlate_backward(fmap1, fmap2, coords, ii, jj, grad, radius))


def patchify_forward(net: Any, coords: Any, radius: int, /) -> list[Any]:
    """Returns [patches] of `net` around `coords`, without interpolation."""
    return [_core.patchify(net, coords, radius)]


def patchify_backward(net: Any, coords: Any, grad: Any, radius: int, /) -> list[Any]:
    """Returns [the gradient of `net`]."""
    return [_core.patchify_backward(net, coords, grad, radius)]
