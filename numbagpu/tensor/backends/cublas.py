"""A pair's contraction as matrix products on cuBLAS, with or without copies around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagpu.bindings import cublas
from numbagpu.core.layout import Ints, View
from numbagpu.ops.steps import add_copy, add_scaled_copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.plan_cache import refuse_blocking_capture
from numbagpu.runtime.dispatch.programs import Action, Builder, Place
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.thread_state import ThreadState
from numbagpu.tensor.backends import matrices
from numbagpu.tensor.backends.pairs import OUT, Labelled, Pair
from numbagpu.tensor.backends.scaling import BETA_OFFSET, NBYTES

# NVIDIA recommends 4 MiB, and 32 MiB for Hopper, whose 8- and 16-bit kernels are what use it.
_WORKSPACE_BYTES = 4 << 20
_NARROW_WORKSPACE_BYTES = 32 << 20


def add(builder: Builder, pair: Pair, copied: Ints = ()) -> None:
    """``copied`` numbers the tensors to permute, after which the pair must be matrices."""
    copies: dict[tuple[int, Labelled, View], View] = {}  # Slabs share an operand that is not cut.
    for slab in matrices.slabs_of(pair, copied):
        wanted, views = matrices.permuted(slab, copied), [x.view for x in slab.tensors]
        for k in copied:
            key = k, slab.tensors[k], wanted.tensors[k].view
            if key not in copies:
                copies[key] = _add_permuted(builder, *key[1:], k != OUT or pair.reads_out)
            views[k] = copies[key]
        products = matrices.as_products(wanted)
        assert products is not None
        add_products(builder, products, views)
        if OUT in copied:
            add_copy(builder, views[OUT], slab.out.view)


def add_products(builder: Builder, products: matrices.Products, views: Sequence[View]) -> None:
    """``views`` begin where the first matrices of lhs, rhs and out do."""
    nbytes = _NARROW_WORKSPACE_BYTES if views[0].dtype.itemsize <= 2 else _WORKSPACE_BYTES
    builder.plan(_reserve, nbytes)
    builder.steps.append(_Execution(products, nbytes, [views[k] for k in products.tensors]))


def _add_permuted(builder: Builder, x: Labelled, like: View, with_values: bool) -> View:
    copy = builder.temporary(like.shape, like.dtype, like.order())
    if with_values:
        add_scaled_copy(builder, x.view, like.dtype, copy, 1, x.conjugate)
    return copy


class _Reservation(NamedTuple):
    """cuBLAS has no plans. This one only claims a share of the stream's work area."""

    workspace_bytes: int

    def destroy(self) -> None:
        pass


def _reserve(device: Device, nbytes: int) -> tuple[Any, int]:
    return _Reservation(nbytes), 0


def _handle(device: Device) -> cublas.Handle:
    if cublas not in device.resources:
        refuse_blocking_capture(device)
        device.resources.setdefault(cublas, cublas.Handle())
    handle: cublas.Handle = device.resources[cublas]
    return handle


class _Execution(NamedTuple):
    products: matrices.Products
    workspace_bytes: int
    views: Sequence[View]

    def _starts(self, places: Sequence[Place]) -> list[list[int]]:
        """The byte offsets of A, B and C, for each call."""
        tensors = list(zip(self.products.tensors, self.views, strict=True))
        starts = [[offset for _, offset in places]]
        for extent, strides in self.products.loops:
            steps = [view.dtype.itemsize * strides[k] for k, view in tensors]
            starts = [
                [offset + i * step for offset, step in zip(start, steps, strict=True)]
                for start in starts
                for i in range(extent)
            ]
        return starts

    def bind(self, device: Device, places: Sequence[Place]) -> Action:
        handle, nbytes, starts = _handle(device), self.workspace_bytes, self._starts(places)
        multiply = handle.multiplier(self.products.gemm)
        (first, _), (second, _), (out, _) = places

        def action(
            thread: ThreadState, stream: Stream, addresses: list[int], scalars: bytes, _: Any
        ) -> None:
            thread.buffer[:NBYTES] = scalars
            alpha, beta = thread.address, thread.address + BETA_OFFSET
            a, b, c = addresses[first], addresses[second], addresses[out]
            with handle.lock:
                handle.direct(stream.handle, addresses[-1], nbytes)
                for in_a, in_b, in_c in starts:
                    multiply(alpha, a + in_a, b + in_b, beta, c + in_c)

        return action
