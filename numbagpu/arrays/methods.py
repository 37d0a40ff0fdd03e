"""The operators and methods that compute, which an ``Array`` and a fused function's arrays share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from numbagpu.arrays.namespace import ng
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
