"""Applies each frame's RULE to its samples, with the same source on the device and the host.

A block of threads takes a run of one frame's pixels, and a thread all the samples of a pixel.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import int64

from numbagpu.arrays.transfer.pinned_arrays import pinned_empty
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.core.layout import DType
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.jit.host import host_function
from numbagpu.jit.intrinsics.indexing import block_index, divide, divisor, thread_index
from numbagpu.jit.portable import items_at, portable, record_reader
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

# A sample is cut to the bits of ``mask``, extended from the bit ``sign`` unless that is 0, clamped,
# converted from YBR_FULL, and rescaled. If ``mask`` is 0 it is only rescaled.
RULE = np.dtype(
    [(name, "i8") for name in ("mask", "sign", "low", "high", "is_ybr")]
    + [("slope", "f8"), ("intercept", "f8")]
)
UNCHANGED = (0, 0, 0, 0, 0)
_THREADS, _PER_THREAD = 256, 8
_BLOCK_PIXELS = _THREADS * _PER_THREAD
_rule_at = record_reader(RULE)


def integer_rule(bits: int, signed: bool, is_ybr: bool = False) -> tuple[int, ...]:
    """The integers of a RULE that keeps so many bits."""
    low = -(1 << bits - 1) if signed else 0
    return (1 << bits) - 1, -low, low, low + (1 << bits) - 1, is_ybr


def convert(samples: Any, rules: np.ndarray[Any, Any], dtype: DType) -> Any:
    """``samples`` is dense and (N, H, W[, C]), and is overwritten if it has this dtype.

    On the device it is queued on the stream of ``samples``, and does not wait.
    """
    in_place = samples.dtype == dtype
    if isinstance(samples, np.ndarray):
        result = samples if in_place else np.empty(samples.shape, dtype)
        channels = math.prod(samples.shape[3:])
        map_tasks(
            lambda k: _convert_frame(samples[k].ravel(), result[k].ravel(), channels, rules, k),
            len(rules),
        )
        return result
    stream = samples._stream
    with stream.device.activated():
        pinned = pinned_empty(rules.nbytes, np.uint8)
    pinned[:] = rules.view(np.uint8)
    inputs = (samples, to_device(pinned, stream=stream))
    return run(_plan, dtype.name, inputs, samples if in_place else None, stream)


def _plan(builder: Builder, dtype: str) -> None:
    samples, rules = builder.inputs
    result = builder.result(samples.shape, np.dtype(dtype))
    count, rows, columns, *channels = samples.shape
    blocks = -(-rows * columns // _BLOCK_PIXELS)
    kernel = Kernel(conversion_kernel, (samples.dtype.name, dtype), _THREADS)
    constants = (rows * columns, math.prod(channels), divisor(blocks))
    builder.steps.append(Launch(kernel, count * blocks, (samples, rules, result), constants))


def conversion_kernel(source_dtype: str, target_dtype: str) -> Callable[..., None]:
    source_item, target_item = getattr(numba, source_dtype), getattr(numba, target_dtype)

    def dicom_conversion(
        samples: int, rules: int, result: int, pixels: int, channels: int, blocks_a_frame: Any
    ) -> None:
        frame, block = divide(block_index(), blocks_a_frame)
        rule, end = _rule_at(rules, frame), (frame + 1) * pixels * channels
        source, target = items_at(samples, end, source_item), items_at(result, end, target_item)
        for k in range(_PER_THREAD):
            pixel = block * _BLOCK_PIXELS + k * _THREADS + thread_index()
            if pixel < pixels:
                _convert_pixel(source, target, (frame * pixels + pixel) * channels, channels, rule)

    return dicom_conversion


@host_function
def _convert_frame(source: Any, target: Any, channels: int, rules: Any, frame: int) -> None:
    rule = rules[frame]
    for first in range(0, len(source), channels):
        _convert_pixel(source, target, first, channels, rule)


@portable
def _convert_pixel(source: Any, target: Any, first: int, channels: int, rule: Any) -> None:
    if not rule.mask:
        for at in range(first, first + channels):
            target[at] = _rescaled(source[at], rule)
    elif rule.is_ybr:
        luma, blue = _stored(source[first], rule), _stored(source[first + 1], rule)
        red, green, blue = _rgb(luma, blue, _stored(source[first + 2], rule), rule)
        target[first] = _rescaled(red, rule)
        target[first + 1] = _rescaled(green, rule)
        target[first + 2] = _rescaled(blue, rule)
    else:
        for at in range(first, first + channels):
            target[at] = _rescaled(_stored(source[at], rule), rule)


@portable
def _stored(sample: Any, rule: Any) -> Any:
    return _clamped((int64(sample) & rule.mask ^ rule.sign) - rule.sign, rule)


@portable
def _clamped(value: int, rule: Any) -> Any:
    return min(max(value, rule.low), rule.high)


@portable
def _rgb(luma: int, blue: int, red: int, rule: Any) -> tuple[int, int, int]:
    """The inverse of PS3.3 C.7.6.3.1.2, in integers so that every device rounds alike."""
    neutral = (rule.low + rule.high + 1) >> 1
    blue, red = 1772 * (blue - neutral), 1402 * (red - neutral)
    return (
        _clamped(luma + (red + 500) // 1000, rule),
        _clamped(luma + (293_500 - 114 * blue - 299 * red) // 587_000, rule),
        _clamped(luma + (blue + 500) // 1000, rule),
    )


@portable
def _rescaled(value: int, rule: Any) -> Any:
    """In double precision, which keeps 32-bit samples exact and rounds to float32 only once."""
    return value * rule.slope + rule.intercept
