"""``fft_layer``: one layer of butterflies in one pass over device memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.arrays import Out
from numbagpu.circle import operands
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

__all__ = ["fft_layer"]

_THREADS, _PER_THREAD = 256, 4
_load, _store = loader(1), storer(1)


def fft_layer(
    values: Out, layer: int, twiddles: Any, *, inverse: bool = False, stream: Any = None
) -> Out:
    """Do one layer of the circle FFT's butterflies, in place.

    ``evaluate`` is the layers from the last down to 0. ``interpolate`` is their inverses from 0
    up, and then a division by N.

    Parameters
    ----------
    values : CUDA array
        uint32 or int32, of shape (..., N), with any strides. N is a power of two, from 2 to 2^30.
    layer : int
        From 0 to log2(N) - 1. Layer l pairs each word a with the word d that lies 2^l after it.
    twiddles : CUDA array
        The N / 2^(layer + 1) factors w, from the function ``twiddles`` with the same ``inverse``.
    inverse : bool, default False
        Whether (a, d) becomes (a + d, (a - d) w), rather than (a + w d, a - w d).
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``values``, which now holds residues.

    Raises
    ------
    TypeError
        If an array is on the host, or is neither uint32 nor int32.
    ValueError
        If a shape or ``layer`` is wrong, or ``values`` is read-only or overlaps itself.

    Examples
    --------
    >>> x, w = ng.to_device(np.array([10, 2], "uint32")), ng.to_device(np.array([3], "uint32"))
    >>> ng.to_host(ng.circle.fft_layer(x, 0, w)).tolist()
    [16, 4]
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
    loops, pairs = loop_table(operands.columns_of(x, x)), x.size // 2
    kernel = Kernel(butterflies, (inverse, len(loops)), _THREADS)
    constants = ((log_n, layer, x.strides[-1], twiddles.strides[0]), pairs, loops)
    blocks = -(-pairs // (_THREADS * _PER_THREAD))
    builder.steps.append(Launch(kernel, blocks, (x, twiddles), constants))
    if x is not target:
        add_copy(builder, x, target)


@device_function
def _place(pair: int, form: Any, loops: Any) -> tuple[int, int]:
    """The offsets of a butterfly's first word and of its twiddle."""
    log_n, layer, stride, twiddle_stride = form
    within = pair & (1 << log_n - 1) - 1
    position, twiddle = within + (within >> layer << layer), within >> layer
    return locate(pair >> log_n - 1, loops)[0] + position * stride, twiddle * twiddle_stride


def butterflies(inverse: bool, table_length: int) -> Callable[..., None]:
    combine = inverse_butterfly if inverse else butterfly

    def circle_layer(values: int, twiddles: int, form: Any, pairs: int, loops: Any) -> None:
        a = cuda.local.array(_PER_THREAD, types.uint32)
        d = cuda.local.array(_PER_THREAD, types.uint32)
        w = cuda.local.array(_PER_THREAD, types.uint32)
        at = cuda.local.array(_PER_THREAD, types.int64)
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
