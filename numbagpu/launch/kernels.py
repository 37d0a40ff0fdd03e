"""``launch``: the caller's own kernel, typed and packed once for each signature."""

from __future__ import annotations

import functools
import math
import operator
import struct
from typing import Any

from numbagpu.arrays import Array
from numbagpu.bindings import driver
from numbagpu.core.layout import Ints, alignment
from numbagpu.jit import stores, user_kernels
from numbagpu.jit.language import types
from numbagpu.jit.numba_objects import DeviceNDArray
from numbagpu.launch import parameters, shapes
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch import call
from numbagpu.runtime.dispatch.foreign import numba_view
from numbagpu.runtime.dispatch.frameworks import FrameworkAllocation
from numbagpu.runtime.dispatch.launcher import PORTABLE_CLUSTER, attributes
from numbagpu.runtime.dispatch.ordering import ordering
from numbagpu.runtime.dispatch.stream_choice import choose_stream, ready_thread, usual_stream
from numbagpu.runtime.dispatch.tracing import interrupt_trace
from numbagpu.runtime.memory.operands import Operand, check_device, new_array
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.thread_state import MAX_ARGUMENT_BYTES, ThreadState, thread_state

__all__ = ["launch"]

_CONFIG = "8I4Q"  # A CUlaunchConfig, and the size of the arguments.
_NO_ATTRIBUTES = (0, 0, None)


def launch(
    kernel: Any,
    grid: Any,
    block: Any,
    *args: Any,
    shared_bytes: int = 0,
    cluster: Any = None,
    stream: Any = None,
) -> None:
    """``kernel[grid, block, stream, shared_bytes](*args)``, for a fraction of the host's time.

    The call does not wait. Arrays may be dropped at once, and are ordered across streams as ones
    that the kernel writes.

    Parameters
    ----------
    kernel : function
        A kernel made by ``@numba.cuda.jit``.
    grid, block : int or tuple of int
        The numbers of blocks and of threads in each, along up to three axes. See `launch_dims`.
    *args
        The kernel's arguments. Arrays may be any library's, within tuples too.
    shared_bytes : int, default 0
        A block's dynamic shared memory. With the static, it may reach the device's
        ``shared_memory_per_block``.
    cluster : int or tuple of int, optional
        The shape of a thread block cluster, of up to 16 blocks. It must divide the grid, and needs
        compute capability 9.0.
    stream : stream, optional
        Where the kernel is queued, by default on the stream of the first array.

    Raises
    ------
    TypeError
        If `kernel` is not a kernel, or an array is on the host.
    ValueError
        If the device or the kernel cannot have these sizes, or an array is misaligned.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def squares(out):
    ...     i = cuda.grid(1)
    ...     if i < len(out):
    ...         out[i] = i * i
    >>> out = ng.empty(4, "int32")
    >>> ng.launch(squares, *ng.launch_dims(len(out)), out)
    >>> ng.to_host(out).tolist()
    [0, 1, 4, 9]
    """
    leaves: list[Any] = []
    arrays: list[Any] = []
    described = []
    for argument in args:  # The commonest kinds are written out in line.
        kind = type(argument)
        if kind is DeviceNDArray:
            argument = numba_view(argument)
        elif kind is not Array:
            described.append(parameters.describe(argument, leaves, arrays))
            continue
        leaves.append(argument)
        arrays.append(argument)
        described.append(argument._layout)
    interrupt_trace()
    first = arrays[0]._stream if arrays else None
    chosen = usual_stream(stream, first)
    if chosen is not None and (thread := ready_thread(chosen)) is not None:
        in_order = True
    else:
        chosen, thread = choose_stream(stream, first), thread_state()
        if not chosen.device.is_current() or not (chosen.capture is None or thread.is_relaxed):
            with chosen.device.activated():
                options = {"shared_bytes": shared_bytes, "cluster": cluster, "stream": chosen}
                return launch(kernel, grid, block, *args, **options)
        in_order = not chosen.borrowed
    device = chosen.device
    signature = (_Signature, kernel, device, *described)
    typed: _Signature = call.recall(signature) or call.remember(
        signature, _Signature(kernel, args, leaves, device)
    )

    dimensions = shapes.grid_and_block(grid, block, typed.most_threads)
    if cluster is not None:
        cluster = shapes.cluster_of(cluster, dimensions[:3], device)
    if shared_bytes or cluster:
        typed.allow(shared_bytes, cluster, device)
    is_sole = True
    for x in arrays:
        if x._allocation.sole is not chosen:
            is_sole, in_order = False, in_order and x._allocation.is_settled(chosen)
    if in_order:
        typed.queue(thread, chosen, dimensions, shared_bytes, cluster, args, leaves)
        if not is_sole:
            for x in typed.written(arrays):
                x._allocation.after_write()
        return None
    if chosen.capture is not None:
        typed.join(chosen)
    else:
        for x in arrays:
            x._allocation.check_values()
    writes = typed.written(arrays)
    with ordering(chosen, [x for x in arrays if not any(x is y for y in writes)], writes):
        typed.queue(thread, chosen, dimensions, shared_bytes, cluster, args, leaves)
    return None


class _Signature:
    """One kernel for one set of argument types and array layouts."""

    def __init__(
        self, kernel: Any, args: tuple[Any, ...], leaves: list[Any], device: Device
    ) -> None:
        if not user_kernels.is_kernel(kernel):
            raise TypeError(f"launch takes a kernel made by @numba.cuda.jit, not {kernel!r}")
        for x in filter(_is_array, leaves):
            _check_array(x, device)
        self._kernel, self._pack, self._overload = kernel, None, None
        self.most_threads, self._has_all_shared = 1024, False
        if user_kernels.has_extensions(kernel):  # They may change any argument.
            return
        adopted = parameters.rebuilt(args, iter(leaves))
        overload = user_kernels.load(kernel, [_type_of(kernel, x) for x in adopted])
        self._overload, self.most_threads = overload, overload.most_threads
        fields = list(parameters.fields(overload.parameters, iter(leaves)))
        codes = "".join(field[0] for field in fields if field)
        self._size = struct.calcsize(codes)
        if overload.kernel is not None and all(fields) and self._size <= MAX_ARGUMENT_BYTES:
            self._pack = struct.Struct(_CONFIG + codes).pack_into
            self._converters: list[Any] = [field[1] for field in fields if field]
            self._start = driver.by_address("cuLaunchKernelEx")
            self._function = driver.function_of_kernel(overload.kernel)

    def written(self, arrays: list[Any]) -> list[Any]:
        """The arrays that count as written: all that can be, but a tensor only if it really is.

        A write to a tensor fails the backward pass of whatever has saved it.
        """
        return [
            x
            for number, x in enumerate(arrays)
            if x._layout.writeable
            and not (isinstance(x._allocation, FrameworkAllocation) and number in self._only_read)
        ]

    @functools.cached_property
    def _only_read(self) -> set[int]:
        if self._pack is None or self._overload is None:
            return set()
        return stores.arrays_only_read(self._overload.ptx(), self._overload.parameters)

    def allow(self, shared_bytes: int, cluster: Ints | None, device: Device) -> None:
        """Opts in to more shared memory, or a larger cluster, than every card gives."""
        room = device.shared_bytes - (self._overload.shared_bytes if self._overload else 0)
        if not 0 <= operator.index(shared_bytes) <= room:
            raise ValueError(
                f"shared_bytes is {shared_bytes:,}; beside the kernel's own shared arrays, this "
                f"device has room for 0 to {room:,}"
            )
        if cluster and not self._pack:
            raise ValueError(
                "Numba itself must launch this kernel (it has debug=True, extensions or unusual "
                "arguments), and cannot give it a cluster; leave cluster unset"
            )
        if self._overload and self._overload.kernel:
            function = driver.function_of_kernel(self._overload.kernel)
            if not self._has_all_shared:  # All, as other signatures and threads use it too.
                driver.allow_shared_bytes(function, room)
                self._has_all_shared = True
            if cluster and math.prod(cluster) > PORTABLE_CLUSTER:
                driver.allow_large_clusters(function)

    def join(self, stream: Stream) -> None:
        """Prepares to be part of a graph."""
        assert stream.capture is not None
        if self._overload and self._overload.waits:
            stream.refuse_capture("a kernel with debug=True, whose launch waits,", "turn that off")
        stream.capture.keep(self)

    def queue(
        self,
        thread: ThreadState,
        stream: Stream,
        dimensions: Ints,
        shared_bytes: int,
        cluster: Ints | None,
        args: tuple[Any, ...],
        leaves: list[Any],
    ) -> None:
        if self._pack is None or self._overload is None:
            bound = (
                new_array(x._layout, x._address, x._allocation, stream) if _is_array(x) else x
                for x in leaves
            )
            configuration = dimensions[:3], dimensions[3:], stream.numba_stream, shared_bytes
            self._kernel[configuration](*parameters.rebuilt(args, bound))
            return
        values: list[Any] = []
        for leaf, convert in zip(leaves, self._converters):  # noqa: B905
            if type(convert) is tuple:
                values += convert[0], leaf._address, convert[1]
            else:
                values += convert(leaf)
        is_cooperative = self._overload.is_cooperative
        address, count, _ = (
            attributes(cluster, is_cooperative) if cluster or is_cooperative else _NO_ATTRIBUTES
        )
        self._pack(
            thread.buffer,
            0,
            *dimensions,
            shared_bytes,
            0,
            stream.handle,
            address,
            count,
            self._size,
            *values,
        )
        if status := self._start(thread.address, self._function, 0, self._size and thread.extra):
            raise driver.error("cuLaunchKernelEx", status)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, Operand)


def _check_array(x: Any, device: Device) -> None:
    check_device(x._layout, device)
    view = x._layout.view
    needed = view.dtype.alignment
    if x.size and alignment(view.start, *view.moving_strides(), limit=needed) != needed:
        raise ValueError(
            f"an array of {view.dtype} is not aligned to {needed} bytes, which would fault the "
            "kernel; pass numbagpu.copy(x)"
        )


def _type_of(kernel: Any, argument: Any) -> Any:
    """A read-only array is typed so, unless signatures are declared: a write cannot compile."""
    if isinstance(argument, tuple):
        items = [_type_of(kernel, item) for item in argument]
        return types.BaseTuple.from_types(items, type(argument))
    if not _is_array(argument):
        return user_kernels.type_of(kernel, argument)
    is_writeable = argument._layout.writeable or user_kernels.has_fixed_signatures(kernel)
    return user_kernels.array_type(argument).copy(readonly=not is_writeable)
