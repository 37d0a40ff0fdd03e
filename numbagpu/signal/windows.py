"""Windows. A name or a host array becomes a table in the plan cache, and a device array an operand.

Sums over a window are taken wherever it is, so that the host never waits for one.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagpu.arrays.transfer.upload import to_device
from numbagpu.arrays.viewing import form_of
from numbagpu.core.layout import DType, View, as_dtype
from numbagpu.core.window_names import without_suffix
from numbagpu.fft.host_tables import add_table
from numbagpu.ops.engine.expressions import apply, cast, combined, item, store
from numbagpu.ops.engine.monoids import Term
from numbagpu.ops.engine.reductions import add_reduction
from numbagpu.ops.steps import add_map, readable
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.programs import Builder

_DOUBLE = np.dtype("float64")
# A host window's bytes are hashed at each call and kept with its program, so a longer one is
# uploaded instead.
LONGEST_TABLE = 1 << 16


class Window(NamedTuple):
    """A window as plain data. One with neither a name nor samples is the call's last input."""

    name: Hashable = None
    samples: bytes | None = None
    length: int = 0  # A name gets its length from the other arguments.
    dtype: DType = _DOUBLE

    @property
    def is_on_device(self) -> bool:
        return self.name is None and self.samples is None

    def values(self) -> NDArray[Any]:
        if self.samples is not None:
            values = np.frombuffer(self.samples, self.dtype)
            return values if self.dtype.kind == "c" else values.astype(_DOUBLE)
        if self.name == "boxcar":  # That of a periodogram is as long as the signal.
            return np.broadcast_to(1.0, self.length)
        symmetric = without_suffix(self.name, "_symmetric")
        name, is_periodic = without_suffix(symmetric, "_periodic"), symmetric == self.name
        from scipy.signal import get_window  # It takes a second to import.

        return np.asarray(get_window(name, self.length, is_periodic), _DOUBLE)

    def check_real(self) -> None:
        if self.dtype.kind == "c":
            raise TypeError(f"the window must be real, not {self.dtype}; pass its .real")


def described(window: Any, stream: Any) -> tuple[Window, tuple[Any, ...]]:
    """The argument as plain data, and as the inputs that it adds to a call."""
    if isinstance(window, str | tuple):
        return Window(_hashable(window)), ()
    if is_on_device(window):
        shape, _, dtype = form_of(window)[:3]
        return Window(None, None, _length(shape), dtype), (window,)
    values = np.asarray(window)
    length, dtype = _length(values.shape), as_dtype(values.dtype.newbyteorder("="))
    if length > LONGEST_TABLE:
        return described(to_device(values, stream=stream), stream)
    return Window(None, values.astype(dtype, copy=False).tobytes(), length, dtype), ()


def _hashable(name: Any) -> Any:
    """Some windows take a list of coefficients."""
    if isinstance(name, np.ndarray):
        name = name.tolist()
    return tuple(map(_hashable, name)) if isinstance(name, tuple | list) else name


def _length(shape: tuple[int, ...]) -> int:
    if len(shape) != 1:
        raise ValueError(
            f"the window has shape {shape}; pass a 1-D array, a name such as 'hann', or a tuple "
            "such as ('kaiser', 8.0)"
        )
    return shape[0]


def add_window(builder: Builder, window: Window, dtype: DType) -> View:
    """Its samples. A table has that dtype, and a device array keeps its own."""
    if window.is_on_device:
        return readable(builder, builder.inputs[-1])
    return add_table(builder, Window.values, window, window.length, dtype)


def add_gain(builder: Builder, window: Window, is_density: bool, dtype: DType) -> View:
    """A 0-d view of its sum, or for a density of the root of its sum of squares."""
    if not window.is_on_device:
        return add_table(builder, _gain, (window, is_density), 1, dtype)._replace(
            shape=(), strides=()
        )
    samples, gain = add_window(builder, window, dtype), builder.temporary((), dtype)
    term, result = cast(item(0, samples.dtype), dtype), combined(0, 0, dtype)
    if is_density:
        term, result = apply("square", term), apply("sqrt", result)
    views = [samples, gain.broadcast_to(samples.shape)]
    add_reduction(builder, (Term("add", (term,)),), (store(1, result),), views, 0)
    return gain


def add_normalised(builder: Builder, window: Window, is_density: bool, dtype: DType) -> View:
    """Its samples, divided by the size of its gain."""
    shape = (window.length,)
    if not window.is_on_device:
        size = 1 if window.name == "boxcar" else window.length
        table = add_table(builder, _normalised, (window, is_density, size), size, dtype)
        return table if size == window.length else table.broadcast_to(shape)
    samples, target = add_window(builder, window, dtype), builder.temporary(shape, dtype)
    gain = add_gain(builder, window, is_density, dtype).broadcast_to(shape)
    value = apply("divide", cast(item(0, samples.dtype), dtype), apply("abs", item(1, dtype)))
    add_map(builder, value, [samples, gain], target)
    return target


def _gain(argument: tuple[Window, bool]) -> NDArray[Any]:
    window, is_density = argument
    values = window.values()
    return np.array([np.sqrt(np.square(values).sum()) if is_density else values.sum()])


def _normalised(argument: tuple[Window, bool, int]) -> NDArray[Any]:
    window, is_density, size = argument
    with np.errstate(all="ignore"):  # A window of zeros gives NaN, as it does on the device.
        return np.asarray(window.values()[:size] / abs(_gain((window, is_density))))
