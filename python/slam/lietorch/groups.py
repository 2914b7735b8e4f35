"""The group classes. Their names and layouts are those of lietorch (Teed and Deng 2021)."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar, overload

import torch
from torch import Tensor

from lietorch._operations import (
    FromVector,
    ToVector,
    apply_operation,
    broadcast_operands,
    check_tensor,
    requires_gradient,
)
from rayknit import InputError

Group = TypeVar("Group", bound="LieGroup")


def _to_shape(extents: tuple[Any, ...]) -> tuple[int, ...]:
    """Accepts both f(2, 3) and f((2, 3))."""
    return tuple(extents[0]) if len(extents) == 1 and isinstance(extents[0], Sequence) else extents


class LieGroup:
    """A batch of transformations. `data` has the batch's axes, and a last axis with each element's values.

    The gradient that autograd passes for `data` is that for epsilon in exp(epsilon) X, followed by a zero. So use `vec`
    and `InitFromVec`, not `data`, to combine an element's values with other differentiable operations.
    """

    group_name: ClassVar[str]
    group_id: ClassVar[int]
    manifold_dim: ClassVar[int]
    embedded_dim: ClassVar[int]
    id_elem: ClassVar[Tensor]
    # The index of qx among an element's values.
    _rotation_offset: ClassVar[int]

    def __init__(self, data: Tensor | LieGroup) -> None:
        """Wraps a tensor without a copy, or converts the elements of another group."""
        if isinstance(data, LieGroup):
            data = self._convert_data(data)
        check_tensor(data, "data")
        self.data: Tensor = data

    @classmethod
    def _convert_data(cls, source: LieGroup) -> Tensor:
        """Keeps the translation, rotation and scale that both groups have. The others are those of the identity."""
        shift = source._rotation_offset - cls._rotation_offset
        is_differentiable = requires_gradient(source.data)
        shared = (source.vec() if is_differentiable else source.data)[..., max(shift, 0) : cls.embedded_dim + shift]
        parts = [shared]
        if shift < 0:
            parts.insert(0, torch.zeros_like(shared[..., :3]))
        if cls.embedded_dim + shift > source.embedded_dim:
            parts.append(torch.ones_like(shared[..., :1]))
        values = shared if len(parts) == 1 else torch.cat(parts, -1)
        return cls.InitFromVec(values).data if is_differentiable else values

    def __repr__(self) -> str:
        return f"{self.group_name}: size={self.shape}, device={self.device}, dtype={self.dtype}"

    @property
    def shape(self) -> torch.Size:
        return self.data.shape[:-1]

    @property
    def tangent_shape(self) -> torch.Size:
        return torch.Size((*self.shape, self.manifold_dim))

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def dtype(self) -> torch.dtype:
        return self.data.dtype

    @classmethod
    def Identity(cls: type[Group], *batch_shape: Any, device: Any = None, dtype: Any = None, **_ignored: Any) -> Group:
        return cls(cls.id_elem.to(device=device, dtype=dtype).repeat(*_to_shape(batch_shape), 1))

    @classmethod
    def IdentityLike(cls: type[Group], G: LieGroup) -> Group:
        return cls.Identity(G.shape, device=G.device, dtype=G.dtype)

    @classmethod
    def Random(cls: type[Group], *batch_shape: Any, sigma: builtins.float = 1.0, **options: Any) -> Group:
        """Returns the exponentials of normally distributed tangents. `options` are those of torch.randn."""
        return cls.exp(sigma * torch.randn((*_to_shape(batch_shape), cls.manifold_dim), **options))

    @classmethod
    def InitFromVec(cls: type[Group], data: Tensor) -> Group:
        """Wraps `data`, which then receives a Euclidean gradient."""
        check_tensor(data, "data")
        if data.shape[-1:] != (cls.embedded_dim,):
            raise InputError(f"data has the shape {list(data.shape)}, and its last extent must be {cls.embedded_dim}")
        return cls(FromVector.apply(cls.group_id, data))

    def vec(self) -> Tensor:
        """Returns `data` as a tensor that accepts a Euclidean gradient."""
        values: Tensor = ToVector.apply(self.group_id, self.data)
        return values

    @classmethod
    def exp(cls: type[Group], a: Tensor) -> Group:
        check_tensor(a, "a")
        return cls(apply_operation("expm", cls.group_id, a))

    def log(self) -> Tensor:
        return apply_operation("logm", self.group_id, self.data)

    def inv(self: Group) -> Group:
        return type(self)(apply_operation("inv", self.group_id, self.data))

    def _apply_binary(self, name: str, operand: Tensor, operand_name: str) -> Tensor:
        return apply_operation(name, self.group_id, *broadcast_operands(self.data, operand, operand_name))

    def mul(self: Group, other: LieGroup) -> Group:
        if getattr(other, "group_id", None) != self.group_id:
            raise InputError(f"other is of type {type(other).__name__}, and must be {self.group_name}")
        return type(self)(self._apply_binary("mul", other.data, "other"))

    def retr(self: Group, a: Tensor) -> Group:
        """Returns exp(a) X."""
        return self.exp(a).mul(self)

    def adj(self, a: Tensor) -> Tensor:
        """Returns Ad(X) a."""
        return self._apply_binary("adj", a, "a")

    def adjT(self, a: Tensor) -> Tensor:
        """Returns Ad(X)^T a."""
        return self._apply_binary("adjT", a, "a")

    def Jinv(self, a: Tensor) -> Tensor:
        """Returns the inverse left Jacobian at log(X), times `a`. It is not differentiable."""
        return self._apply_binary("Jinv", a, "a")

    def act(self, p: Tensor) -> Tensor:
        """Transforms points [..., 3] or homogeneous points [..., 4]."""
        check_tensor(p, "p")
        size = p.shape[-1] if p.ndim > 0 else None
        if size not in (3, 4):
            raise InputError(f"p has the shape {list(p.shape)}, and its last extent must be 3 or 4")
        return self._apply_binary("act" if size == 3 else "act4", p, "p")

    def matrix(self) -> Tensor:
        """Returns [..., 4, 4]."""
        if not requires_gradient(self.data):
            return apply_operation("as_matrix", self.group_id, self.data)
        basis = torch.eye(4, dtype=self.dtype, device=self.device).expand(*self.shape, 4, 4)
        return apply_operation("act4", self.group_id, self.data[..., None, :], basis).mT

    def translation(self) -> Tensor:
        """Returns [..., 4]: the translation, followed by one."""
        return self.matrix()[..., 3].contiguous()

    def quaternion(self) -> Tensor:
        """Returns [..., 4]: qx qy qz qw."""
        return self.vec()[..., self._rotation_offset : self._rotation_offset + 4]

    @overload
    def __mul__(self: Group, other: LieGroup) -> Group: ...
    @overload
    def __mul__(self, other: Tensor) -> Tensor: ...
    def __mul__(self, other: Any) -> Any:
        """Composes with another element, or transforms points."""
        if isinstance(other, LieGroup):
            return self.mul(other)
        if isinstance(other, LieGroupParameter):
            return self.mul(other.retr())
        return self.act(other) if isinstance(other, Tensor) else NotImplemented

    def __getitem__(self: Group, index: Any) -> Group:
        """`index` applies to `data`, so an ellipsis includes the axis of values."""
        return type(self)(self.data[index])

    def __setitem__(self, index: Any, item: LieGroup | Tensor) -> None:
        self.data[index] = item.data

    def view(self: Group, *batch_shape: Any) -> Group:
        return type(self)(self.data.view(*_to_shape(batch_shape), self.embedded_dim))

    def unbind(self: Group, dim: int = 0) -> list[Group]:
        return [type(self)(part) for part in self.data.unbind(dim)]

    def detach(self: Group) -> Group:
        return type(self)(self.data.detach())

    def to(self: Group, *arguments: Any, **options: Any) -> Group:
        return type(self)(self.data.to(*arguments, **options))

    def cpu(self: Group) -> Group:
        return type(self)(self.data.cpu())

    def cuda(self: Group) -> Group:
        return type(self)(self.data.cuda())

    def float(self: Group) -> Group:
        return type(self)(self.data.float())

    def double(self: Group) -> Group:
        return type(self)(self.data.double())


class SO3(LieGroup):
    """Rotations. An element is (qx qy qz qw), and a tangent phi."""

    group_name, group_id, manifold_dim, embedded_dim, _rotation_offset = "SO3", 1, 3, 4, 0
    id_elem = torch.tensor([0.0, 0, 0, 1])


class RxSO3(LieGroup):
    """Rotations with a scale. An element is (qx qy qz qw s), and a tangent (phi sigma)."""

    group_name, group_id, manifold_dim, embedded_dim, _rotation_offset = "RxSO3", 2, 4, 5, 0
    id_elem = torch.tensor([0.0, 0, 0, 1, 1])


class SE3(LieGroup):
    """Rigid transformations. An element is (tx ty tz qx qy qz qw), and a tangent (tau phi)."""

    group_name, group_id, manifold_dim, embedded_dim, _rotation_offset = "SE3", 3, 6, 7, 3
    id_elem = torch.tensor([0.0, 0, 0, 0, 0, 0, 1])

    def scale(self, s: Tensor) -> SE3:
        """Multiplies the translations by `s`, which broadcasts with the batch shape."""
        check_tensor(s, "s")
        return SE3(torch.cat([s[..., None] * self.data[..., :3], self.data[..., 3:]], -1))


class Sim3(LieGroup):
    """Similarities. An element is (tx ty tz qx qy qz qw s), and a tangent (tau phi sigma)."""

    group_name, group_id, manifold_dim, embedded_dim, _rotation_offset = "Sim3", 4, 7, 8, 3
    id_elem = torch.tensor([0.0, 0, 0, 0, 0, 0, 1, 1])


class LieGroupParameter(Tensor):
    """A zero tangent at the elements `group`, for an optimizer that updates with `add_`, such as SGD."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, group: LieGroup, requires_grad: bool = True) -> LieGroupParameter:
        return Tensor._make_subclass(cls, group.data.new_zeros(group.tangent_shape), requires_grad)

    def __init__(self, group: LieGroup, requires_grad: bool = True) -> None:
        self.group = group

    def retr(self) -> LieGroup:
        """Returns the elements, connected to this tangent for autograd."""
        return self.group.retr(self)

    def log(self) -> Tensor:
        return self.retr().log()

    def inv(self) -> LieGroup:
        return self.retr().inv()

    def adj(self, a: Tensor) -> Tensor:
        return self.retr().adj(a)

    def __mul__(self, other: Any) -> Any:
        return self.retr() * other

    def __getitem__(self, index: Any) -> Any:
        return self.retr()[index]

    def add_(self, update: Tensor, alpha: float = 1) -> LieGroupParameter:  # type: ignore[override]
        """Moves `group` by exp(alpha update). The tangent stays zero."""
        self.group = self.group.retr(alpha * update)
        return self


def _get_common_type(group_list: Sequence[Group]) -> type[Group]:
    types = {type(elements) for elements in group_list}
    if len(types) != 1:
        raise InputError(f"group_list has the types {sorted(item.__name__ for item in types)}, and must have one")
    return types.pop()


def cat(group_list: Sequence[Group], dim: int = 0) -> Group:
    """`dim` is an axis of `data`, so -1 is the axis of values."""
    return _get_common_type(group_list)(torch.cat([elements.data for elements in group_list], dim))


def stack(group_list: Sequence[Group], dim: int = 0) -> Group:
    """`dim` is an axis of the result's `data`."""
    return _get_common_type(group_list)(torch.stack([elements.data for elements in group_list], dim))
