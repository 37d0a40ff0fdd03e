"""The search for a proof of work."""

from __future__ import annotations

import struct
from collections.abc import Callable

import numpy as np

from numbagpu.arrays.transfer.download import to_host
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.circle.blake2s import compress, initialize
from numbagpu.circle.operands import word_at
from numbagpu.core.pcs.channel import NONCE_LOW_BITS
from numbagpu.jit.intrinsics.access import store_least
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.language import cuda, types
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.dispatch.launcher import Kernel, launch
from numbagpu.runtime.streams.stream import Stream

_THREADS, _PER_THREAD = 256, 4
_PER_BLOCK = _THREADS * _PER_THREAD
# A launch tries four times the expected number, and takes no longer than a few milliseconds.
_SPARE_BITS, _MOST_BITS = 2, 26


def grind(seed: bytes, bits: int, stream: Stream) -> int:
    """The number of the first valid candidate, whichever thread finds one first."""
    count = max(1 << min(bits + _SPARE_BITS, _MOST_BITS), _PER_BLOCK)
    found, kernel = (
        to_device(np.array(count, np.int64), stream=stream),
        Kernel(search, (), _THREADS),
    )
    words, first = (found._address, (1 << bits) - 1, *struct.unpack("<4q", seed)), 0
    while True:
        with queueing(stream, writes=(found,)):
            launch(kernel, stream, count // _PER_BLOCK, first, *words)
        if (offset := int(to_host(found, stream=stream))) < count:
            return first + offset
        first += count


def search() -> Callable[..., None]:
    def try_nonces(first: int, found: int, mask: int, a: int, b: int, c: int, d: int) -> None:
        state, block = cuda.local.array(8, types.uint32), cuda.local.array(16, types.uint32)
        start, seed = block_index() * _PER_BLOCK + thread_index(), (a, b, c, d)
        if word_at(found) < start:  # Nothing here could be the first.
            return
        for k in range(4):
            block[2 * k], block[2 * k + 1] = seed[k], seed[k] >> 32
            block[8 + k] = block[12 + k] = 0
        for offset in range(start, start + _PER_BLOCK, _THREADS):
            block[8] = first + offset & (1 << NONCE_LOW_BITS) - 1
            block[9] = first + offset >> NONCE_LOW_BITS
            initialize(state)
            compress(state, block, 40, True)
            if not state[0] & mask:
                store_least(found, offset)

    return try_nonces
