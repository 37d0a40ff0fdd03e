"""``layer``: one radix-2 layer of butterflies in one pass over device memory."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import View
from numbagpu.fft.lines import PER_THREAD, THREADS, find_line, interleaved_lines, sweep
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.conversions import complex_product, storage
from numbagpu.jit.intrinsics.phases import half_turns
from numbagpu.jit.language import cuda, device_function
from numbagpu.ops.steps import add_copy, staged
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.memory.operands import check_out

_load, _store = loader(1), storer(1)


def layer(x: Out, layer: int, *, inverse: bool = False, stream: Any = None) -> Out:
    """Does one layer's butterflies in place along the last axis, and returns ``x``.

    Layer ``l`` pairs items 2^l apart. ``bit_reverse`` and then the layers from 0 up are ``fft``,
    or with ``inverse`` n times ``ifft``.
    """
    values = adopt(x)
    check_out(values._layout, "x")
    run(_plan, (operator.index(layer), bool(inverse)), (values,), values, stream)
    return x


def _check(x: View, layer: int) -> None:
    if x.dtype.kind != "c":
        raise TypeError(f"x has dtype {x.dtype}; convert it to complex64 or complex128")
    if not x.shape or x.shape[-1].bit_count() != 1:
        raise ValueError(f"x has shape {x.shape}; its last axis must be a power of two long")
    count = x.shape[-1].bit_length() - 1
    if not 0 <= layer < count:
        raise ValueError(
            f"there is no layer {layer}: a length of {x.shape[-1]} has {count}, numbered from 0"
        )


def _plan(builder: Builder, parameters: tuple[int, bool]) -> None:
    (source,), (layer, inverse) = builder.inputs, parameters
    _check(source, layer)
    target = builder.result(source.shape, source.dtype)
    if not target.size:
        return
    x, axis = target if target.is_aligned() else staged(builder, target), len(target.shape) - 1
    blocks, grid, loops = sweep(x, x, axis, x.shape[axis] // 2, interleaved_lines(x, axis))
    kernel = Kernel(butterflies, (x.dtype.name, len(loops)), THREADS)
    form = (layer, x.strides[axis], 1 if inverse else -1)
    builder.steps.append(Launch(kernel, blocks, (x,), (form, grid, loops)))
    add_copy(builder, x, target)


@device_function
def _upper_offset(k: int, layer: int, stride: int) -> int:
    """Where butterfly ``k`` has its first item."""
    return (k + (k >> layer << layer)) * stride


def butterflies(dtype: str, table_length: int) -> Callable[..., None]:
    item = storage(dtype)
    real = item.underlying_float

    def fft_layer(values: int, form: Any, grid: Any, loops: Any) -> None:
        upper, lower = cuda.local.array(PER_THREAD, item), cuda.local.array(PER_THREAD, item)
        layer, stride, sign = form
        line, _, first, stop, spacing = find_line(grid, loops)
        apart, unit = stride << layer, real(sign) / real(1 << layer)
        for j in range(PER_THREAD):
            k = first + j * spacing
            if k < stop:
                at = values + line + _upper_offset(k, layer, stride)
                _load(upper, j, at)
                _load(lower, j, at + apart)
        for j in range(PER_THREAD):
            k = first + j * spacing
            if k < stop:
                at = values + line + _upper_offset(k, layer, stride)
                turned = complex_product(lower[j], half_turns(real(k & (1 << layer) - 1) * unit))
                upper[j], lower[j] = upper[j] + turned, upper[j] - turned
                _store(at, upper, j)
                _store(at + apart, lower, j)

    return fft_layer
