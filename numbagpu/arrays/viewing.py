"""Views of any library's array, in that library's own kind of array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.arrays.namespace import ng
from numbagpu.core.layout import DType, View
from numbagpu.runtime.dispatch.foreign import adopt
from numbagpu.runtime.dispatch.frameworks import framework_of
from numbagpu.runtime.dispatch.tracing import Deferred
from numbagpu.runtime.memory.operands import Operand

# It gives None where the items must first be copied into C order. It reads only the shape and the
# dtype to decide which items the result has, so that it commutes with elementwise work.
Rule = Callable[..., View | None]


def view_of(x: Any, rule: Rule, *arguments: Any) -> Any:
    """``x`` under the view ``rule(view, *arguments)``. The arguments are hashable plain data."""
    if isinstance(x, Operand):
        found = rule(x._layout.view, *arguments)
        return view_of(ng.copy(x), rule, *arguments) if found is None else x._viewed(found)  # type: ignore[attr-defined]
    if isinstance(x, Deferred):
        return x._view(rule, *arguments)
    if (framework := framework_of(x)) is None:
        return view_of(ng.asarray(adopt(x)), rule, *arguments)
    found = rule(framework.view_of(x), *arguments)
    return view_of(ng.copy(x), rule, *arguments) if found is None else framework.viewed(x, found)


def form_of(x: Any) -> View:
    """The shape and dtype of any library's array. The strides mean nothing."""
    if isinstance(x, Operand):
        return x._layout.view
    if isinstance(x, Deferred):
        return View(x.shape, (0,) * x.ndim, x.dtype)  # type: ignore[attr-defined]
    if framework := framework_of(x):
        return framework.view_of(x)
    view: View = adopt(x)._layout.view
    return view


def rank_of(x: Any) -> int:
    """Unlike ``form_of``, it does not tie a fused function's trace to the shapes."""
    return x.ndim if isinstance(x, Deferred) else len(form_of(x).shape)  # type: ignore[attr-defined]


def dtype_of(x: Any) -> DType:
    """As ``rank_of``."""
    return x.dtype if isinstance(x, Deferred) else form_of(x).dtype  # type: ignore[attr-defined]
