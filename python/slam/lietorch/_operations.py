"""Broadcasting and autograd for the kernels. Tensors have any number of batch axes, followed by one axis of values."""

from typing import Any

import torch
from torch import Tensor

from rayknit import InputError, _core

# The results of these functions have the batch shape of the last argument. Another argument may have extents of one in
# the last batch axes, and is then broadcast without a copy.
_FUNCTIONS = _core._make_lie_functions(broadcasts=True)


def requires_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def check_tensor(value: object, name: str) -> None:
    if not isinstance(value, Tensor):
        raise InputError(f"{name} is a {type(value).__name__}, and must be a PyTorch tensor")


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, group_id: int, *inputs: Tensor) -> Any:
        ctx.operation_name, ctx.group_id = name, group_id
        ctx.save_for_backward(*inputs)
        return _FUNCTIONS[name](group_id, *inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        function = _FUNCTIONS.get(f"{ctx.operation_name}_backward")
        if function is None:
            raise NotImplementedError(f"{ctx.operation_name} has no gradient: detach its arguments")
        inputs = ctx.saved_tensors
        gradients = function(ctx.group_id, grad.contiguous(), *inputs)
        return None, None, gradients[0].sum_to_size(inputs[0].shape), *gradients[1:]


def apply_operation(name: str, group_id: int, *inputs: Tensor) -> Tensor:
    """Calls the function `name` of lietorch_backends, through autograd only if an input requires a gradient."""
    contiguous = [tensor.contiguous() for tensor in inputs]
    if requires_gradient(*contiguous):
        result: Tensor = _Operation.apply(name, group_id, *contiguous)
    else:
        result = _FUNCTIONS[name](group_id, *contiguous)
    return result


def broadcast_operands(element: Tensor, operand: Tensor, operand_name: str) -> tuple[Tensor, Tensor]:
    """Expands `operand` to the common batch shape, and `element` only as far as the kernels require."""
    check_tensor(operand, operand_name)
    element_shape, operand_shape = tuple(element.shape)[:-1], tuple(operand.shape)[:-1]
    if element_shape == operand_shape:
        return element, operand
    pairs = list(zip(element_shape, operand_shape, strict=False))
    if len(element_shape) != len(operand_shape) or any(m != n and 1 not in (m, n) for m, n in pairs):
        raise InputError(
            f"{operand_name} has the batch shape {list(operand_shape)}, which does not broadcast with "
            f"{list(element_shape)}: they must have the same number of axes, and extents that are equal or 1"
        )
    shape = tuple(n if m == 1 else m for m, n in pairs)
    axis_count = len(shape)
    while axis_count > 0 and element_shape[axis_count - 1] == 1:
        axis_count -= 1
    if element_shape[:axis_count] != shape[:axis_count]:
        element = element.expand(*shape[:axis_count], *element.shape[axis_count:])
    return element, operand if operand_shape == shape else operand.expand(*shape, -1)


class _Embedding(torch.autograd.Function):
    """The identity on an element's values. Subclasses convert between Euclidean and tangent-space gradients."""

    @staticmethod
    def forward(ctx: Any, group_id: int, data: Tensor) -> Any:
        ctx.group_id = group_id
        ctx.save_for_backward(data)
        return data.view_as(data)

    @staticmethod
    def compute_projector(ctx: Any) -> Tensor:
        return apply_operation("projector", ctx.group_id, *ctx.saved_tensors)


class ToVector(_Embedding):
    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, (grad[..., None] * _Embedding.compute_projector(ctx)).sum(-2)


class FromVector(_Embedding):
    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        """Returns `grad` times the projector's pseudo-inverse.

        The projector is [[I, upper], [0, lower]], where the first block row is the translation's, if the group has one.
        The columns of `lower` are orthogonal, so no decomposition is needed, whatever the size of the translation.
        """
        projector = _Embedding.compute_projector(ctx)
        offset = 3 if projector.shape[-1] >= 7 else 0
        upper, lower = projector[..., :offset, offset:-1], projector[..., offset:, offset:-1]
        remainder = grad[..., offset:-1] - (grad[..., :offset, None] * upper).sum(-2)
        weights = remainder / lower.square().sum(-2)
        return None, torch.cat([grad[..., :offset], (lower * weights[..., None, :]).sum(-1)], -1)
