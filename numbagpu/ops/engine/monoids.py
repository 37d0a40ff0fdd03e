"""The ways in which reductions and scans combine states. A state is a tuple of values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import DType
from numbagpu.jit.symbolic import Value, constant, select
from numbagpu.ops.engine.arithmetic import FUNCTIONS, equal, isnan, less
from numbagpu.ops.engine.expressions import Nodes

State = Sequence[Value]


class Term(NamedTuple):
    """One reduction: its monoid, and the state that each position contributes.

    ``is_ordered`` says that a thread meets the positions in the order of their indices.
    """

    monoid: str
    state: Nodes
    is_ordered: bool = False

    def identity(self) -> State:
        numbers = _MONOIDS[self.monoid][0](self.state[0].dtype)
        return [constant(n, x.dtype.name) for n, x in zip(numbers, self.state, strict=True)]

    def combine(self, a: State, b: State, is_later: bool = False) -> State:
        """``is_later`` says that one thread has met ``b`` after ``a``."""
        return _MONOIDS[self.monoid][1](a, b, is_later and self.is_ordered)

    def tree(self, states: Sequence[State]) -> State:
        """Combines a thread's states pairwise, which keeps a sum accurate."""
        if len(states) == 1:
            return states[0]
        half = len(states) // 2
        return self.combine(self.tree(states[:half]), self.tree(states[half:]), is_later=True)


def _limit(dtype: DType, is_highest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if is_highest else np.iinfo(dtype).min
    infinity = math.inf if is_highest else -math.inf
    return (
        is_highest
        if dtype.kind == "b"
        else complex(infinity, infinity)
        if dtype.kind == "c"
        else infinity
    )


def _plain(name: str) -> Callable[[State, State, bool], State]:
    return lambda a, b, _: (FUNCTIONS[name](a[0], b[0]),)


def _indexed(is_maximum: bool) -> Callable[[State, State, bool], State]:
    """For a value and its index. NaN beats all numbers, and the lower index breaks a tie."""

    def beats(a: Value, b: Value) -> Value:
        if a.kind == "f":
            return ~(a <= b if is_maximum else a >= b) & ~isnan(b)
        return ((less(b, a) if is_maximum else less(a, b)) | isnan(a)) & ~isnan(b)

    def combine(a: State, b: State, is_later: bool) -> State:
        wins = beats(b[0], a[0])
        if not is_later:
            wins |= (equal(a[0], b[0]) | isnan(a[0]) & isnan(b[0])) & (b[1] < a[1])
        return select(wins, b[0], a[0]), select(wins, b[1], a[1])

    return combine


def _moments(a: State, b: State, _: bool) -> State:
    """Chan's update of a mean, a sum of squared deviations from it, and a count."""
    count, gap = a[2] + b[2], b[0] - a[0]
    share = select(count == 0, 0, b[2] / count)
    return a[0] + gap * share, a[1] + b[1] + gap * (gap * (a[2] * share)), count


# Each has its identity for a dtype, and its operation.
_MONOIDS: dict[str, tuple[Callable[[DType], Sequence[Any]], Callable[..., State]]] = {
    "add": (lambda dtype: [-0j if dtype.kind == "c" else -0.0], _plain("add")),
    "multiply": (lambda _: [1], _plain("multiply")),
    "maximum": (lambda dtype: [_limit(dtype, False)], _plain("maximum")),
    "minimum": (lambda dtype: [_limit(dtype, True)], _plain("minimum")),
    # If nothing beats the identity then all items equal it, and the first is the answer.
    "argmax": (lambda dtype: [_limit(dtype, False), 0], _indexed(True)),
    "argmin": (lambda dtype: [_limit(dtype, True), 0], _indexed(False)),
    "moments": (lambda _: [0, 0, 0], _moments),
}
