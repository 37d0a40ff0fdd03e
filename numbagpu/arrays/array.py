"""``Array``: a Numba device array with NumPy's views, pooled memory and DLPack."""

from __future__ import annotations

import copyreg
import numbers
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numbagpu.arrays import dask_hooks, export, pickling
from numbagpu.arrays.namespace import ng
from numbagpu.core import views
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_ints, permutation
from numbagpu.jit.numba_objects import NumbaArray, is_ufunc_out
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.stream_choice import as_stream, revalidated
from numbagpu.runtime.memory.operands import Operand, layout_of, new_array


class Flags(dict[str, bool]):
    """A dict, as Numba's flags are, that also has NumPy's attributes."""

    def __getattr__(self, name: str) -> bool:
        try:
            return self[name.upper()]
        except KeyError:
            raise AttributeError(name) from None


def _unpacked(arguments: tuple[Any, ...]) -> Ints:
    return as_ints(arguments[0] if len(arguments) == 1 else arguments)


class Array(Operand, NumbaArray):
    """An array in device memory. It goes straight into a ``@cuda.jit`` kernel.

    Views share memory with the array, start on its stream, and queue no work.
    """

    __module__ = "numbagpu"  # Which is what a pickle names.

    _stands_for: Array | None = None  # What a plain launch on this copy is copied back to.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make an Array with numbagpu.empty, zeros, to_device or asarray")

    @property
    def shape(self) -> Ints:
        return self._layout.view.shape

    @property
    def strides(self) -> Ints:
        return self._layout.view.strides

    @property
    def dtype(self) -> DType:
        return self._layout.view.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def base(self) -> object:
        """What keeps the memory, shared by all its views. Dask's peer-to-peer rechunk asks."""
        return self._allocation

    @property
    def flags(self) -> Flags:
        layout = self._layout
        c, f = layout.contiguity()
        return Flags(C_CONTIGUOUS=c, F_CONTIGUOUS=f, C=c, F=f, WRITEABLE=layout.writeable)

    @property
    def stream(self) -> Any:
        """The stream that made the array or last had it as ``out``, as a Numba stream."""
        stream = self._stream
        return (stream if stream.current is None else revalidated(stream)).numba_stream

    @stream.setter
    def stream(self, stream: Any) -> None:
        self._stream = as_stream(stream or 0, self._layout.device)

    def record_stream(self, stream: Any) -> None:
        """Keeps the memory from reuse until ``stream`` has done all that it has when it is dropped.

        Memory from numbagpu's pool needs no such call. This is for a view of another library's.
        """
        self._allocation.record(as_stream(stream, self._layout.device))

    def __repr__(self) -> str:
        return (
            f"Array(shape={self.shape}, dtype={self.dtype}, device={self._layout.device.ordinal})"
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    # Views

    def _viewed(self, view: View) -> Array:
        old, address = self._layout, self._address + view.offset
        layout = layout_of(view.shape, view.strides, view.dtype, address, old.device, old.writeable)
        array: Array = new_array(layout, address, self._allocation, self._stream)
        return array

    def __getitem__(self, key: Any) -> Array:
        """Basic indexing. One item comes as a 0-d array, still on the device; see ``item``."""
        return self._viewed(views.index(self._layout.view, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.setitem(key, value)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        """A view where NumPy gives one, and otherwise a copy on the device."""
        extents = views.resolve_shape(_unpacked(shape), self.size)
        if self._resolved(order, "CFA") == "F":
            return self.T.reshape(extents[::-1], copy=copy).T
        view = None if copy else views.reshape(self._layout.view, extents)
        if view is not None:
            return self._viewed(view)
        if copy is False:
            raise ValueError(f"shape {extents} needs a copy of strides {self.strides}; allow one")
        result = self.copy().reshape(extents)
        if is_ufunc_out(self):
            result._stands_for = self
        return result

    def ravel(self, order: str = "C", stream: Any = 0) -> Array:
        """A contiguous 1-D view, or else a copy."""
        order = self._resolved(order, "CFA")
        source = self if self.flags[order] else self.copy(order, stream=stream or None)
        result = source.reshape(-1, order=order)
        if source is not self and is_ufunc_out(self):
            result._stands_for = self
        return result

    def _resolved(self, order: str, allowed: str) -> str:
        if order not in tuple(allowed):
            raise ValueError(f"order must be one of {', '.join(allowed)}, not {order!r}")
        if order == "A":
            return "F" if self.flags["F"] and not self.flags["C"] else "C"
        return order

    def transpose(self, *arguments: Any, axes: Any = None) -> Array:
        if len(arguments) != 1 or arguments[0] is not None:
            axes = _unpacked(arguments) if arguments else axes
        return self._viewed(self._layout.view.permute(permutation(axes, self.ndim)))

    @property
    def T(self) -> Array:
        return self.transpose()

    def squeeze(self, axis: Any = None, stream: Any = 0) -> Array:
        units = [a for a in range(self.ndim) if self.shape[a] == 1]
        dropped = units if axis is None else normalize_axis_tuple(axis, self.ndim)
        if not set(dropped) <= set(units):
            raise ValueError(
                f"cannot squeeze axis {axis} of shape {self.shape}: its size is not one"
            )
        kept = [a for a in range(self.ndim) if a not in dropped]
        return self._viewed(self._layout.view.permute(kept))._bound(stream)

    def view(self, dtype: Any = None) -> Array:
        """The same bytes as items of another dtype."""
        new = self.dtype if dtype is None else as_dtype(dtype)
        return self._viewed(views.reinterpret(self._layout.view, new))

    @property
    def real(self) -> Array:
        return self._viewed(self._layout.view.real())

    @property
    def imag(self) -> Array:
        """A view of the imaginary parts; for a real array, read-only zeros."""
        if self.dtype.kind == "c":
            return self._viewed(self._layout.view.imag())
        strides, device = (0,) * self.ndim, self._layout.device
        with device.activated():
            zero: Array = ng.zeros((), self.dtype, stream=self.stream)
        zero._layout = layout_of(self.shape, strides, self.dtype, zero._address, device, False)
        return zero

    # Copies

    def copy(self, order: str = "C", *, stream: Any = None) -> Array:
        return self.astype(self.dtype, order, stream=stream)

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        *,
        copy: bool = True,
        stream: Any = None,
    ) -> Array:
        if casting != "unsafe" and not np.can_cast(self.dtype, as_dtype(dtype), casting):
            raise TypeError(
                f"cannot cast {self.dtype} to {as_dtype(dtype)} under the rule {casting!r}; "
                "pass a looser casting"
            )
        order = self._resolved(order, "CFAK")
        if not copy and as_dtype(dtype) == self.dtype and (order == "K" or self.flags[order]):
            return self
        result: Array = ng._astype(self, dtype, order, stream)
        return result

    def conj(self, *, stream: Any = None) -> Array:
        """The complex conjugate; a real array is its own."""
        return cast("Array", ng._conj(self, stream)) if self.dtype.kind == "c" else self

    conjugate = conj

    def __copy__(self) -> Array:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Array:
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (Array,), pickling.state_of(self)  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        vars(self).update(vars(pickling.rebuild(*state)))

    # To the host

    def item(self, *index: Any) -> Any:
        """One item as a Python number, chosen as in NumPy. It waits for the stream."""
        key = _unpacked(index)
        if len(key) == 1 and self.ndim != 1:
            if not -self.size <= key[0] < self.size:
                raise IndexError(f"index {key[0]} is out of bounds for size {self.size}")
            key = as_ints(np.unravel_index(key[0] % self.size, self.shape))
        if len(key) != self.ndim if key else self.size != 1:
            raise ValueError(
                f"item{index} does not name one item of an array of shape {self.shape}"
            )
        return ng.to_host(self[key]).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("an Array is not copied to the host implicitly; use numbagpu.to_host")

    def __eq__(self, other: object) -> bool:
        """Python's default would answer by identity, where NumPy's users expect each item's."""
        if isinstance(other, numbers.Number | np.bool_ | list | tuple | NumbaArray):
            raise TypeError(
                "an Array has no == or !=; compare on the host after numbagpu.to_host, hand it to "
                "CuPy or PyTorch, or use `is` for identity"
            )
        return NotImplemented

    __hash__ = object.__hash__

    # Exchange

    def _expose(self) -> int:
        return export.expose(self)

    def _enter_launch(self, stream: int, afterwards: list[Any]) -> None:
        export.enter_launch(self, stream, afterwards)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return export.array_interface(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return export.DLPACK_CUDA, self._layout.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"cannot export to DLPack device {dl_device}; see numbagpu.to_host")
        return export.to_dlpack(self.copy() if copy else self, stream, max_version, bool(copy))

    # The rest of Numba's interface, in which stream 0 means the array's own

    def _bound(self, stream: Any) -> Array:
        return self.bind(stream) if stream else self

    def bind(self, stream: Any = 0) -> Array:
        view = self.view()
        view.stream = stream
        return view

    def getitem(self, item: Any, stream: Any = 0) -> Array:
        return self[item]._bound(stream)

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        """Assigns a host scalar or a CUDA array."""
        if np.isscalar(value) or (isinstance(value, np.ndarray) and not value.ndim):
            ng.fill(self[key], value, stream=stream or None)
        else:
            ng.copy(value, out=self[key], stream=stream or None)

    def split(self, section: int, stream: Any = 0) -> Iterator[Array]:
        starts = range(0, len(self), section)
        return (self.getitem(slice(start, start + section), stream) for start in starts)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """As ``to_host``."""
        return ng.to_host(self, out=ary, stream=stream or None)

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """As ``to_device`` with ``out``. As in Numba, the shapes may differ in unit axes."""
        if is_on_device(ary):
            ng.copy(ary, out=self, stream=stream or None)
            return
        host = np.asanyarray(ary)
        if host.shape != self.shape and host.squeeze().shape == self.squeeze().shape:
            host = host.reshape(self.shape)
        ng.to_device(host, out=self, stream=stream or None)

    def is_c_contiguous(self) -> bool:
        return self.flags["C"]

    def is_f_contiguous(self) -> bool:
        return self.flags["F"]

    def get_ipc_handle(self) -> NoReturn:
        raise TypeError("pooled memory has no IPC handle; copy to a numba.cuda.device_array first")


# The type of a call's result: that of ``out``, or without one ``Array``.
if TYPE_CHECKING:
    from typing_extensions import TypeVar  # With defaults, before Python 3.13.

    Out = TypeVar("Out", default=Array)
else:
    Out = Any

Operand.concrete = Array
if "distributed" in sys.modules:  # As in a worker, whose tasks may return arrays.
    dask_hooks.register()
