"""``Array``: a Numba device array with NumPy's views, pooled memory and DLPack."""

from __future__ import annotations

import copyreg
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from numbagpu.arrays import dask_hooks, export, pickling, printing
from numbagpu.arrays.methods import Methods
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.placement import CudaDevice
from numbagpu.core import views
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_ints, permutation
from numbagpu.jit.numba_objects import NumbaArray, is_ufunc_out
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.stream_choice import as_stream, revalidated
from numbagpu.runtime.memory.operands import Operand, layout_of, new_array

__all__ = ["Array"]


class Flags(dict[str, bool]):
    """A dict, as Numba's flags are, that also has NumPy's attributes."""

    __module__ = "numbagpu"  # Which is what a pickle names.

    def __getattr__(self, name: str) -> bool:
        try:
            return self[name.upper()]
        except KeyError:
            raise AttributeError(name) from None


def unpacked(arguments: tuple[Any, ...]) -> Ints:
    return as_ints(arguments[0] if len(arguments) == 1 else arguments)


class Array(Methods, Operand, NumbaArray):
    """An array in device memory. It goes straight into a ``@cuda.jit`` kernel.

    Make one with `empty`, `zeros`, `to_device` or `asarray`. Other libraries take it without a
    copy, through DLPack or the CUDA array interface. Operators, indexing, methods and printing
    follow NumPy. Views share memory with the array, start on its stream, and queue no work.

    Raises
    ------
    TypeError
        If the class is called, or if NumPy tries to convert an instance. `to_host` downloads.

    Examples
    --------
    >>> x = ng.to_device(np.arange(6).reshape(2, 3))
    >>> x[0, ::2] = -1
    >>> ng.to_host(x.T).tolist()
    [[-1, 3], [1, 4], [-1, 5]]
    """

    __module__ = "numbagpu"  # Which is what a pickle names.

    _stands_for: Array | None = None  # What a plain launch on this copy is copied back to.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make an Array with numbagpu.empty, zeros, to_device or asarray")

    @property
    def shape(self) -> Ints:
        """The extent of each axis."""
        return self._layout.view.shape

    @property
    def strides(self) -> Ints:
        """The step along each axis, in bytes."""
        return self._layout.view.strides

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the items."""
        return self._layout.view.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of items."""
        return self._layout.size

    @property
    def itemsize(self) -> int:
        """The bytes of one item."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all items, without any gaps between them."""
        return self.size * self.itemsize

    @property
    def base(self) -> object:
        """What keeps the memory, shared by all its views. Dask's peer-to-peer rechunk asks."""
        return self._allocation

    @property
    def flags(self) -> Flags:
        """``C_CONTIGUOUS``, ``F_CONTIGUOUS`` and ``WRITEABLE``, as keys or as attributes."""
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
        """Keeps the memory from reuse while work on another stream may still need it.

        Once the array is dropped, its memory waits for all that the stream has by then. Memory
        from numbagpu's pool needs no such call. This is for a view of another library's.

        Parameters
        ----------
        stream : stream
            One on which the array is used by work that numbagpu cannot see.
        """
        self._allocation.record(as_stream(stream, self._layout.device))

    @property
    def device(self) -> CudaDevice:
        """The device that holds it, as ``device=`` takes it. Its number is its ``ordinal``."""
        return CudaDevice(self._layout.device.ordinal)

    def to_device(self, device: Any, /, stream: Any = None) -> Any:
        """The array on another device. A copy goes through the host, and waits.

        Parameters
        ----------
        device : device
            Another array's `device`, an ordinal, or a name such as "cuda:1".
        stream : stream, optional
            One of that device, on which the upload is queued.

        Returns
        -------
        Array
            The array itself if it is there already, and otherwise a copy.

        Raises
        ------
        ValueError
            If that is not a CUDA device. `to_host` downloads.
        """
        if type(device) is list:  # Numba calls a method of this name before each plain launch.
            return NumbaArray.to_device(self, device, stream or 0)
        return ng.asarray(self, device=device, stream=stream)

    def __repr__(self) -> str:
        return printing.text_of(self, is_repr=True)

    def __str__(self) -> str:
        return printing.text_of(self, is_repr=False)

    def __format__(self, spec: str) -> str:
        if spec and self.shape:
            raise TypeError(f"only a 0-d array takes the format {spec!r}; see numpy.printoptions")
        return format(self.item(), spec) if spec else str(self)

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
        """One item comes as a 0-d array, still on the device; see ``item``."""
        try:
            return self._viewed(views.index(self._layout.view, key))
        except views.NotBasic:
            pass
        return ng._getitem(self, key)  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.setitem(key, value)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        """The same items in another shape.

        Parameters
        ----------
        *shape : int or tuple of int
            The new extents, of which one may be -1.
        order : {"C", "F", "A"}, default "C"
            The order in which the items are read and placed, as in NumPy.
        copy : bool, optional
            True always copies, and False never does.

        Returns
        -------
        Array
            A view where NumPy gives one, and otherwise a copy on the device.

        Raises
        ------
        ValueError
            If the size differs, or if a copy is needed and `copy` is False.

        Examples
        --------
        >>> ng.to_host(ng.to_device(np.arange(4)).reshape(2, -1, order="F")).tolist()
        [[0, 2], [1, 3]]
        """
        extents = views.resolve_shape(unpacked(shape), self.size)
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
        """The items along one contiguous axis.

        Parameters
        ----------
        order : {"C", "F", "A"}, default "C"
            The order in which the items are read.
        stream : stream, optional
            Where a copy is queued, by default on the array's stream.

        Returns
        -------
        Array
            A view if the array is contiguous in that order, and otherwise a copy.
        """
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
        """A view with the axes permuted.

        Parameters
        ----------
        *arguments : int or tuple of int
            The old axis for each new one. By default they are reversed.
        axes : tuple of int, optional
            The same, under Numba's name.

        Returns
        -------
        Array
            The view.
        """
        if len(arguments) != 1 or arguments[0] is not None:
            axes = unpacked(arguments) if arguments else axes
        return self._viewed(self._layout.view.permute(permutation(axes, self.ndim)))

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self.transpose()

    def squeeze(self, axis: Any = None, stream: Any = 0) -> Array:
        """A view without axes of length one.

        Parameters
        ----------
        axis : int or tuple of int, optional
            The axes to drop, by default all of length one.
        stream : stream, optional
            The view's stream, by default the array's.

        Returns
        -------
        Array
            The view.

        Raises
        ------
        ValueError
            If one of the axes has another length.
        """
        axes = None if axis is None else as_ints(axis)
        return self._viewed(views.squeezed(self._layout.view, axes))._bound(stream)

    def view(self, dtype: Any = None) -> Array:
        """The same bytes as items of another dtype.

        Parameters
        ----------
        dtype : dtype_like, optional
            By default the array's own. Another item size changes the length of the last axis.

        Returns
        -------
        Array
            The view.

        Raises
        ------
        ValueError
            If the item size changes, and the last axis is not contiguous or does not divide evenly.

        Examples
        --------
        >>> ng.to_host(ng.to_device(np.complex64([1 + 2j])).view("float32")).tolist()
        [1.0, 2.0]
        """
        new = self.dtype if dtype is None else as_dtype(dtype)
        return self._viewed(views.reinterpret(self._layout.view, new))

    @property
    def real(self) -> Array:
        """A view of the real parts; for a real array, of all of it."""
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
        """A copy on the device. The call does not wait.

        Parameters
        ----------
        order : {"C", "F", "A", "K"}, default "C"
            The layout of the copy, as in NumPy.
        stream : stream, optional
            Where the work is queued, by default on the array's stream.

        Returns
        -------
        Array
            A new, dense array.
        """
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
        """The items converted to another dtype, as by NumPy. The call does not wait.

        Parameters
        ----------
        dtype : dtype_like
            That of the result.
        order : {"K", "C", "F", "A"}, default "K"
            The layout of the result. "K" keeps the order of the axes in memory.
        casting : {"unsafe", "same_kind", "safe", "equiv", "no"}, default "unsafe"
            Which conversions are allowed.
        copy : bool, default True
            With False, the array itself is returned if it has that dtype and layout.
        stream : stream, optional
            Where the work is queued, by default on the array's stream.

        Returns
        -------
        Array
            The converted items.

        Raises
        ------
        TypeError
            If the dtype is not supported, or `casting` forbids the conversion.

        Examples
        --------
        >>> ng.to_host(ng.to_device([1.9, -1.9]).astype("int8")).tolist()
        [1, -1]
        """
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
        """The complex conjugate. The call does not wait.

        Parameters
        ----------
        stream : stream, optional
            Where the work is queued, by default on the array's stream.

        Returns
        -------
        Array
            A new array, or the array itself if it is real.
        """
        return cast("Array", ng.conj(self, stream=stream)) if self.dtype.kind == "c" else self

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
        """Downloads one item. It waits for the array's stream.

        Parameters
        ----------
        *index : int or tuple of int
            A flat index, or one for each axis. An array of one item needs none.

        Returns
        -------
        bool, int, float or complex
            The item as a Python number.

        Raises
        ------
        IndexError
            If the index is out of bounds.
        ValueError
            If the index does not name one item.

        Examples
        --------
        >>> x = ng.to_device([[1, 2], [3, 4]])
        >>> x.item(1, 0), x.item(-1)
        (3, 4)
        """
        key = unpacked(index)
        if len(key) == 1 and self.ndim != 1:
            if not -self.size <= key[0] < self.size:
                raise IndexError(f"index {key[0]} is out of bounds for size {self.size}")
            key = as_ints(np.unravel_index(key[0] % self.size, self.shape))
        if len(key) != self.ndim if key else self.size != 1:
            raise ValueError(
                f"item{index} does not name one item of an array of shape {self.shape}"
            )
        return ng.to_host(self[key]).item()

    def tolist(self) -> Any:
        """Downloads the items, as lists of Python numbers. It waits for the array's stream."""
        return ng.to_host(self).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """Downloads the bytes of the items, in that order. It waits for the array's stream."""
        return ng.to_host(self).tobytes(order)  # type: ignore[no-any-return]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only a 0-d array of integers can be used as an integer")
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("an Array is not copied to the host implicitly; use numbagpu.to_host")

    # Exchange

    def _expose(self) -> int:
        return export.expose(self)

    def _count_write(self) -> None:
        export.count_write(self)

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
        if dl_device is not None and tuple(dl_device) == (export.DLPACK_CPU, 0):
            if copy is False:
                raise BufferError("an export to the host is a copy, which copy=False forbids")
            return ng.to_host(self).__dlpack__(
                **{"max_version": max_version} if max_version else {}
            )
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"cannot export to DLPack device {dl_device}; see numbagpu.to_host")
        return export.to_dlpack(self.copy() if copy else self, stream, max_version, bool(copy))

    # The rest of Numba's interface, in which stream 0 means the array's own

    def _bound(self, stream: Any) -> Array:
        return self.bind(stream) if stream else self

    def bind(self, stream: Any = 0) -> Array:
        """A view of the whole array that starts on another stream.

        Parameters
        ----------
        stream : stream, default 0
            The view's stream. Here 0 is the default stream.

        Returns
        -------
        Array
            The view.
        """
        view = self.view()
        view.stream = stream
        return view

    def getitem(self, item: Any, stream: Any = 0) -> Array:
        """``self[item]``, under Numba's name.

        Parameters
        ----------
        item : index
            Integers, slices, ``None`` and ``...``.
        stream : stream, optional
            The view's stream, by default the array's.

        Returns
        -------
        Array
            The view.
        """
        return self[item]._bound(stream)

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        """``self[key] = value``, under Numba's name. The call does not wait.

        Parameters
        ----------
        key : index
            Any that NumPy takes.
        value : array_like or CUDA array
            It is broadcast, and cast to the array's dtype.
        stream : stream, optional
            Where the work is queued, by default on the array's stream.
        """
        try:
            target = self._viewed(views.index(self._layout.view, key))
        except views.NotBasic:
            target = None
        if target is None:
            ng._setitem(self, key, value, stream or None)
        else:
            ng._assign(target, value, stream or None)

    def split(self, section: int, stream: Any = 0) -> Iterator[Array]:
        """Cuts the array along its first axis, as Numba's arrays do.

        Parameters
        ----------
        section : int
            The length of each part. The last may be shorter.
        stream : stream, optional
            The parts' stream, by default the array's.

        Returns
        -------
        iterator of Array
            A view for each part.
        """
        starts = range(0, len(self), section)
        return (self.getitem(slice(start, start + section), stream) for start in starts)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """`to_host`, under Numba's name.

        Parameters
        ----------
        ary : numpy.ndarray, optional
            Receives the copy.
        stream : stream, optional
            Where the work is queued, by default on the array's stream.

        Returns
        -------
        numpy.ndarray
            `ary`, or else a new array.
        """
        return ng.to_host(self, out=ary, stream=stream or None)

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """`to_device` with this array as ``out``, under Numba's name.

        Parameters
        ----------
        ary : array_like or CUDA array
            The source. As in Numba, its shape may differ in axes of length one.
        stream : stream, optional
            Where the work is queued, by default on the array's stream.
        """
        if is_on_device(ary):
            ng.copy(ary, out=self, stream=stream or None)
            return
        host = np.asanyarray(ary)
        if host.shape != self.shape and host.squeeze().shape == self.squeeze().shape:
            host = host.reshape(self.shape)
        ng.to_device(host, out=self, stream=stream or None)

    def is_c_contiguous(self) -> bool:
        """Whether the items are dense and in C order."""
        return self.flags["C"]

    def is_f_contiguous(self) -> bool:
        """Whether the items are dense and in Fortran order."""
        return self.flags["F"]

    def get_ipc_handle(self) -> NoReturn:
        """Raises `TypeError`, since pooled memory cannot be shared between processes."""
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
