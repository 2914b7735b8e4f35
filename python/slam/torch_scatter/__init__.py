"""The four functions of torch_scatter that DROID-SLAM and DPVO use, over PyTorch's own operations.

`index` is int64, and assigns each entry of `src` along `dim` to a group. It has one axis, or broadcasts to `src`, with
its first axis at the first of `src`. A result has `dim_size` groups along `dim`, or max(index) + 1. Sums of 16-bit
numbers are accumulated in float32.
"""

import torch
from torch import Tensor

from rayknit import InputError

__all__ = ["scatter_max", "scatter_mean", "scatter_softmax", "scatter_sum"]


class _Groups:
    """A validated assignment of the entries of `src` to groups."""

    def __init__(self, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> None:
        _check_tensors(src, index, out)
        if not -src.ndim <= dim < src.ndim:
            raise InputError(f"dim is {dim}, and src has {src.ndim} axes")
        self.dim = dim % src.ndim
        self.source_shape = src.shape
        self.index = index
        self.aligned_index = self._align_index()
        # Adding whole slices is about three times as fast as scattering values on a CPU, and half as fast on a GPU.
        self.selects_slices = index.shape == (src.shape[self.dim],) and not src.is_cuda
        if out is not None and out.ndim == src.ndim:
            dim_size = out.shape[self.dim]
        self.shape = list(src.shape)
        self.shape[self.dim] = _count_groups(index, dim_size)
        if out is not None and list(out.shape) != self.shape:
            raise InputError(f"out has the shape {list(out.shape)}, and must have {self.shape}")

    def _align_index(self) -> Tensor:
        """Returns a view of the index with the axes of the source, and its extent along `dim`."""
        shape = [1] * self.dim + list(self.index.shape) if self.index.ndim == 1 else list(self.index.shape)
        shape += [1] * (len(self.source_shape) - len(shape))
        if len(shape) > len(self.source_shape) or any(
            extent not in (1, expected) for extent, expected in zip(shape, self.source_shape, strict=True)
        ):
            raise InputError(
                f"index has the shape {list(self.index.shape)}, which does not broadcast to the shape "
                f"{list(self.source_shape)} of src with dim={self.dim}"
            )
        aligned = self.index.view(shape)
        shape[self.dim] = self.source_shape[self.dim]
        return aligned.expand(shape)

    def compute_sums(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(self.shape)
        if self.selects_slices:
            return sums.index_add_(self.dim, self.index, values)
        return sums.scatter_add_(self.dim, self.aligned_index.expand_as(values), values)

    def count_members(self) -> Tensor:
        """Returns a tensor that broadcasts to the shape of the result."""
        shape = list(self.aligned_index.shape)
        shape[self.dim] = self.shape[self.dim]
        return self.index.new_zeros(shape).scatter_add_(
            self.dim, self.aligned_index, torch.ones_like(self.aligned_index)
        )

    def compute_extrema(self, values: Tensor, reduction: str, empty_value: int = 0) -> Tensor:
        extrema = values.new_full(self.shape, empty_value)
        return extrema.scatter_reduce_(
            self.dim, self.aligned_index.expand_as(values), values, reduction, include_self=False
        )

    def gather(self, group_values: Tensor) -> Tensor:
        """Returns the value of each entry's group."""
        if self.selects_slices:
            return group_values.index_select(self.dim, self.index)
        return group_values.gather(self.dim, self.aligned_index.expand(self.source_shape))


def _check_tensors(src: Tensor, index: Tensor, out: Tensor | None) -> None:
    for name, tensor in (("src", src), ("index", index), ("out", src if out is None else out)):
        if not isinstance(tensor, Tensor):
            raise InputError(f"{name} is a {type(tensor).__name__}, and must be a PyTorch tensor")
        if tensor.device != src.device:
            raise InputError(f"{name} is on {tensor.device}, and src is on {src.device}: move them to one device")
    if index.dtype != torch.int64:
        raise InputError(f"index is {index.dtype}, and must be torch.int64")
    if out is not None and out.dtype != src.dtype:
        raise InputError(f"out is {out.dtype}, and must be {src.dtype}, like src")


def _count_groups(index: Tensor, dim_size: int | None) -> int:
    """With `dim_size`, an index on a GPU is left to PyTorch's assertions, since reading it would wait for the GPU."""
    if dim_size is not None and dim_size < 0:
        raise InputError(f"dim_size is {dim_size}, and must not be negative")
    if index.numel() == 0 or (dim_size is not None and index.is_cuda):
        return int(dim_size or 0)
    min_index, max_index = torch.stack(torch.aminmax(index)).tolist()
    if min_index < 0:
        raise InputError(f"index contains {min_index}, and must not be negative")
    if dim_size is not None and max_index >= dim_size:
        raise InputError(f"index contains {max_index}, and must be below the result's extent along dim, {dim_size}")
    return int(max_index + 1 if dim_size is None else dim_size)


def _widen(src: Tensor) -> Tensor:
    return src.float() if src.dtype in (torch.float16, torch.bfloat16) else src


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Returns each group's sum, which is 0 for an empty group. With `out`, the sums are added to it."""
    sums = _Groups(src, index, dim, out, dim_size).compute_sums(_widen(src))
    return sums.to(src.dtype) if out is None else out.add_(sums)


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Returns each group's sum over max(count, 1), rounded down for integers. `out` is added to the sums first."""
    groups = _Groups(src, index, dim, out, dim_size)
    sums = groups.compute_sums(_widen(src))
    if out is not None:
        sums = sums + out
    is_integer = not (src.is_floating_point() or src.is_complex())
    means = sums.div(groups.count_members().clamp_(min=1), rounding_mode="floor" if is_integer else None)
    return means.to(src.dtype) if out is None else out.copy_(means)


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """Returns the softmax within each group, in the shape of `src`."""
    groups = _Groups(src, index, dim, None, dim_size)
    if not src.is_floating_point():
        raise InputError(f"src is {src.dtype}, and must be a floating-point type")
    values = _widen(src)
    exponentials = (values - groups.gather(groups.compute_extrema(values.detach(), "amax"))).exp_()
    return (exponentials / groups.gather(groups.compute_sums(exponentials))).to(src.dtype)


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's maximum and its first index along `dim`; only that entry receives a gradient.

    An empty group has the value 0 and the index src.size(dim). A larger value in `out` is kept, with that index too.
    """
    groups = _Groups(src, index, dim, out, dim_size)
    dim, extent, values = groups.dim, src.shape[groups.dim], src.detach()
    is_maximum = (values == groups.gather(groups.compute_extrema(values, "amax"))) | values.isnan()
    if out is not None:
        is_maximum &= ~(values < groups.gather(out.detach()))
    positions = torch.arange(extent, device=src.device).view(extent, *[1] * (src.ndim - dim - 1))
    indices = groups.compute_extrema(torch.where(is_maximum, positions, extent), "amin", extent)
    maxima = torch.nn.functional.pad(src, [0, 0] * (src.ndim - dim - 1) + [0, 1]).gather(dim, indices)
    return (maxima if out is None else out.copy_(torch.where(indices < extent, maxima, out))), indices
