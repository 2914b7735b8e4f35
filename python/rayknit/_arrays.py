"""Adapters between the bindings and NumPy or PyTorch. PyTorch is not imported: a caller with a tensor has loaded it."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


class NumPyAdapter:
    has_read_only_arrays = True

    def to_dlpack(self, array: Any) -> Any:
        """Returns an object that supports DLPack."""
        return array

    def allocate(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        return np.empty(shape, dtype)

    def allocate_like(self, like: Any, shape: Sequence[int]) -> Any:
        return np.empty(shape, like.dtype)

    def to_float32(self, array: Any) -> Any:
        """Returns `array` as contiguous float32, copying it only if necessary."""
        return np.asarray(array, np.float32, order="C")

    def to_numpy(self, array: Any) -> Any:
        return array

    def move_to_device_of(self, array: Any, other: Any) -> Any:
        """Moves `array` to the device of `other`, if this library supports devices."""
        return array


class PyTorchAdapter:
    has_read_only_arrays = False

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        # Unlike Tensor.__dlpack__, this takes a microsecond, and accepts a tensor that requires a gradient.
        self.to_dlpack = torch.utils.dlpack.to_dlpack
        self.allocate_like = torch.Tensor.new_empty

    def allocate(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        return like.new_empty(shape, dtype=getattr(self.torch, dtype))

    def to_float32(self, tensor: Any) -> Any:
        return tensor.float().contiguous()

    def to_numpy(self, tensor: Any) -> Any:
        return tensor.detach().cpu().numpy()

    def move_to_device_of(self, tensor: Any, other: Any) -> Any:
        return tensor.to(getattr(other, "device", "cpu"))

    def get_stream(self, gpu_index: int) -> int:
        """Uses the same private call as Triton, since torch.cuda.current_stream takes longer than a launch."""
        handle: int = self.torch._C._cuda_getCurrentRawStream(gpu_index)
        return handle


def make_adapter(array_type: type) -> NumPyAdapter | PyTorchAdapter | None:
    if issubclass(array_type, np.ndarray):
        return NumPyAdapter()
    torch = sys.modules.get("torch")
    return PyTorchAdapter(torch) if torch is not None and issubclass(array_type, torch.Tensor) else None
