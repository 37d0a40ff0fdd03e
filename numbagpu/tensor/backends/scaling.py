"""``alpha`` and ``beta`` as the bytes that every route reads: 16 for each, in the accumulator."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import DType, View
from numbagpu.ops.steps import CALLS_SCALAR, add_fill, add_multiply
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Action, Builder, Place, Step
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.thread_state import ThreadState
from numbagpu.tensor.dtypes import accumulator

BETA_OFFSET = 16
NBYTES = 32
_FORMATS = {"float32": "f12x", "float64": "d8x", "complex64": "2f8x", "complex128": "2d"}
_WORD = (1 << 64) - 1


@functools.cache
def encoder(dtype: DType) -> Callable[[Any], bytes]:
    """Takes ``(alpha, beta)``, for a contraction in ``dtype``."""
    work = accumulator(dtype)
    if work.kind in "bu":
        word = bool if work.kind == "b" else int
        return lambda pair: struct.pack("=Q8xQ8x", *(word(value) & _WORD for value in pair))
    pack, is_complex = struct.Struct("=" + 2 * _FORMATS[work.name]).pack, work.kind == "c"

    def encode(pair: Any) -> bytes:
        a, b = pair
        try:
            return pack(a.real, a.imag, b.real, b.imag) if is_complex else pack(a, b)
        except (OverflowError, struct.error):  # NumPy gives infinity, with its warning.
            return b"".join(np.array(x, work).tobytes().ljust(BETA_OFFSET, b"\0") for x in pair)

    return encode


def add_empty_sum(builder: Builder, target: View, dtype: DType, reads_out: bool) -> None:
    """A whole call whose sums have no terms, and so gives ``beta * out``."""
    if reads_out:
        encode = encoder(dtype)
        builder.encode = lambda pair: encode(pair)[BETA_OFFSET:]
        add_multiply(builder, target, accumulator(dtype), target, CALLS_SCALAR)
    else:
        add_fill(builder, target)


def unscaled(builder: Builder, dtype: DType) -> contextlib.AbstractContextManager[None]:
    """Steps added under this ``with`` take alpha 1 and beta 0, whatever the call's are."""
    return _overriding(builder, 0, encoder(dtype)((1, 0)))


def accumulating(builder: Builder, dtype: DType) -> contextlib.AbstractContextManager[None]:
    """Steps added under this ``with`` take the call's alpha, and beta 1."""
    return _overriding(builder, BETA_OFFSET, encoder(dtype)((1, 1))[BETA_OFFSET:])


@contextlib.contextmanager
def _overriding(builder: Builder, start: int, rest: bytes) -> Iterator[None]:
    first = len(builder.steps)
    yield
    builder.steps[first:] = [_Overridden(step, start, rest) for step in builder.steps[first:]]


class _Overridden(NamedTuple):
    """A step that takes ``rest`` in place of the call's scalars from byte ``start`` on."""

    step: Step
    start: int
    rest: bytes

    @property
    def views(self) -> Sequence[View]:
        return self.step.views

    def bind(self, device: Device, places: Sequence[Place]) -> Action:
        queue, start, rest = self.step.bind(device, places), self.start, self.rest

        def action(
            thread: ThreadState, stream: Stream, addresses: list[int], scalars: bytes, plans: Any
        ) -> None:
            queue(thread, stream, addresses, scalars[:start] + rest, plans)

        return action
