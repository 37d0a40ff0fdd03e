"""``layer``: one radix-2 layer of butterflies in one pass over device memory."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import View
from numbagpu.fft.row_grid import PER_THREAD, THREADS, find_row, grid_over, interleaved_rows
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.conversions import complex_product, storage
from numbagpu.jit.intrinsics.instructions import half_turns
from numbagpu.jit.language import cuda, device_function
from numbagpu.ops.steps import add_copy, staged
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.memory.operands import check_out

__all__ = ["layer"]

_load, _store = loader(1), storer(1)


def layer(x: Out, layer: int, *, inverse: bool = False, stream: Any = None) -> Out:
    """Does one layer of radix-2 butterflies, in place along the last axis.

    `numbagpu.bit_reverse` and then the layers from 0 up are `fft`, or with `inverse` ``n`` times
    `ifft`.

    Parameters
    ----------
    x : CUDA array
        Writeable, complex64 or complex128, at any strides. Its last axis is a power of two long.
    layer : int
        From 0 to ``log2(n) - 1``. Layer ``l`` pairs the items ``2**l`` apart.
    inverse : bool, default False
        Whether the twiddles are conjugated.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `x` itself.

    Raises
    ------
    TypeError
        If `x` is not complex, or is on the host.
    ValueError
        If `x` is read-only or broadcast, its length is no power of two, or it has no such layer.

    Examples
    --------
    >>> x = ng.to_device(np.complex64([1, 2, 3, 5]))
    >>> ng.to_host(ng.fft.layer(x, 0)).real.tolist()
    [3.0, -1.0, 8.0, -2.0]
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
    blocks, grid, loops = grid_over(x, x, axis, x.shape[axis] // 2, interleaved_rows(x, axis))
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
        row, _, first, stop, spacing = find_row(grid, loops)
        apart, unit = stride << layer, real(sign) / real(1 << layer)
        for j in range(PER_THREAD):
            k = first + j * spacing
            if k < stop:
                at = values + row + _upper_offset(k, layer, stride)
                _load(upper, j, at)
                _load(lower, j, at + apart)
        for j in range(PER_THREAD):
            k = first + j * spacing
            if k < stop:
                at = values + row + _upper_offset(k, layer, stride)
                turned = complex_product(lower[j], half_turns(real(k & (1 << layer) - 1) * unit))
                upper[j], lower[j] = upper[j] + turned, upper[j] - turned
                _store(at, upper, j)
                _store(at + apart, lower, j)

    return fft_layer
