"""The steps that run a load or a store: inside cuFFT's execution, or in a pass beside it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import DType, Ints, View, is_c_contiguous
from numbagpu.fft.cufft import callback_kernels as kernels
from numbagpu.fft.cufft import linking
from numbagpu.fft.cufft.batches import Execution
from numbagpu.fft.cufft.callback_kernels import HEADER_BYTES, THREADS, CallbackSpec, UserFunction
from numbagpu.fft.rules import C2R, Problem
from numbagpu.jit.intrinsics.arguments import ArrayForm
from numbagpu.jit.language import types
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder


class Callback(NamedTuple):
    """A load or a store with its arrays. ``data``, which is ``x`` or ``out``, is flat."""

    function: UserFunction | None
    data: View
    parameters: Sequence[View] = ()

    @property
    def views(self) -> tuple[View, ...]:
        return self.data, *self.parameters

    def spec(self, is_store: bool, item: DType, size: int, factor: float) -> CallbackSpec:
        forms = tuple(ArrayForm(p.shape, p.strides, p.dtype) for p in self.parameters)
        return CallbackSpec(is_store, item, self.data.dtype, factor, self.function, forms, size)


class _TupleLaunch(Launch):
    """The kernel takes all its words as one tuple, so that their number may vary."""

    def parameter_types(self) -> tuple[Any, ...]:
        return (types.UniTuple(types.int64, len(self.views) + len(self.constants)),)


def is_flat(view: View, alignment: int) -> bool:
    is_dense = is_c_contiguous(view.shape, view.strides, view.dtype.itemsize)
    return is_dense and view.start % alignment == 0


def add_pass(
    builder: Builder, callback: Callback, is_store: bool, items: View, factor: float
) -> None:
    """Fills ``items`` by a load, or hands them to a store."""
    if items.size:
        spec = callback.spec(is_store, items.dtype, items.size, factor)
        kernel = Kernel(kernels.pass_kernel, (spec,), THREADS, is_kept_on_disk=False)
        blocks, views = -(-items.size // THREADS), (items, *callback.views)
        builder.steps.append(_TupleLaunch(kernel, blocks, views, (callback.data.size,)))


def _buffer_with_header(builder: Builder, callback: Callback, nbytes: int) -> View:
    whole = builder.temporary((HEADER_BYTES + nbytes,), np.dtype(np.uint8))
    kernel = Kernel(kernels.header_kernel, (len(callback.views) + 1,), 1)
    builder.steps.append(_TupleLaunch(kernel, 1, (whole, *callback.views), (callback.data.size,)))
    return whole.narrow(0, HEADER_BYTES, whole.size)


def add_fused(
    builder: Builder, problem: Problem, shape: Ints, load: Callback, store: Callback
) -> None:
    """One execution for an input of this shape. The store applies the factor, or else the load.

    Without a function, cuFFT reads or writes ``data`` itself. A C2R's input is the exception: a
    plain load drops the imaginary parts that NumPy ignores, and keeps cuFFT from destroying it.
    """
    stage, (loaded, stored) = problem.stages[-1], problem.item_dtypes()
    loads, stores = load.function is not None or stage.kind == C2R, store.function is not None
    transform = linking.fusible_transform(problem, shape)
    assert transform is not None
    read, written, specs = load.data, store.data, []
    if loads:
        spec = load.spec(False, loaded, math.prod(shape), 1.0 if stores else problem.factor)
        if stage.kind == C2R:
            spec = spec._replace(half_spectrum=(math.prod(shape[stage.axis + 1 :]), stage.n))
        specs.append(spec)
        # Otherwise cuFFT reaches its input only through the callback.
        may_be_scratch = stage.kind == C2R or not transform.is_packed()
        nbytes = spec.size * loaded.itemsize if may_be_scratch else HEADER_BYTES
        read = _buffer_with_header(builder, load, nbytes)
    if stores:
        specs.append(store.spec(True, stored, math.prod(problem.shape), problem.factor))
        # A transform of several kernels keeps its intermediate results in its output.
        written = _buffer_with_header(builder, store, specs[-1].size * stored.itemsize)
    plan, views = linking.add_plan(builder, transform, (*specs,)), (*load.views, *store.views)
    builder.steps.append(Execution(plan, problem.is_backward, (read, written, *views)))
