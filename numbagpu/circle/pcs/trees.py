"""Merkle trees of columns that stay on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.transfer.download import to_host
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.circle.pcs import hashing
from numbagpu.circle.pcs.gathering import Request, fetch
from numbagpu.core.pcs import arguments
from numbagpu.core.pcs.merkle import EMPTY_ROOT, BaseTree, Indices, Words
from numbagpu.core.pcs.shapes import TreeShape, lifted, tree_shape
from numbagpu.ops.copies import copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.runtime.memory.operands import check_device
from numbagpu.runtime.streams.stream import Stream

__all__ = ["MerkleTree"]


def stream_for(arrays: Sequence[Any], stream: Any) -> Stream:
    """Choose the stream, and refuse arrays of another device."""
    chosen = choose_stream(stream, arrays[0]._stream if arrays else None)
    chosen.refuse_capture("waiting for a root or a proof")
    for array in arrays:
        check_device(array._layout, chosen.device)
    return chosen


class Tree(BaseTree):
    """A tree of arrays whose columns are contiguous. It keeps them, for its openings."""

    def __init__(
        self, arrays: list[Any], shape: TreeShape, is_reduced: bool, stream: Stream
    ) -> None:
        self._arrays, self._shape, self.root = tuple(arrays), shape, EMPTY_ROOT
        self._log_sizes = np.array(shape.log_sizes, np.int64)
        starts = (x._address + x.strides[0] * np.arange(arguments.column_count(x)) for x in arrays)
        self._starts = np.concatenate([np.empty(0, np.int64), *starts])
        if not shape.log_sizes:
            return
        order = np.argsort(self._log_sizes, kind="stable")
        form = hashing.stages_of(sorted(shape.log_sizes)), shape.height, is_reduced
        filled = np.concatenate([order, order[[-1] * (-len(order) % hashing.BLOCK_WORDS)]])
        table = to_device(np.stack([self._starts, self._log_sizes], 1)[filled], stream=stream)
        self._heap: Any = run(hashing.plan_tree, form, (table, *arrays), None, stream)
        self.root = to_host(self._heap[1], stream=stream).tobytes()

    def _values(self, positions: Indices) -> Request:
        offsets = 4 * lifted(positions, self.height, np.arange(self.height + 1)[:, None])
        return Request(self._arrays, self._starts[:, None] + offsets[self._log_sizes], 0)

    def _nodes(self, numbers: Indices) -> Request:
        if not self.height:
            return Request((), numbers, 3)
        return Request((self._heap,), self._heap._address + 32 * numbers, 3)

    def _fetch(self, requests: Sequence[Request], stream: Any) -> list[Words]:
        return fetch(requests, stream_for([self._heap] if self.height else [], stream))


class MerkleTree(Tree):
    """The BLAKE2s tree of some columns as they are, with no extension. It waits for the root.

    Leaf j is the hash of word j of each column, shortest column first. A column that is shorter
    than the tree repeats its pairs of words. The tree refers to the columns, so do not change them
    before the last ``open``.

    Parameters
    ----------
    columns : CUDA array or list of them
        uint32 or int32 words, which count as their residues. An array has shape (count, 2^n) or is
        one column, and n may differ from array to array.
    height : int, optional
        The tree has 2^height leaves, by default as many as the longest column has words.
    stream : stream, optional
        Where the work is queued, by default on the first array's stream.

    Attributes
    ----------
    root : bytes
        The hash that commits to all the columns.

    Raises
    ------
    TypeError
        If an array is in the wrong memory or has the wrong dtype.
    ValueError
        If a length is no power of two, or the height is too low.

    Examples
    --------
    >>> tree = ng.circle.pcs.MerkleTree(ng.to_device(np.uint32([[1, 2, 3, 4], [5, 6, 7, 8]])))
    >>> tree.height, len(tree.root)
    (2, 32)
    """

    def __init__(self, columns: Any, height: int | None = None, *, stream: Any = None) -> None:
        arrays, log_sizes = arguments.arrays_of(columns, adopt_input)
        shape, chosen = tree_shape(log_sizes, height), stream_for(arrays, stream)
        super().__init__(
            [_with_contiguous_columns(x, chosen) for x in arrays], shape, False, chosen
        )


def _with_contiguous_columns(x: Any, stream: Stream) -> Any:
    if x.strides[-1] == x.dtype.itemsize and x._layout.view.is_aligned():
        return x
    return copy(x, out=empty(x.shape, x.dtype, stream=stream), stream=stream)
