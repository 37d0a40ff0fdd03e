"""Decodes parts on the host's threads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from numbagpu.core.layout import View, as_dtype
from numbagpu.htj2k.blockcoder.host import decode_blocks
from numbagpu.htj2k.limits import Limits
from numbagpu.htj2k.pipeline.compiling import prepare
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import ALIGNMENT, ARENA_MARGIN, Part, aligned, cut
from numbagpu.htj2k.pipeline.placement import Form, Places, check_out
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.transform.work import Reconstruction

_SAMPLES_A_THREAD = 1 << 20  # In a part. More would only push the arena out of the caches.
_SAMPLES_A_TASK = 1 << 16  # At least, when decoding blocks.
_TASKS_A_THREAD = 8  # Blocks differ in cost, so threads need something to even it out with.
_MOST_KEPT_BYTES = 32 << 20

_idle_memory: list[np.ndarray[Any, Any]] = []


class HostEngine:
    def __init__(self, out: Any) -> None:
        self.described = None if out is None else _describe_out(out)
        self._memory = np.empty(0, np.uint8)
        prepare(None)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        with contextlib.suppress(IndexError):
            self._memory = _idle_memory.pop()
        yield
        if self._memory.size <= _MOST_KEPT_BYTES and not _idle_memory:
            _idle_memory.append(self._memory)

    def allocate(self, forms: list[Form]) -> tuple[list[Any], list[int]]:
        arrays = [np.empty(form.shape, form.dtype) for form in forms]
        return arrays, [array.ctypes.data for array in arrays]

    def cut(self, load: Load, limits: Limits) -> Iterator[tuple[int, int]]:
        budget = limits.host_bytes
        return cut(load, _SAMPLES_A_THREAD * map_tasks.threads, budget, budget)

    def part(self, load: Load, first: int, stop: int) -> Part:
        return Part(load, first, stop)

    def decode(self, part: Part, places: Places) -> None:
        part.parse_in_place()
        blocks, _held = part.blocks_in_memory()
        if not part.is_worth_decoding():
            return
        load, tables = part.load, part.tables
        work = Reconstruction(load.headers, load.outputs, tables, part.first, part.stop, *places)
        arena_bytes = aligned(4 * tables.arena_words + ARENA_MARGIN)
        arena = self._reserve(arena_bytes + work.scratch_bytes)
        part.statuses = decode_on_threads(blocks, arena, tables.arena_words)
        work.run_on_host(arena, arena + arena_bytes, map_tasks)

    def _reserve(self, nbytes: int) -> int:
        """Parts share their memory, and small calls pass it on, which spares the page faults."""
        if self._memory.size < nbytes + ALIGNMENT:
            del self._memory
            self._memory = np.empty(nbytes + ALIGNMENT, np.uint8)
        return aligned(self._memory.ctypes.data)


def _describe_out(out: Any) -> tuple[int, View]:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"with device='cpu', out must be a NumPy array, not {type(out).__name__}")
    address = out.ctypes.data
    view = View(out.shape, out.strides, as_dtype(out.dtype), phase=address)
    check_out(view, out.flags.writeable)
    return address, view


def decode_on_threads(blocks: np.ndarray[Any, Any], arena: int, words: int) -> np.ndarray[Any, Any]:
    statuses = np.zeros(blocks.size, np.uint8)
    most = 1 if map_tasks.threads == 1 else map_tasks.threads * _TASKS_A_THREAD
    tasks = min(most, blocks.size, 1 + words // _SAMPLES_A_TASK)

    def decode(task: int) -> None:
        rows = slice(blocks.size * task // tasks, blocks.size * (task + 1) // tasks)
        decode_blocks(blocks[rows], 0, arena, statuses[rows])

    map_tasks(decode, tasks)
    return statuses
