"""Brings scattered words of many arrays to the host, with one transfer each way."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.transfer.download import to_host
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.circle.operands import WORD, word_at
from numbagpu.core.pcs.merkle import Indices, Words
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.language import cuda, types
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.dispatch.launcher import Kernel, launch
from numbagpu.runtime.streams.stream import Stream

_THREADS = 256
_load, _store = loader(1), storer(1)


class Request(NamedTuple):
    """2^log_words words at each address, all within ``arrays``. Single words keep the shape."""

    arrays: Sequence[Any]
    addresses: Indices
    log_words: int


def fetch(requests: Sequence[Request], stream: Stream) -> list[Words]:
    ordered = sorted(requests, key=lambda request: request.log_words)
    sizes = [request.addresses.size << request.log_words for request in ordered]
    table = to_device(np.concatenate([x.addresses.ravel() for x in ordered]), stream=stream)
    result, kernel = empty(sum(sizes), WORD, stream=stream), Kernel(gather, (), _THREADS)
    source, target = table._address, result._address
    with queueing(stream, [table, *(x for each in requests for x in each.arrays)], [result]):
        for log_words, alike in itertools.groupby(ordered, lambda request: request.log_words):
            if words := sum(request.addresses.size for request in alike) << log_words:
                launch(kernel, stream, -(-words // _THREADS), source, target, words, log_words)
            source, target = source + 8 * (words >> log_words), target + 4 * words
    found, ends = to_host(result, stream=stream), itertools.accumulate(sizes)
    parts = {id(x): found[end - n : end] for x, n, end in zip(ordered, sizes, ends, strict=True)}
    return [
        parts[id(x)].reshape((-1, 1 << x.log_words) if x.log_words else x.addresses.shape)
        for x in requests
    ]


def gather() -> Callable[..., None]:
    def gather_words(table: int, target: int, count: int, log_words: int) -> None:
        address, word = cuda.local.array(1, types.int64), cuda.local.array(1, types.uint32)
        index = block_index() * _THREADS + thread_index()
        if index < count:
            _load(address, 0, table + 8 * (index >> log_words))
            word[0] = word_at(address[0] + 4 * (index & (1 << log_words) - 1))
            _store(target + 4 * index, word, 0)

    return gather_words
