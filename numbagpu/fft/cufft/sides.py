"""The steps that run a load or a store: inside cuFFT's execution, or in a pass beside it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.bindings.cufft import Transform
from numbagpu.core.layout import DType, Ints, View, dense_strides, is_c_contiguous, real_dtype
from numbagpu.fft.cufft import callback_kernels as kernels
from numbagpu.fft.cufft.batches import MOST_AXES, Execution, describe, device_wait
from numbagpu.fft.cufft.callback_kernels import HEADER_BYTES, Access, Function, Parameter, RealBins
from numbagpu.fft.cufft.linking import build_linked_plan, can_link
from numbagpu.fft.rules import C2C, C2R, R2C, Recipe
from numbagpu.jit.language import types
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

_BYTE = np.dtype(np.uint8)


class Side(NamedTuple):
    """A function with its arrays. ``data``, which is ``x`` or ``out``, is dense and aligned."""

    function: Function | None
    data: View
    parameters: Sequence[View] = ()

    @property
    def views(self) -> tuple[View, ...]:
        return self.data, *self.parameters

    def access(self, is_store: bool, items: View, factor: float) -> Access:
        forms = tuple(Parameter(p.shape, p.strides, p.dtype) for p in self.parameters)
        data = self.data.dtype
        return Access(is_store, items.dtype, data, factor, self.function, forms, size=items.size)


class _TupleLaunch(Launch):
    """The kernel takes all its words as one tuple, so that their number may vary."""

    def parameter_types(self) -> tuple[Any, ...]:
        return (types.UniTuple(types.int64, len(self.views) + len(self.constants)),)


def is_flat(view: View, alignment: int) -> bool:
    is_dense = is_c_contiguous(view.shape, view.strides, view.dtype.itemsize)
    return is_dense and view.start % alignment == 0


def item_dtypes(recipe: Recipe) -> tuple[DType, DType]:
    """Those of the values that are loaded and stored."""
    kinds, real = {stage.kind for stage in recipe.stages}, real_dtype(recipe.work)
    return real if R2C in kinds else recipe.work, real if C2R in kinds else recipe.work


def _dense(shape: Ints, dtype: DType) -> View:
    return View(shape, dense_strides(shape, dtype.itemsize), dtype)


def fusible_transform(recipe: Recipe, shape: Ints, load: bool, store: bool) -> Transform | None:
    """The one execution between C-ordered arrays, where cuFFT's offsets are flat indices."""
    stages = sorted(recipe.stages, key=lambda stage: stage.axis)
    if not math.prod(shape) or not 0 < len({s.axis for s in stages}) == len(stages) <= MOST_AXES:
        return None
    if any(stage.n == 1 or stage.input_length != shape[stage.axis] for stage in stages):
        return None
    # cuFFT halves the innermost axis. A C2R's input is cleaned after the other axes are done.
    if any(stage.kind != C2C or stages[-1].kind == C2R for stage in stages[:-1]):
        return None
    source, target = item_dtypes(recipe)
    batches = describe(_dense(shape, source), _dense(recipe.shape, target), stages)
    if batches is None or len(batches) != 1 or not can_link(batches[0].transform, load, store):
        return None
    return batches[0].transform


def add_pass(builder: Builder, side: Side, is_store: bool, items: View, factor: float) -> None:
    """Fills ``items`` by a load, or hands them to a store."""
    if items.size:
        spec = side.access(is_store, items, factor)
        kernel = Kernel(kernels.pass_kernel, (spec,), kernels.THREADS, is_kept_on_disk=False)
        blocks = kernels.blocks_for(items.size)
        builder.steps.append(_TupleLaunch(kernel, blocks, (items, *side.views), (side.data.size,)))


def _buffer_with_header(builder: Builder, side: Side, nbytes: int) -> View:
    whole = builder.temporary((HEADER_BYTES + nbytes,), _BYTE)
    kernel = Kernel(kernels.header_kernel, (len(side.views) + 1,), 1)
    builder.steps.append(_TupleLaunch(kernel, 1, (whole, *side.views), (side.data.size,)))
    return whole.narrow(0, HEADER_BYTES, whole.size)


def add_fused(
    builder: Builder, recipe: Recipe, shape: Ints, inverse: bool, source: Side, target: Side
) -> None:
    """The factor rides on the store, or else the load. A side without a function is cuFFT's own,
    but for a C2R's input, which a plain load cleans and keeps from being destroyed."""
    stage, (source_dtype, target_dtype) = recipe.stages[-1], item_dtypes(recipe)
    loads, stores = source.function is not None or stage.kind == C2R, target.function is not None
    transform = fusible_transform(recipe, shape, loads, stores)
    assert transform is not None
    read, written, specs = source.data, target.data, []
    if loads:
        items = _dense(shape, source_dtype)
        spec = source.access(False, items, 1.0 if stores else recipe.factor)
        if stage.kind == C2R:
            spec = spec._replace(real_bins=RealBins(math.prod(shape[stage.axis + 1 :]), stage.n))
        specs.append(spec)
        # Otherwise cuFFT reaches its input only through the callback.
        may_be_scratch = stage.kind == C2R or not transform.is_packed()
        nbytes = items.size * source_dtype.itemsize if may_be_scratch else HEADER_BYTES
        read = _buffer_with_header(builder, source, nbytes)
    if stores:
        items = _dense(recipe.shape, target_dtype)
        specs.append(target.access(True, items, recipe.factor))
        # A transform of several kernels keeps its intermediate results in its output.
        written = _buffer_with_header(builder, target, items.size * target_dtype.itemsize)
    plan = builder.plan(build_linked_plan, (transform, tuple(specs)), device_wait(transform))
    builder.steps.append(Execution(plan, inverse, (read, written, *source.views, *target.views)))
