"""``Contraction``: an einsum that is planned ahead, and holds its plans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import DType, Ints, as_dtype
from numbagpu.ops.scalars import COMMON_TYPES, as_scalar
from numbagpu.runtime.dispatch.call import prepare_program, run
from numbagpu.runtime.dispatch.foreign import adopt, adopt_input
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.memory import plans
from numbagpu.tensor import paths
from numbagpu.tensor.einsum import NUMBERS, operand_numbers, separated, with_numbers_on_device
from numbagpu.tensor.planner import Options, plan
from numbagpu.tensor.subscripts import resolve


def plan_held(builder: Builder, key: tuple[Any, ...]) -> None:
    """``key`` is that of ``einsum``, and then each operand's shape and dtype."""
    options, *forms = key
    if len(builder.inputs) != len(forms):
        raise ValueError(f"the contraction has {len(forms)} operands, not {len(builder.inputs)}")
    for number, (x, (shape, dtype)) in enumerate(zip(builder.inputs, forms, strict=True)):
        if (x.shape, x.dtype) != (shape, dtype):
            raise (TypeError if x.shape == shape else ValueError)(
                f"operand {number} is {x.dtype} of shape {x.shape}, but the contraction was "
                f"planned for {dtype} of shape {shape}; make another, or use einsum"
            )
    plan(builder, options)


class Contraction:
    """Takes ``einsum``'s arguments. The arrays are only examples: none is read, written or kept.

    ``path`` is the order of the steps, as opt_einsum writes it, and ``routes`` what runs each.
    ``flops`` is opt_einsum's count. ``workspace_bytes`` is the scratch that a call takes from its
    stream, intermediates included. ``shape`` and ``dtype`` are the result's.
    """

    def __init__(
        self,
        subscripts: Any,
        *operands: Any,
        out: Any = None,
        dtype: Any = None,
        optimize: Any = True,
        memory_limit: Any = None,
        alpha: complex = 1,
        beta: complex = 0,
        conj: Any = (),
        precision: str | None = None,
        autotune: bool = False,
        order: str | None = None,
        casting: str = "safe",
        stream: Any = None,
    ) -> None:
        subscripts, examples = separated(subscripts, operands)
        layouts = [adopt_input(x)._layout for x in with_numbers_on_device(examples, out, stream)]
        self._forms = [(x.view.shape, x.view.dtype) for x in layouts]
        expression = resolve(subscripts, [shape for shape, _ in self._forms])
        optimize, memory_limit = paths.hashable(optimize, memory_limit)
        path = paths.find(expression, optimize, paths.item_limit(expression, memory_limit))
        self._alpha, self._beta = alpha, beta = as_scalar(alpha, "alpha"), as_scalar(beta, "beta")
        name = None if dtype is None else as_dtype(dtype).name
        conj = operand_numbers(conj)
        self._options = (
            subscripts, name, path, memory_limit, conj, precision, autotune, order, casting
        )  # fmt: skip
        self._stream = stream
        self._closed = False
        self._held: set[plans.Plan] = set()
        key = Options(*self._options, type(alpha), type(beta), alpha != 1, beta != 0)
        target = None if out is None else adopt(out)._layout
        program = prepare_program(plan_held, (key, *self._forms), layouts, target, self._held)

        self.path: list[Ints] = list(path)
        self.routes: list[str] = list(program.report.routes)
        self.flops = paths.flops(expression, path)
        work_bytes = max((held.workspace_bytes for held in self._held), default=0)
        self.workspace_bytes = program.scratch_bytes + work_bytes
        self.shape: Ints = expression.shape
        self.dtype: DType = program.result.view.dtype

    def execute(
        self,
        *operands: Any,
        out: Out | None = None,
        alpha: complex | None = None,
        beta: complex | None = None,
        stream: Any = None,
    ) -> Out:
        """Contracts operands of the examples' shapes and dtypes, in any layout.

        ``alpha``, ``beta`` and ``stream`` default to those given at first. The result is no view.
        """
        if self._closed:
            raise ValueError("the contraction is closed; make a new one")
        alpha = self._alpha if alpha is None else alpha
        beta = self._beta if beta is None else beta
        if type(alpha) not in COMMON_TYPES or type(beta) not in COMMON_TYPES:
            alpha, beta = as_scalar(alpha, "alpha"), as_scalar(beta, "beta")
        arrays: Sequence[Any] = operands
        stream = self._stream if stream is None else stream
        for x in operands:
            if type(x) in NUMBERS:
                arrays = with_numbers_on_device(operands, out, stream)
                break
        key = (*self._options, type(alpha), type(beta), alpha != 1, beta != 0)
        return run(plan_held, (key, *self._forms), arrays, out, stream, (alpha, beta), self._held)

    __call__ = execute

    def close(self) -> None:
        """Lets go of the plans. Work that is already queued still finishes."""
        self._closed = True
        self._held.clear()
        plans.destroy_retired()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """The plans and the default stream stay behind. It plans again at its first execution."""
        return object.__new__, (type(self),), vars(self) | {"_held": set(), "_stream": None}

    def __copy__(self) -> Contraction:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _held=set(self._held))
        return twin

    def __enter__(self) -> Contraction:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"Contraction(shape={self.shape}, dtype={self.dtype}, path={self.path}, "
            f"routes={self.routes}, flops={self.flops}, workspace_bytes={self.workspace_bytes})"
        )
