"""A drop-in replacement for lietorch: batches of 3D transformations, differentiated in their tangent spaces."""

from lietorch.groups import SE3, SO3, LieGroup, LieGroupParameter, RxSO3, Sim3, cat, stack

__all__ = ["SE3", "SO3", "LieGroup", "LieGroupParameter", "RxSO3", "Sim3", "cat", "stack"]
