"""The rules for operands and ``out``, so that what the GPU refuses is refused here too."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.layout import DType, Ints, as_dtype

HostArray: TypeAlias = NDArray[Any]
Out: TypeAlias = HostArray | None
Axes: TypeAlias = int | Sequence[int] | None


def on_host(x: Any) -> HostArray:
    if hasattr(x, "__cuda_array_interface__"):
        raise TypeError("numbagpu.reference takes NumPy arrays; download with numbagpu.to_host")
    return np.asarray(x)


def operand(x: Any) -> HostArray:
    array = on_host(x)
    as_dtype(array.dtype)
    return array


def writable(out: Any, name: str = "out") -> HostArray:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array, not {type(out).__name__}")
    as_dtype(out.dtype)
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only")
    if out.size and any(n > 1 and not step for n, step in zip(out.shape, out.strides, strict=True)):
        raise ValueError(f"{name} overlaps itself: it has a stride of 0")
    return out


def matching(out: Any, shape: Ints, dtype: DType) -> HostArray:
    """``out``, which must be writable and have exactly this shape and dtype."""
    if writable(out).dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {dtype}")
    return _of_shape(out, shape)


def _of_shape(out: HostArray, shape: Ints) -> HostArray:
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has {shape}")
    return out


def deliver(result: HostArray, out: Out, casting: Any = "same_kind") -> HostArray:
    """The result; or ``out``, which must have its shape, once the result is copied there."""
    if out is None:
        return result
    np.copyto(_of_shape(writable(out), result.shape), result, casting=casting)
    return out


def floating(dtype: DType) -> DType:
    """The dtype in which SciPy transforms data of this one."""
    return np.result_type(dtype, "f8" if dtype.kind in "biu" else "f4")


def scalar(value: Any, name: str) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.generic) and value.dtype.name == "bfloat16":
        return float(value.item())
    if not isinstance(value, int | float | complex | np.number | np.bool_):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return value


def check_sizes(*sizes: int | None) -> None:
    for size in sizes:
        if size is not None and operator.index(size) < 0:
            raise ValueError(f"a limit cannot be negative, got {size}")


class Closable:
    """A plan has nothing to free here, but as on the device it cannot be used once closed."""

    _is_closed = False

    def close(self) -> None:
        """Ends the plan's use. Closing twice is harmless."""
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
