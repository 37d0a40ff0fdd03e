"""Arrays of words as operands: their views, their words in a kernel, and ``check=True``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.arrays.transfer.download import to_host
from numbagpu.core import circle_rules as rules
from numbagpu.core.circle_rules import P
from numbagpu.core.layout import (
    Axis,
    Ints,
    View,
    alignment,
    axes_of,
    coalesce,
    dense_strides,
    is_c_contiguous,
)
from numbagpu.jit.intrinsics.access import WIDEST, loader, store_least, storer
from numbagpu.jit.intrinsics.indexing import block_index, locate, loop_table, thread_index
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.ops.steps import add_fill, staged
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES, Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.runtime.memory.operands import check_device, check_out

WORD = np.dtype(np.uint32)
_THREADS, _PER_THREAD = 256, 8
_load, _load_value, _store_value = loader(1), loader(4), storer(4)


@device_function
def word_at(address: int) -> Any:
    word = cuda.local.array(1, types.uint32)
    _load(word, 0, address)
    return word[0]


@device_function
def value_at(address: int) -> Any:
    """Four words, which are aligned to 16 bytes."""
    value = cuda.local.array(4, types.uint32)
    _load_value(value, 0, address)
    return value[0], value[1], value[2], value[3]


@device_function
def put_value(address: int, value: Any) -> None:
    words = cuda.local.array(4, types.uint32)
    words[0], words[1], words[2], words[3] = value
    _store_value(address, words, 0)


def log_length(view: View) -> int:
    return view.shape[-1].bit_length() - 1


def result(builder: Builder, shape: Ints, like: View) -> View:
    """``out``, or a new array of the input's dtype."""
    if builder.out is not None:
        rules.check_out("out", builder.out.shape, builder.out.dtype, shape)
    return builder.result(shape, like.dtype)


def check_outputs(source: Any, stream: Any, **outputs: tuple[Any, Ints]) -> None:
    """Refuses what ``run`` would, for a call that launches something before it gets there.

    Each output is an array or None, with the shape that it must have.
    """
    device = choose_stream(stream, source._stream).device
    check_device(source._layout, device)
    for name, (out, shape) in outputs.items():
        if out is not None:
            target = adopt(out)
            check_device(target._layout, device)
            check_out(target._layout, name)
            rules.check_out(name, target.shape, target.dtype, shape)


def is_dense(view: View) -> bool:
    """Whether it is one run of words in C order, aligned for the widest accesses."""
    return alignment(view.start) == WIDEST and is_c_contiguous(view.shape, view.strides, 4)


def columns_of(*views: View) -> list[Axis]:
    """The fewest loops over the columns of views whose leading axes agree."""
    return coalesce(axes_of(*views)[:-1])


def is_aligned_to(view: View, nbytes: int) -> bool:
    """Whether each column is one run of words that starts at a multiple of ``nbytes``."""
    strides = [axis.strides[0] for axis in columns_of(view)]
    return view.strides[-1] == 4 and alignment(view.start, *strides) >= nbytes


def check_words(name: str, x: Any, stream: Any) -> None:
    """Waits, and raises if ``x``, an ``Array`` of words, has a word above P."""
    first = int(to_host(run(_plan_search, None, (x,), None, stream), stream=stream))
    if first < x.size:
        index = tuple(map(int, np.unravel_index(first, x.shape)))
        word = to_host(x[(*index, ...)], stream=stream).view(WORD)
        raise rules.word_above_p(name, int(word), index)


def _plan_search(builder: Builder, _: None) -> None:
    (x,) = builder.inputs
    first = builder.result((), np.dtype(np.uint64))
    add_fill(builder, first, b"\xff" * SCALAR_BYTES)
    if x.size:
        x = x if x.is_aligned() else staged(builder, x)
        strides = zip(dense_strides(x.shape, 1), x.strides, strict=True)
        loops = loop_table(coalesce(map(Axis, x.shape, strides)))
        kernel = Kernel(search, (len(loops),), _THREADS)
        blocks = -(-x.size // (_THREADS * _PER_THREAD))
        builder.steps.append(Launch(kernel, blocks, (x, first), (x.size, loops)))


def search(table_length: int) -> Callable[..., None]:
    """``loops`` give a word's number in C order, and its offset."""

    def find_large_word(source: int, first: int, count: int, loops: Any) -> None:
        words = cuda.local.array(_PER_THREAD, types.uint32)
        start = block_index() * _THREADS * _PER_THREAD + thread_index()
        for k in range(_PER_THREAD):
            _load(words, k, source + locate(min(start + k * _THREADS, count - 1), loops)[1])
        for k in range(_PER_THREAD):
            if words[k] > P:
                store_least(first, locate(min(start + k * _THREADS, count - 1), loops)[0])

    return find_large_word
