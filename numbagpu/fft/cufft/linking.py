"""cuFFT plans that have callbacks linked into their kernels."""

from __future__ import annotations

import math
from typing import Any

from numbagpu.bindings import cufft
from numbagpu.bindings.cufft import Transform
from numbagpu.core.errors import VendorError
from numbagpu.core.fast_lengths import has_large_prime
from numbagpu.core.layout import Ints, View, dense_strides
from numbagpu.fft.cufft import callback_kernels
from numbagpu.fft.cufft.batches import (
    MOST_AXES,
    PLAN_BYTES,
    describe,
)
from numbagpu.fft.cufft.callback_kernels import CallbackSpec
from numbagpu.fft.rules import C2C, C2R, Problem
from numbagpu.jit import compiler, ltoir
from numbagpu.jit.cache import disk_cache
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Builder

_FIRST_VERSION = 11300


class RefusedError(VendorError):
    """cuFFT would not make the plan. Nothing has been queued, so another route may be taken."""


def can_link() -> bool:
    """Whether this cuFFT has LTO callbacks."""
    return cufft.version_number() >= _FIRST_VERSION


def fusible_transform(problem: Problem, shape: Ints) -> Transform | None:
    """The one execution between C-ordered arrays, where cuFFT's offsets are flat indices."""
    stages = sorted(problem.stages, key=lambda stage: stage.axis)
    if not math.prod(shape) or not 0 < len({s.axis for s in stages}) == len(stages) <= MOST_AXES:
        return None
    if any(stage.n == 1 or stage.input_length != shape[stage.axis] for stage in stages):
        return None
    if any(has_large_prime(stage.n) for stage in stages):  # See ``bluestein``.
        return None
    # cuFFT halves the innermost axis. And the imaginary parts that a C2R must ignore are known only
    # once the other axes are done.
    if any(stage.kind != C2C or stages[-1].kind == C2R for stage in stages[:-1]):
        return None
    source, target = (
        View(extents, dense_strides(extents, dtype.itemsize), dtype)
        for extents, dtype in zip((shape, problem.shape), problem.item_dtypes(), strict=True)
    )
    batches = describe(source, target, stages)
    if batches is None or len(batches) != 1 or not can_link():
        return None
    return batches[0].transform


def add_plan(builder: Builder, transform: Transform, specs: tuple[CallbackSpec, ...]) -> int:
    return builder.plan(build_linked_plan, (transform, specs))


def build_linked_plan(
    device: Device, description: tuple[Transform, tuple[CallbackSpec, ...]]
) -> tuple[Any, int]:
    transform, specs = description
    # Nothing identifies a caller's function. And Numba's symbols are unique only within a process,
    # so stored code must be linked with no other.
    code = _stored if len(specs) == 1 and specs[0].function is None else _compiled
    callbacks = [
        cufft.Callback(spec.is_store, spec.item.name, code(spec, device.compute_capability))
        for spec in specs
    ]
    try:
        return cufft.NativePlan(transform, callbacks), PLAN_BYTES
    except VendorError as error:
        raise RefusedError(error.call, error.status, error.name) from error


def _compiled(spec: CallbackSpec, cc: tuple[int, int]) -> bytes:
    symbol = cufft.callback_symbol(spec.is_store, spec.item.name)
    return ltoir.compile_function(*callback_kernels.callback(spec), symbol, cc)


def _stored(spec: CallbackSpec, cc: tuple[int, int]) -> bytes:
    versions = (cc, compiler.toolchain(), ltoir.nvvm_identity())
    key = repr(("callback", spec, disk_cache.fingerprint(__name__), versions))
    if (code := disk_cache.load(key)) is None:
        code = _compiled(spec, cc)
        disk_cache.store(key, code)
    return code
