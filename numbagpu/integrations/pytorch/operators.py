"""The ``torch.ops.numbagpu`` operators, through which torch.compile sees our calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from numbagpu.integrations.pytorch import tensors
from numbagpu.integrations.pytorch.adjoints import Apply
from numbagpu.integrations.pytorch.operations import LIBRARY, OPERATIONS, Operation
from numbagpu.runtime.dispatch.frameworks import traced_as_constant


class _Unsaved(NamedTuple):
    """Stands in for an operand whose values no gradient needs."""

    shape: Any
    dtype: Any


def save(context: Any, operands: Sequence[Any]) -> None:
    """An operand's gradient depends on the others' values, but not on its own."""
    tracked = [x.requires_grad for x in operands]
    context.forms = [_Unsaved(x.shape, x.dtype) for x in operands]
    needed = [x if sum(tracked) > own else None for x, own in zip(operands, tracked, strict=True)]
    context.save_for_backward(*needed)


def gradients(
    context: Any, apply: Apply, operation: Operation, options: Any, gradient: Any, wanted: Any
) -> list[Any]:
    saved = zip(context.saved_tensors, context.forms, strict=True)
    operands = [form if x is None else x for x, form in saved]
    return [
        operation.gradient(apply, number, gradient, operands, options) if is_wanted else None
        for number, is_wanted in enumerate(wanted)
    ]


def call(name: str, operands: Sequence[Any], *options: Any) -> Any:
    return getattr(torch.ops.numbagpu, name)(list(operands), *options)


def call_into(out: Any, name: str, operands: Sequence[Any], scalars: Any, *options: Any) -> Any:
    """The call with ``out``, as the functional one and a copy."""
    is_einsum = name == "einsum"
    if is_einsum and options[1] is None:  # There ``out`` takes part in promotion.
        operands = [x.to(torch.promote_types(x.dtype, out.dtype)) for x in operands]
    result = call(name, operands, *options)
    if name not in ("copy", "scale") and result.shape != out.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    if name not in ("copy", "fftshift", "einsum") and not _can_cast(result.dtype, out.dtype):
        raise TypeError(f"the result has dtype {result.dtype}, which out's {out.dtype} cannot hold")
    if (is_einsum or name == "dot_general") and scalars[1] != 0:
        result = result + scalars[1] * out
    return out.copy_(result)


@traced_as_constant
def _can_cast(source: Any, target: Any) -> bool:
    return bool(torch.can_cast(source, target))


def _define(name: str, operation: Operation) -> None:
    def empty_result(operands: Sequence[Any], *options: Any) -> Any:
        forms = [(tuple(x.shape), tensors.numpy_dtype(x.dtype)) for x in operands]
        shape, dtype = operation.result(forms, *options)
        return operands[0].new_empty(shape, dtype=tensors.torch_dtype(dtype))

    def compute(operands: Sequence[Any], *options: Any) -> Any:
        """In C order, since the compiler must know the strides beforehand."""
        result = operation.call(LIBRARY, [x.detach() for x in operands], *options)
        return result.contiguous() if result._base is None else result.clone().contiguous()

    def set_up(ctx: Any, inputs: Any, output: Any) -> None:
        operands, *ctx.options = inputs
        save(ctx, operands)

    def backward(context: Any, gradient: Any) -> Any:
        wanted, options = context.needs_input_grad[0], context.options
        found = gradients(context, call, operation, options, gradient, wanted)
        # PyTorch takes an empty list for one of tensors.
        return found, *[[] if option == [] else None for option in options]

    schema = f"(Tensor[] operands{', ' * bool(operation.schema)}{operation.schema}) -> Tensor"
    operator = torch.library.custom_op(f"numbagpu::{name}", compute, mutates_args=(), schema=schema)
    operator.register_fake(empty_result)
    operator.register_autograd(backward, setup_context=set_up)


for _name, _operation in OPERATIONS.items():
    _define(_name, _operation)
