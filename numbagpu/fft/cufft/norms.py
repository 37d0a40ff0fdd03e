"""Spares a transform its second pass, by a callback. Linking one takes about a second, so only a
``Plan`` does it."""

from __future__ import annotations

from collections.abc import Sequence

from numbagpu.core.layout import View
from numbagpu.fft.cufft.batches import Batch, device_wait
from numbagpu.fft.cufft.callback_kernels import Access
from numbagpu.fft.cufft.linking import build_linked_plan, can_link
from numbagpu.fft.cufft.sides import Side, add_fused, fusible_transform, is_flat, item_dtypes
from numbagpu.fft.rules import Recipe
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# Below this, a pass takes no longer than its launch.
SMALLEST_BYTES = 1 << 20


def _is_large(view: View) -> bool:
    return view.size * view.dtype.itemsize >= SMALLEST_BYTES


def scaling_plans(
    builder: Builder, batches: Sequence[Batch], target: View, factor: float
) -> list[int] | None:
    """For each batch a plan that multiplies as it stores, or None to leave that to a pass."""
    if factor == 1 or not _is_large(target):
        return None
    if not all(can_link(b.transform, False, True) for b in batches):
        return None
    specs = (Access(True, target.dtype, target.dtype, factor),)
    transforms = [batch.transform for batch in batches]
    return [builder.plan(build_linked_plan, (t, specs), device_wait(t)) for t in transforms]


def add_irfft_without_copy(builder: Builder, recipe: Recipe) -> bool:
    """Has a load do the work of the copy that protects the input. Says whether it did."""
    (x,), out, alignment = builder.inputs, builder.out, recipe.work.itemsize
    if not _is_large(x) or not is_flat(x, alignment):
        return False
    if (x.dtype, out.dtype if out else recipe.dtype) != item_dtypes(recipe):
        return False
    if out and (not is_flat(out, alignment) or builder.overlap(x, out) is not Overlap.NONE):
        return False
    if fusible_transform(recipe, x.shape, True, False) is None:
        return False
    result = builder.result(recipe.shape, recipe.dtype)
    add_fused(builder, recipe, x.shape, True, Side(None, x), Side(None, result))
    return True
