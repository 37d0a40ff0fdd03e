"""The operators and methods that an ``Array`` and a fused function's arrays share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from numbagpu.arrays import composites, numpy_protocols
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import view_of
from numbagpu.core import views
from numbagpu.core.layout import as_ints
from numbagpu.runtime.dispatch.foreign import is_on_device

_Operator = Callable[[Any, Any], Any]
# Host arrays are then refused with the remedy, where Python would answer == by identity.
_HOST_OPERANDS = (int, float, complex, np.generic, np.ndarray, list, tuple)


def _is_operand(x: Any) -> bool:
    return isinstance(x, _HOST_OPERANDS) or is_on_device(x)


def _operator(name: str) -> _Operator:
    def method(self: Any, other: Any) -> Any:
        if type(other) is not type(self) and not _is_operand(other):
            return NotImplemented
        return getattr(ng, name)(self, other)

    return method


def _operators(name: str) -> tuple[_Operator, _Operator, _Operator]:
    """The plain one, the reflected one, and the one in place."""

    def reflected(self: Any, other: Any) -> Any:
        return getattr(ng, name)(other, self) if _is_operand(other) else NotImplemented

    def in_place(self: Any, other: Any) -> Any:
        return getattr(ng, name)(self, other, out=self)

    return _operator(name), reflected, in_place


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: getattr(ng, name)(self)


class Methods:
    """Each method is the function of its name in ``numbagpu``, with NumPy's order of arguments."""

    if TYPE_CHECKING:

        @property
        def ndim(self) -> int: ...
        def ravel(self) -> Self: ...

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __contains__(self, value: Any) -> bool:
        return bool(ng.any(ng.equal(self, value)))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f"numbagpu has revision 2024.12 of the Array API, not {api_version}")
        return ng

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return numpy_protocols.call_ufunc(ufunc, method, operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return numpy_protocols.call_function(function, types, arguments, options)

    @property
    def mT(self) -> Any:
        """As `numbagpu.matrix_transpose`."""
        return ng.matrix_transpose(self)

    def all(self, axis: Any = None, out: Any = None, keepdims: bool = False, **more: Any) -> Any:
        """As `numbagpu.all`."""
        return ng.all(self, axis, out=out, keepdims=keepdims, **more)

    def any(self, axis: Any = None, out: Any = None, keepdims: bool = False, **more: Any) -> Any:
        """As `numbagpu.any`."""
        return ng.any(self, axis, out=out, keepdims=keepdims, **more)

    def max(self, axis: Any = None, out: Any = None, keepdims: bool = False, **more: Any) -> Any:
        """As `numbagpu.max`."""
        return ng.max(self, axis, out=out, keepdims=keepdims, **more)

    def min(self, axis: Any = None, out: Any = None, keepdims: bool = False, **more: Any) -> Any:
        """As `numbagpu.min`."""
        return ng.min(self, axis, out=out, keepdims=keepdims, **more)

    def argmax(self, axis: Any = None, out: Any = None, **more: Any) -> Any:
        """As `numbagpu.argmax`."""
        return ng.argmax(self, axis, out=out, **more)

    def argmin(self, axis: Any = None, out: Any = None, **more: Any) -> Any:
        """As `numbagpu.argmin`."""
        return ng.argmin(self, axis, out=out, **more)

    def sum(
        self,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        stream: Any = None,
    ) -> Any:
        """As `numbagpu.sum`."""
        return ng.sum(self, axis, dtype=dtype, out=out, keepdims=keepdims, stream=stream)

    def prod(self, axis: Any = None, dtype: Any = None, out: Any = None, **more: Any) -> Any:
        """As `numbagpu.prod`."""
        return ng.prod(self, axis, dtype=dtype, out=out, **more)

    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None, **more: Any) -> Any:
        """As `numbagpu.mean`."""
        return ng.mean(self, axis, dtype=dtype, out=out, **more)

    def std(
        self, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, **more: Any
    ) -> Any:
        """As `numbagpu.std`, whose ``correction`` is `ddof` here."""
        return ng.std(self, axis, dtype=dtype, out=out, **{"correction": ddof} | more)

    def var(
        self, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, **more: Any
    ) -> Any:
        """As `numbagpu.var`, whose ``correction`` is `ddof` here."""
        return ng.var(self, axis, dtype=dtype, out=out, **{"correction": ddof} | more)

    def cumsum(self, axis: Any = None, dtype: Any = None, out: Any = None, **more: Any) -> Any:
        """As `numbagpu.cumulative_sum`, over the flattened array by default."""
        source = self.ravel() if axis is None else self
        return ng.cumulative_sum(source, axis, dtype=dtype, out=out, **more)

    def cumprod(self, axis: Any = None, dtype: Any = None, out: Any = None, **more: Any) -> Any:
        """As `numbagpu.cumulative_prod`, over the flattened array by default."""
        source = self.ravel() if axis is None else self
        return ng.cumulative_prod(source, axis, dtype=dtype, out=out, **more)

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **more: Any) -> Any:
        """As `numbagpu.clip`."""
        return ng.clip(self, min, max, out=out, **more)

    def take(self, indices: Any, axis: Any = None, out: Any = None, **more: Any) -> Any:
        """As `numbagpu.take`."""
        return ng.take(self, indices, axis, out=out, **more)

    def nonzero(self, **more: Any) -> Any:
        """As `numbagpu.nonzero`."""
        return ng.nonzero(self, **more)

    def fill(self, value: Any, **more: Any) -> None:
        """As `numbagpu.fill`."""
        ng.fill(self, value, **more)

    def repeat(self, repeats: Any, axis: Any = None, **more: Any) -> Any:
        """As `numbagpu.repeat`."""
        return ng.repeat(self, repeats, axis, **more)

    def sort(self, axis: int = -1, kind: Any = None, **more: Any) -> None:
        """As `numbagpu.sort`, in place. It is stable, which satisfies every `kind`."""
        ng.sort(self, axis=axis, out=self, **more)

    def argsort(self, axis: Any = -1, kind: Any = None, **more: Any) -> Any:
        """As `numbagpu.argsort`."""
        return ng.argsort(self, axis=axis, **more)

    def searchsorted(self, v: Any, side: str = "left", sorter: Any = None, **more: Any) -> Any:
        """As `numbagpu.searchsorted`."""
        return ng.searchsorted(self, v, side=side, sorter=sorter, **more)

    def flatten(self, order: str = "C", *, stream: Any = None) -> Any:
        """A copy with one axis, whose items are read in the order "C" or "F"."""
        if order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', not {order!r}")
        source = self if order == "C" else ng.permute_dims(self)
        return ng.reshape(source, -1, copy=True, stream=stream)

    def swapaxes(self, axis1: int, axis2: int) -> Any:
        """A view with two axes exchanged."""
        return view_of(self, views.swapped, *as_ints((axis1, axis2)))

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        """A view whose last axis is a diagonal of those two. Unlike NumPy's, it can be written."""
        return view_of(self, views.diagonal, *as_ints((offset, axis1, axis2)))

    def trace(
        self,
        offset: int = 0,
        axis1: int = 0,
        axis2: int = 1,
        dtype: Any = None,
        out: Any = None,
        **more: Any,
    ) -> Any:
        """The sum along a diagonal."""
        return ng.sum(self.diagonal(offset, axis1, axis2), -1, dtype=dtype, out=out, **more)

    def dot(self, b: Any, out: Any = None, *, stream: Any = None) -> Any:
        """As `numpy.dot`."""
        return composites.dot(self, b, out, stream=stream)

    def round(self, decimals: int = 0, out: Any = None, *, stream: Any = None) -> Any:
        """As `numpy.round`, to so many decimal places."""
        return composites.rounded(self, decimals, out, stream=stream)
