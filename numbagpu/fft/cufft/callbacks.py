"""Plans a transform that has a caller's ``load`` or ``store``."""

from __future__ import annotations

from collections.abc import Sequence

from numbagpu.core.layout import DType, Ints, View
from numbagpu.fft.cufft.callback_kernels import Function
from numbagpu.fft.cufft.functions import check_dtype
from numbagpu.fft.cufft.sides import Side, add_fused, add_pass, is_flat, item_dtypes
from numbagpu.fft.planner import add_transform, check_result
from numbagpu.fft.rules import Lengths, Recipe
from numbagpu.ops.steps import add_copy, add_fill, dense_copy, staged
from numbagpu.runtime.dispatch.programs import Builder, Overlap


class Job:
    """What one ``fft.Plan`` computes. The inputs are ``x``, the load's arrays and the store's."""

    def __init__(
        self,
        name: str,
        shape: Ints,
        s: Lengths | None,
        axes: Ints,
        recipe: Recipe,
        load: Function | None,
        store: Function | None,
    ) -> None:
        self.name, self.shape, self.s, self.axes, self.recipe = name, shape, s, axes, recipe
        self.load, self.store = load, store


def plan_fused(builder: Builder, job: Job) -> None:
    recipe, (source_dtype, target_dtype) = job.recipe, item_dtypes(job.recipe)
    source, target, result = _sides(builder, job)
    alignment = recipe.work.itemsize
    if job.load is None:
        source = Side(None, _flat(builder, source.data, result, source_dtype, alignment))
    if job.store is None and not (result.dtype == target_dtype and is_flat(result, alignment)):
        target = Side(None, builder.temporary(recipe.shape, target_dtype))
    add_fused(builder, recipe, job.shape, job.name.startswith("i"), source, target)
    add_copy(builder, target.data, result)


def plan_passes(builder: Builder, job: Job) -> None:
    """The functions run in kernels of their own. The factor rides on one of those."""
    recipe, (source_dtype, target_dtype) = job.recipe, item_dtypes(job.recipe)
    source, target, result = _sides(builder, job)
    loaded, transformed = source.data, result
    if job.load is not None:
        loaded = builder.temporary(job.shape, source_dtype)
        add_pass(builder, source, False, loaded, 1.0 if job.store else recipe.factor)
    if job.store is not None:
        transformed = builder.temporary(recipe.shape, target_dtype)
    if loaded.size:
        is_ours = job.load is not None
        add_transform(
            builder, job.name, loaded, job.s, job.axes, may_overwrite=is_ours, target=transformed
        )
    else:  # Any items of the result come from padding alone.
        add_fill(builder, transformed)
    if job.store is not None:
        add_pass(builder, target, True, transformed, recipe.factor)
        add_copy(builder, target.data, result)


def _sides(builder: Builder, job: Job) -> tuple[Side, Side, View]:
    """What the two functions see, and the call's result."""
    x, *arrays = builder.inputs
    if job.store is None:
        check_result(builder, job.recipe)
    result = builder.out or builder.result(job.recipe.shape, job.recipe.dtype)
    split = sum(c is None for c in job.load.constants) if job.load else 0
    parameters: Sequence[View] = [
        array
        if array.is_aligned() and _is_apart(builder, array, result)
        else staged(builder, array)
        for array in arrays
    ]
    out = result
    if job.load is not None:
        check_dtype("x", x.dtype)
        x = _flat(builder, x, result, x.dtype, x.dtype.itemsize)
    if job.store is not None:
        check_dtype("out", out.dtype)
        if not is_flat(out, out.dtype.itemsize):  # A store may read it, or skip some items.
            out = dense_copy(builder, out)
    return Side(job.load, x, parameters[:split]), Side(job.store, out, parameters[split:]), result


def _is_apart(builder: Builder, view: View, result: View) -> bool:
    return builder.overlap(view, result) is Overlap.NONE


def _flat(builder: Builder, x: View, result: View, dtype: DType, alignment: int) -> View:
    """Even ``out=x`` takes a copy, since the functions may go to any item."""
    if x.dtype == dtype and is_flat(x, alignment) and _is_apart(builder, x, result):
        return x
    return dense_copy(builder, x, dtype)
