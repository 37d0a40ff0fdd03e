"""The arrays that a fused function sees, and the work that they stand for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from numbagpu.arrays import Array
from numbagpu.arrays.array import unpacked
from numbagpu.arrays.methods import Methods
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import form_of, view_of
from numbagpu.core import views
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_ints, real_dtype
from numbagpu.ops.fusion.formulas import Formula, Step, form_of_step
from numbagpu.runtime.dispatch.foreign import adopt, lasting
from numbagpu.runtime.dispatch.tracing import Deferred

OUTSIDE = -1  # The one root of all arguments and captured arrays, since any two may overlap.


class Expression:
    """A ``Step`` whose arguments are other expressions. An "input" has its ``array``.

    ``roots`` name the memory that it reads, and ``beneath`` has the ids of all its parts. Their
    count limits a formula, which has room for two numbers in each, so further numbers count too.
    """

    array: Any = None
    stored: Expression | None = None  # An input with its items, until that is written.
    form: View

    def __init__(
        self, kind: str, detail: Any, arguments: Sequence[Expression] = (), numbers: Ints = ()
    ) -> None:
        self.kind, self.detail, self.arguments, self.numbers = kind, detail, arguments, numbers
        own = frozenset([id(self), *numbers[2:]])
        self.beneath: frozenset[int] = own.union(*(x.beneath for x in arguments))
        self.roots: frozenset[int] = frozenset().union(*(x.roots for x in arguments))
        if arguments:
            self.form = form_of_step(kind, detail, [x.form for x in arguments])

    @classmethod
    def of(cls, array: Any, place: int, roots: frozenset[int]) -> Expression:
        """A real array, at that place on the tape."""
        leaf = cls("input", place)
        leaf.array, leaf.roots, leaf.form = array, roots, form_of(array)
        return leaf


def formula_of(results: Sequence[Expression]) -> tuple[Formula, list[Expression], Ints]:
    """With its inputs, and the places of its numbers on the tape."""
    steps: list[Step] = []
    inputs: list[Expression] = []
    places: list[int] = []
    known: dict[Expression, int] = {}
    results = [x.stored or x for x in results]
    pending = results[::-1]
    while pending:
        x = pending[-1]
        arguments = [each.stored or each for each in x.arguments]
        if missing := [each for each in arguments if each not in known]:
            pending += missing[::-1]
            continue
        if pending.pop() in known:
            continue
        known[x] = len(steps)
        if x.kind == "input":
            steps.append(Step("input", len(inputs)))
            inputs.append(x)
        else:
            numbers = tuple(range(len(places), len(places) + len(x.numbers)))
            steps.append(Step(x.kind, x.detail, tuple(known[y] for y in arguments), numbers))
            places += x.numbers
    return Formula(steps, [known[x] for x in results]), inputs, tuple(places)


def _real(view: View) -> View:
    return view.real()


def _imag(view: View) -> View:
    return view.imag()


class Tracer(Methods, Deferred):
    """``_base`` is set for a view of work that has not run: that tracer, and how it is viewed."""

    _base: tuple[Tracer, Callable[..., Any], tuple[Any, ...]] | None = None

    def __init__(self, trace: Any, expression: Expression) -> None:
        self._trace, self._expression = trace, expression

    @property
    def shape(self) -> Ints:
        self._trace.reads_shapes = True
        return self._expression.form.shape

    @property
    def dtype(self) -> DType:
        return self._expression.form.dtype

    @property
    def ndim(self) -> int:
        return len(self._expression.form.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> Any:
        leaf = self._expression
        while leaf.arguments:
            leaf = leaf.arguments[0]
        return adopt(leaf.array).device

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<a fused function's array of {self.dtype}, with {self.ndim} axes>"

    __str__ = __repr__

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "a fused function cannot branch on an array's value or bring it to the host, since "
            "nothing has been computed yet; use numbagpu.where, or do this outside the function"
        )

    __bool__ = __int__ = __float__ = __complex__ = __array__ = item = tolist = _refuse

    def __index__(self) -> NoReturn:
        self._refuse()

    def _view(self, rule: Callable[..., Any], *arguments: Any) -> Any:
        self._trace.reads_shapes |= rule is views.squeezed and arguments == (None,)
        return self._trace.view(self, rule, arguments, "view", (rule, arguments))

    def _escape(self) -> Any:
        """It becomes an ``Array``, so that whoever holds it now holds that."""
        array = self._trace.release(self)
        state = dict(vars(lasting(adopt(array))))
        vars(self).clear()
        vars(self).update(state)
        self.__class__ = Array  # type: ignore[assignment]
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "_trace" or not (hasattr(Array, name) or name in _OF_AN_INSTANCE):
            raise AttributeError(f"a fused function's array has no attribute {name!r}")
        return getattr(self._escape(), name)

    def __getitem__(self, key: Any) -> Any:
        try:
            basic = views.hashable_key(key)
        except views.NotBasic:
            basic = None
        return ng._getitem(self, key) if basic is None else self._view(views.indexed, basic)

    def __setitem__(self, key: Any, value: Any) -> None:
        try:
            basic = views.hashable_key(key)
        except views.NotBasic:
            basic = None
        if basic is None:
            ng._setitem(self, key, value)
        else:
            is_whole = basic == (...,) or (basic == ((None,) * 3,) and self.ndim)
            ng._assign(self if is_whole else self._view(views.indexed, basic), value)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        if order != "C" or copy is not None:
            return self._escape().reshape(*shape, order=order, copy=copy)
        return view_of(self, views.reshaped, unpacked(shape))

    def ravel(self, order: str = "C") -> Any:
        return self.reshape(-1, order=order)

    def transpose(self, *axes: Any) -> Any:
        return view_of(self, views.permuted, unpacked(axes) if axes and axes != (None,) else None)

    @property
    def T(self) -> Any:
        return self.transpose()

    def squeeze(self, axis: Any = None) -> Any:
        return view_of(self, views.squeezed, None if axis is None else as_ints(axis))

    @property
    def real(self) -> Any:
        if real_dtype(self.dtype) == self.dtype:
            return self
        return self._trace.view(self, _real, (), "function", ("real", (None,)))

    @property
    def imag(self) -> Any:
        if real_dtype(self.dtype) == self.dtype:
            return ng.imag(self)
        return self._trace.view(self, _imag, (), "function", ("imag", (None,)))

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True, **more: Any) -> Any:
        if more.get("casting", "unsafe") != "unsafe" or more.get("stream") or order == "A":
            return self._escape().astype(dtype, order, copy=copy, **more)
        is_kept = not copy and as_dtype(dtype) == self.dtype and order == "K"
        return self if is_kept else ng._astype(self, dtype, order, None)

    def copy(self, order: str = "C") -> Any:
        return self.astype(self.dtype, order)

    def conj(self) -> Any:
        return ng.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj


_OF_AN_INSTANCE = ("_address", "_allocation", "_layout", "_stream")
