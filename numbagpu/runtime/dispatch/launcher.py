"""Launches numbagpu's kernels without Numba's dispatcher.

Every kernel parameter is a 64-bit word or a tuple of them: first the addresses of its views and
tables, then two words that hold a scalar if the kernel takes one, then the constants of its
signature. All but the addresses, the scalar and the stream are packed once, when a step is bound.
"""

from __future__ import annotations

import functools
import operator
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from numbagpu.bindings import driver, headers
from numbagpu.core.errors import VendorError
from numbagpu.core.layout import Ints, View
from numbagpu.jit import compiler
from numbagpu.jit.cache import disk_cache, jobs, notices
from numbagpu.jit.language import types
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Action, Place, Sizer
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.thread_state import MAX_ARGUMENT_BYTES, ThreadState, thread_state

SCALAR_BYTES = 16
_MOST_BLOCKS = (1 << 31) - 1
_loading = threading.RLock()
PORTABLE_CLUSTER = 8
_COOPERATIVE, _CLUSTER_DIMENSION = 2, 4  # Of CUlaunchAttributeID.
_ATTRIBUTE = struct.Struct("I4x3I52x")
# Of a launch: what lies between its number of blocks and its stream, and what follows that.
_BLOCK, _REST = struct.Struct("7I"), struct.Struct("3Q")


@functools.cache  # Which also keeps the memory alive.
def attributes(cluster: Ints | None, is_cooperative: bool) -> tuple[int, int, object]:
    """The address and length of an array of CUlaunchAttribute, and its owner."""
    rows = [(_COOPERATIVE, 1, 0, 0)] * is_cooperative + (
        [(_CLUSTER_DIMENSION, *cluster)] if cluster else []
    )
    ffi = headers.declarations("cuda")
    memory = ffi.new("char[]", b"".join(_ATTRIBUTE.pack(*row) for row in rows))
    return int(ffi.cast("uintptr_t", memory)), len(rows), memory


class Kernel(NamedTuple):
    """``make(*specialization)`` returns the kernel's Python function.

    The specialization is plain data with a faithful ``repr``, which names it on disk. It also
    names the loaded kernel, so it includes the length of any table, though ``make`` may ignore it.
    ``shared_bytes`` is its dynamic shared memory. It is given few enough registers for
    ``resident`` blocks to share a multiprocessor. One that calls a caller's function has no such
    name, and is not kept on disk. ``cluster`` is the number of blocks in each, if it has clusters.
    """

    make: Callable[..., Callable[..., None]]
    specialization: tuple[Any, ...]
    threads: int
    shared_bytes: int = 0
    resident: int | None = None
    is_kept_on_disk: bool = True
    cluster: int | None = None

    def bounds(self) -> compiler.Bounds:
        return (self.threads, self.resident) if self.resident else self.threads

    def dimensions(self, blocks: int) -> tuple[int, ...]:
        """The head of a CUlaunchConfig."""
        return blocks, 1, 1, self.threads, 1, 1, self.shared_bytes, 0

    def attributes(self) -> tuple[int, int]:
        """The tail of a CUlaunchConfig."""
        return attributes((self.cluster, 1, 1), False)[:2] if self.cluster else (0, 0)


class Launch(NamedTuple):
    """A program's step. ``scalar`` is fixed bytes, True for the call's own, or None for none."""

    kernel: Kernel
    blocks: int
    views: Sequence[View]
    constants: tuple[Any, ...]
    scalar: bytes | bool | None = None
    scalar_bytes: int = SCALAR_BYTES  # More for a kernel that takes several scalars.
    is_flat: bool = False  # The constants are signed words, and all words are one parameter.
    sizer: Callable[[int], Sizer | None] | None = None  # For an axis of the views, if it has one.

    def _leading_words(self) -> int:
        return len(self.views) + (0 if self.scalar is None else self.scalar_bytes // 8)

    def fits(self) -> bool:
        """Whether a kernel can take so many arguments."""
        words = self._leading_words() + len(tuple(_flatten(self.constants)))
        return 8 * words <= MAX_ARGUMENT_BYTES

    def parameter_types(self) -> tuple[Any, ...]:
        values = (*[0] * self._leading_words(), *self.constants)
        return (_type_of(values),) if self.is_flat else tuple(map(_type_of, values))

    def bind(self, device: Device, places: Sequence[Place]) -> Action:
        words = self.constants if self.is_flat else tuple(map(_signed, _flatten(self.constants)))
        return self.binder(device, places, len(words))(self.blocks, words)

    def binder(
        self, device: Device, places: Sequence[Place], count: int
    ) -> Callable[[int, Sequence[int]], Action]:
        """It gives the action for any number of blocks, and any ``count`` words as constants."""
        kernel, start = self.kernel, driver.by_address("cuLaunchKernelEx")
        function, fixed = _function(device, kernel, self), b""
        if isinstance(self.scalar, bytes):
            fixed = self.scalar.ljust(self.scalar_bytes, b"\0")[: self.scalar_bytes]
        own_bytes = self.scalar_bytes if self.scalar is True else 0
        pack, pack_tail, nbytes = _packers(len(places), own_bytes, len(fixed), count)
        block = _BLOCK.pack(*kernel.dimensions(0)[1:])
        rest = _REST.pack(*kernel.attributes(), nbytes)
        indices, offsets = zip(*places, strict=True)
        pointers: Callable[[list[int]], Iterable[int]]
        if len(indices) > 1 and not any(offsets):  # It takes a third of the time of the other.
            pointers = operator.itemgetter(*indices)
        else:
            pointers = lambda found: [found[k] + offset for k, offset in places]  # noqa: E731

        def bind(blocks: int, words: Sequence[int]) -> Action:
            if blocks > _MOST_BLOCKS:
                raise ValueError(f"the array is too large: it needs {blocks:,} thread blocks")
            head, tail = blocks.to_bytes(4, "little") + block, pack_tail(fixed, *words)

            def action(
                thread: ThreadState, stream: Stream, found: list[int], scalar: bytes, _: Any
            ) -> None:
                pack(thread.buffer, 0, head, stream.handle, rest, *pointers(found), scalar, tail)
                if status := start(thread.address, function, 0, thread.extra):
                    raise driver.error("cuLaunchKernelEx", status)

            return action

        return bind


@functools.cache
def _packers(
    pointers: int, own_bytes: int, fixed_bytes: int, words: int
) -> tuple[Callable[..., None], Callable[..., bytes], int]:
    """What writes a launch into a thread's buffer, what packs its tail, and its arguments' size."""
    tail = struct.Struct(f"{fixed_bytes}s{words}q")
    if (nbytes := 8 * pointers + own_bytes + tail.size) > MAX_ARGUMENT_BYTES:
        raise ValueError(
            "the operands have too many axes that cannot be merged; make them contiguous first"
        )
    return struct.Struct(f"32sQ24s{pointers}Q{own_bytes}s{tail.size}s").pack_into, tail.pack, nbytes


def _signed(word: int) -> int:
    return (word + (1 << 63) & (1 << 64) - 1) - (1 << 63)


def launch(kernel: Kernel, stream: Stream, blocks: int, *words: int) -> None:
    """Launches outside a program, for work whose shape is new each time. See ``call.queueing``."""
    if not 0 < blocks <= _MOST_BLOCKS:
        raise ValueError(f"a kernel cannot be launched with {blocks:,} thread blocks")
    device, thread = stream.device, thread_state()
    function = device.resources.get(kernel) or _function(device, kernel, None)
    config = (*kernel.dimensions(blocks), stream.handle, *kernel.attributes(), 8 * len(words))
    struct.pack_into(f"8I4Q{len(words)}q", thread.buffer, 0, *config, *words)
    if status := driver.by_address("cuLaunchKernelEx")(thread.address, function, 0, thread.extra):
        raise driver.error("cuLaunchKernelEx", status)


def _flatten(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for item in value:
            yield from _flatten(item)
    else:
        yield value


def _type_of(value: Any) -> Any:
    return (
        types.UniTuple(_type_of(value[0]), len(value)) if isinstance(value, tuple) else types.int64
    )


def _function(device: Device, kernel: Kernel, launch: Launch | None) -> int:
    """The kernel's handle on this device: from memory, else from disk, else compiled."""
    if (function := device.resources.get(kernel)) is None:
        with _loading:
            if (function := device.resources.get(kernel)) is None:
                parameters = launch.parameter_types() if launch else None
                function = device.resources[kernel] = _load(kernel, parameters, device)
    return int(function)


def job_of(
    kernel: Kernel, device: Device, parameters: tuple[Any, ...] | None = None
) -> compiler.KernelJob:
    """Without ``parameters``, for a kernel of ``launch``."""
    target = (device.compute_capability, driver.version(), compiler.compile_kernel)
    return compiler.KernelJob(
        kernel.make, kernel.specialization, parameters, kernel.bounds(), *target
    )


def _load(kernel: Kernel, parameters: tuple[Any, ...] | None, device: Device) -> int:
    def load(code: bytes) -> int:
        entry, image = code.split(b"\0", 1)
        return driver.load_function(image, entry.decode(), kernel.shared_bytes)

    job = job_of(kernel, device, parameters)
    if not kernel.is_kept_on_disk:
        with notices.compiling(job.title, is_kept=False):
            return load(job.build())
    was_stored = disk_cache.contains(job.key())
    try:
        return load(jobs.fetch(job))
    except VendorError:
        if not was_stored:
            raise
    return load(jobs.rebuild(job))  # It was whole, but not for this driver.
