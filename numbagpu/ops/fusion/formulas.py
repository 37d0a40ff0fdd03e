"""Formulas: elementwise work, views and reductions, with no shape or dtype in them yet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagpu.core.layout import DType, Ints, View, broadcast_shape, dense_strides
from numbagpu.ops import functions, statistics
from numbagpu.ops.copies import axis_order


class Step(NamedTuple):
    """``arguments`` are earlier steps, and ``numbers`` are places among the call's numbers.

    =========  ======================================
    kind       detail
    =========  ======================================
    input      Its place among the call's arrays
    function   A ``functions.Signature``
    cast       A dtype, and "C", "F" or "K"
    write      None. It is its second argument, written to its first
    view       A rule of ``view_of``, and its arguments
    reduction  A ``statistics.Reduction``
    =========  ======================================
    """

    kind: str
    detail: Any
    arguments: Ints = ()
    numbers: Ints = ()


class Formula:
    """Its first result is the call's. Any others are written to arrays that follow the inputs."""

    __slots__ = ("_hash", "inputs", "results", "steps")

    def __init__(self, steps: Sequence[Step], results: Sequence[int]) -> None:
        self.steps, self.results = tuple(steps), tuple(results)
        self.inputs = sum(step.kind == "input" for step in steps)
        self._hash = hash((self.steps, self.results))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: Any) -> bool:
        return (
            type(other) is Formula and self.steps == other.steps and self.results == other.results
        )

    def forms(self, inputs: Sequence[View]) -> list[View]:
        found: list[View] = []
        for kind, detail, arguments, _ in self.steps:
            given = [found[k] for k in arguments]
            found.append(inputs[detail] if kind == "input" else form_of_step(kind, detail, given))
        return found


def dense_form(shape: Ints, dtype: DType, order: Sequence[int] | None = None) -> View:
    return View(shape, dense_strides(shape, dtype.itemsize, order), dtype)


def form_of_step(kind: str, detail: Any, given: Sequence[View]) -> View:
    """The layout that the result would have outside a fused function. It raises as that would."""
    x = given[0]
    if kind == "function":
        dtype = functions.typed_call(detail, *[each.dtype for each in given])[0].dtype
        shape = broadcast_shape([each.shape for each in given])
        return dense_form(shape, dtype, functions.common_order(given, shape))
    if kind == "cast":
        return dense_form(x.shape, detail[0], axis_order(x, detail[1]))
    if kind == "write":
        given[1].broadcast_to(x.shape)
        return x
    if kind == "view":
        rule, arguments = detail
        return rule(x, *arguments) or rule(dense_form(x.shape, x.dtype), *arguments)  # type: ignore[no-any-return]
    dtype = statistics.typed_call(detail, x.dtype, None, False, False)[2]
    return dense_form(detail.result_shape(x.shape), dtype, detail.result_order(x))
