"""Runs the calls that PyTorch must know of: for a gradient, or for a compiler or tracer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import Function, forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from numbagpu.integrations.pytorch import operators
from numbagpu.integrations.pytorch.operations import LIBRARY, OPERATIONS, Operation, describe
from numbagpu.ops.copies import plan_copy, plan_fill
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.dispatch.frameworks import load


def has_gradient(x: Any) -> bool:
    if not isinstance(x, torch.Tensor):
        return False
    if x.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None


def cut_gradient(what: str) -> ValueError:
    return ValueError(
        f"{what} would cut the gradient of a tensor that requires one; pass tensor.detach(), or "
        "make the call under torch.no_grad()"
    )


def recorder(operands: Sequence[Any]) -> Callable[..., Any] | None:
    if torch.jit.is_tracing() or get_proxy_mode() is not None:
        return run_as_operator
    return _run_with_gradient if any(map(has_gradient, operands)) else None


def _run_with_gradient(
    planner: Any, parameters: Any, inputs: Any, out: Any, stream: Any, scalars: Any, keep: Any
) -> Any:
    if out is not None and has_gradient(out):
        raise ValueError(
            "a tensor that requires a gradient is read-only, since autograd would not see the "
            "write; pass tensor.detach(), or make the call under torch.no_grad()"
        )
    if out is not None:
        raise cut_gradient("writing the result to out")
    if (described := describe(planner, parameters, scalars)) is None:
        raise cut_gradient("this call has no backward pass, and")

    def compute(operands: Sequence[Any]) -> Any:
        return run(planner, parameters, operands, None, stream, scalars, keep)

    operands = [_as_tensor(x, stream) for x in inputs]
    # The public method spends 25 µs on what only ``torch.func`` needs.
    is_transformed = torch._C._are_functorch_transforms_active()
    apply = _Multilinear.apply if is_transformed else super(Function, _Multilinear).apply
    return apply(compute, OPERATIONS[described[0]], described[1], *operands)


def _as_tensor(x: Any, stream: Any) -> Any:
    """A copy, since autograd would not learn of a change to another library's array."""
    if isinstance(x, torch.Tensor):
        return x
    return run(plan_copy, (None, "K"), (adopt_input(x),), None, stream, None, None, load("torch"))


def _call(name: str, operands: Sequence[Any], *options: Any) -> Any:
    return OPERATIONS[name].call(LIBRARY, operands, *options)


class _Multilinear(Function):  # type: ignore[misc]
    """A call that is linear in each operand."""

    @staticmethod
    def forward(compute: Any, operation: Operation, options: Any, *operands: Any) -> Any:
        return compute(operands)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.compute, context.operation, context.options, *operands = inputs
        operators.save(context, operands)
        context.save_for_forward(*operands)
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        wanted = [gradient is not None and each for each in context.needs_input_grad[3:]]
        arguments = context.operation, context.options, gradient, wanted
        return None, None, None, *operators.gradients(context, _call, *arguments)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        operands = context.saved_tensors
        terms = [
            context.compute([*operands[:number], tangent, *operands[number + 1 :]])
            for number, tangent in enumerate(tangents[3:])
            if tangent is not None
        ]
        return sum(terms[1:], terms[0])


def run_as_operator(
    planner: Any, parameters: Any, inputs: Any, out: Any, stream: Any, scalars: Any, keep: Any
) -> Any:
    """torch.compile traces this. It handles ``out`` and streams in its own way."""
    if stream is not None:
        raise ValueError("a compiled call runs on PyTorch's current stream; leave stream unset")
    if planner is plan_fill:
        return out.fill_(scalars)
    described = describe(planner, parameters, scalars)
    if described is None or not all(isinstance(x, torch.Tensor) for x in inputs):
        raise TypeError(
            "this call cannot be compiled or traced: it is no PyTorch operator, or an operand is "
            "no tensor; call it from a function marked with torch.compiler.disable"
        )
    name, options = described
    if out is None:
        return operators.call(name, inputs, *options)
    return operators.call_into(out, name, inputs, scalars, *options)
