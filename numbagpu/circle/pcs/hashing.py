"""The kernels that hash a tree's leaves and nodes. A tree lies as a heap: row k is node k."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from numbagpu.circle.blake2s import compress, initialize
from numbagpu.circle.field import m31_reduce
from numbagpu.circle.operands import WORD, word_at
from numbagpu.core.layout import View
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.jit.straight_line import Int64, UInt32, straight_line
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

Stages = tuple[tuple[int, int], ...]
BLOCK_WORDS = 16
_LEAF_THREADS = 128
_NODE_BITS = 8
_NODE_THREADS, _SHARED_WORDS = 1 << _NODE_BITS, 8 << _NODE_BITS
# A block's last five levels leave lanes idle, which matters only while the device is full.
_LEVELS_OF_WHOLE_WARPS, _LOG_FULL = 4, 18
_load_one, _load_two, _load_four, _store_four = loader(1), loader(2), loader(4), storer(4)


def stages_of(log_sizes: Sequence[int]) -> Stages:
    """For sorted columns, each run of blocks whose longest columns are alike: their log size, and
    the number of columns up to its end. A run is hashed at that size, and only then lifted."""
    ends = [*range(BLOCK_WORDS, len(log_sizes), BLOCK_WORDS), len(log_sizes)]
    return tuple({log_sizes[end - 1]: end for end in ends}.items())


def plan_tree(builder: Builder, form: tuple[Stages, int, bool]) -> None:
    """The first input has each sorted column's address and log size, filled to whole blocks."""
    stages, height, is_reduced = form
    nodes = builder.result((2 << height, 8), WORD)
    add_leaves(builder, builder.inputs[0], stages, level(nodes, height), is_reduced)
    add_nodes(builder, level(nodes, height), BLOCK_WORDS, nodes, height - 1)


def add_leaves(
    builder: Builder, table: View, stages: Stages, hashes: View, is_reduced: bool
) -> None:
    height, total = hashes.shape[0].bit_length() - 1, stages[-1][1]
    if stages[-1][0] < height:
        stages += ((height, total),)
    # So many blocks spill a few words, yet measure 8% quicker than eight.
    states, kernel = hashes, Kernel(leaves, (is_reduced,), _LEAF_THREADS, resident=12)
    for (log_before, first), (log_size, end) in itertools.pairwise([(0, 0), *stages]):
        target = hashes if log_size == height else builder.temporary((1 << log_size, 8), WORD)
        blocks, constants = -(-(1 << log_size) // _LEAF_THREADS), (first, end, total)
        views = table, states, target
        builder.steps.append(Launch(kernel, blocks, views, (log_before, log_size, *constants)))
        states = target


def level(nodes: View, depth: int) -> View:
    return nodes.narrow(0, 1 << depth, 2 << depth)


def add_nodes(builder: Builder, messages: View, words: int, nodes: View, depth: int) -> None:
    """Hashes messages of 4 or 16 words to the nodes at ``depth``, and those up to the root."""
    kernel = Kernel(subtrees, (), _NODE_THREADS)
    while True:
        levels = _LEVELS_OF_WHOLE_WARPS if depth >= _LOG_FULL else min(depth, _NODE_BITS) + 1
        blocks = 1 << max(depth - _NODE_BITS, 0)
        builder.steps.append(Launch(kernel, blocks, (messages, nodes), (words, depth, levels)))
        if (depth := depth - levels) < 0:
            return
        messages, words = level(nodes, depth + 1), BLOCK_WORDS


@device_function
def load_hash(words: Any, address: int) -> None:
    _load_four(words, 0, address)
    _load_four(words, 1, address + 16)


@device_function
def store_hash(address: int, words: Any) -> None:
    _store_four(address, words, 0)
    _store_four(address + 16, words, 1)


@straight_line
def _lifted(position: UInt32, bits: UInt32) -> Int64:
    return Int64(position >> bits & 0xFFFFFFFE | position & 1)


def leaves(is_reduced: bool) -> Callable[..., None]:
    """A thread takes a leaf's columns from ``first`` to ``end``, after the states before them."""

    def hash_leaves(
        table: int, states: int, target: int,
        log_before: int, log_size: int, first: int, end: int, total: int,
    ) -> None:  # fmt: skip
        state, block = cuda.local.array(8, types.uint32), cuda.local.array(16, types.uint32)
        column = cuda.local.array(2, types.int64)
        leaf = block_index() * _LEAF_THREADS + thread_index()
        if leaf >> log_size:
            return
        initialize(state)
        if first:
            load_hash(state, states + 32 * _lifted(leaf, log_size - log_before))
        for start in range(first, end, BLOCK_WORDS):
            entries = table + 16 * start
            # The hash leaves no integer instructions to spare for lifting and filling.
            if start + BLOCK_WORDS <= total and word_at(entries + 8) == log_size:
                for k in range(BLOCK_WORDS):
                    _load_one(column, 0, entries + 16 * k)
                    _load_one(block, k, column[0] + 4 * leaf)
            else:
                for k in range(BLOCK_WORDS):
                    _load_two(column, 0, entries + 16 * k)
                    word = word_at(column[0] + 4 * _lifted(leaf, log_size - column[1]))
                    block[k] = word if start + k < total else 0
            if not is_reduced:
                for k in range(BLOCK_WORDS):
                    block[k] = m31_reduce(block[k])
            taken = min(start + BLOCK_WORDS, total)
            compress(state, block, types.uint32(4 * taken), taken == total)
        store_hash(target + 32 * leaf, state)

    return hash_leaves


def subtrees() -> Callable[..., None]:
    """A thread hashes a message, and its block goes on for ``levels`` in all."""

    def hash_subtrees(messages: int, nodes: int, words: int, depth: int, levels: int) -> None:
        state, block = cuda.local.array(8, types.uint32), cuda.local.array(16, types.uint32)
        below = cuda.shared.array(_SHARED_WORDS, types.uint32)
        thread, first = thread_index(), block_index() * _NODE_THREADS
        active, node = min(1 << depth, _NODE_THREADS), (1 << depth) + first
        for k in range(16):
            block[k] = 0
        if thread < active:
            for k in range(4):
                if 4 * k < words:
                    _load_four(block, k, messages + 4 * words * (first + thread) + 16 * k)
        for _ in range(levels):
            if thread < active:
                initialize(state)
                compress(state, block, types.uint32(4 * words), True)
                store_hash(nodes + 32 * (node + thread), state)
            cuda.syncthreads()
            if thread < active:
                for k in range(8):
                    below[k * _NODE_THREADS + thread] = state[k]
            cuda.syncthreads()
            active, node, words = active >> 1, node >> 1, BLOCK_WORDS
            if thread < active:
                for k in range(16):
                    block[k] = below[(k & 7) * _NODE_THREADS + 2 * thread + (k >> 3)]

    return hash_subtrees
