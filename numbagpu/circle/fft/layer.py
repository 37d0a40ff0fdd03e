"""``fft_layer``: one layer of butterflies in one pass over device memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.arrays import Out
from numbagpu.circle import words
from numbagpu.circle.field import butterfly, inverse_butterfly, m31_reduce
from numbagpu.core import circle_rules as rules
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.indexing import block_index, locate, loop_table, thread_index
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.ops.steps import add_copy, dense_copy, staged
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap
from numbagpu.runtime.memory.operands import check_out

_THREADS, _PER_THREAD = 256, 4
_load, _store = loader(1), storer(1)


def fft_layer(
    values: Out, layer: int, twiddles: Any, *, inverse: bool = False, stream: Any = None
) -> Out:
    """Does one layer's butterflies in place, and returns ``values``.

    Layer ``l`` pairs words 2^l apart. ``evaluate`` is the layers from the last down to 0.
    ``interpolate`` is their inverses from 0 up, given reciprocal twiddles, and then 1/N.
    """
    x = adopt(values)
    check_out(x._layout, "values")
    run(_plan, (rules.integer("layer", layer), bool(inverse)), (x, twiddles), x, stream)
    return values


def _plan(builder: Builder, parameters: tuple[int, bool]) -> None:
    (source, twiddles), (layer, inverse) = builder.inputs, parameters
    log_n = rules.column_log_size("values", source.shape, source.dtype)
    rules.check_twiddles(twiddles.shape, twiddles.dtype, log_n, rules.layer_number(log_n, layer))
    target = builder.result(source.shape, source.dtype)
    if not target.size:
        return
    if not twiddles.is_aligned() or builder.overlap(twiddles, target) is not Overlap.NONE:
        twiddles = staged(builder, twiddles)
    x = target if target.is_aligned() else dense_copy(builder, target)
    loops, pairs = loop_table(words.columns_of(x, x)), x.size // 2
    kernel = Kernel(butterflies, (inverse, len(loops)), _THREADS)
    constants = ((log_n, layer, x.strides[-1], twiddles.strides[0]), pairs, loops)
    builder.steps.append(
        Launch(kernel, -(-pairs // (_THREADS * _PER_THREAD)), (x, twiddles), constants)
    )
    if x is not target:
        add_copy(builder, x, target)


@device_function
def _place(pair: int, form: Any, loops: Any) -> tuple[int, int]:
    """The offsets of a butterfly's first word and of its twiddle."""
    log_n, layer, stride, twiddle_stride = form
    within = pair & (1 << log_n - 1) - 1
    position = within + (within >> layer << layer)
    return locate(pair >> log_n - 1, loops)[0] + position * stride, (
        within >> layer
    ) * twiddle_stride


def butterflies(inverse: bool, table_length: int) -> Callable[..., None]:
    combine = inverse_butterfly if inverse else butterfly

    def circle_layer(values: int, twiddles: int, form: Any, pairs: int, loops: Any) -> None:
        a, d = (
            cuda.local.array(_PER_THREAD, types.uint32),
            cuda.local.array(_PER_THREAD, types.uint32),
        )
        w, at = (
            cuda.local.array(_PER_THREAD, types.uint32),
            cuda.local.array(_PER_THREAD, types.int64),
        )
        first, apart = block_index() * _THREADS * _PER_THREAD + thread_index(), form[2] << form[1]
        for k in range(_PER_THREAD):
            if first + k * _THREADS < pairs:
                at[k], twiddle_offset = _place(first + k * _THREADS, form, loops)
                _load(a, k, values + at[k])
                _load(d, k, values + at[k] + apart)
                _load(w, k, twiddles + twiddle_offset)
        for k in range(_PER_THREAD):
            if first + k * _THREADS < pairs:
                a[k], d[k] = combine(m31_reduce(a[k]), m31_reduce(d[k]), m31_reduce(w[k]))
                _store(values + at[k], a, k)
                _store(values + at[k] + apart, d, k)

    return circle_layer
