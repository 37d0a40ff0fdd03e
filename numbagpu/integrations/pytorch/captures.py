"""Brings PyTorch's own operations into a capture that numbagpu has begun."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from numbagpu.runtime.dispatch.frameworks import Framework
from numbagpu.runtime.dispatch.stream_choice import current_stream, refuse_outside
from numbagpu.runtime.streams.device_waits import captures_of

_released: list[object] = []  # The pools of graphs that have gone, whose memory is still cached.


class _Pool:
    """Memory that PyTorch lends to one graph alone, as it does to a graph of its own.

    ``torch.cuda.MemPool`` would abort the process if it were dropped while any pool is in use.
    """

    def __init__(self, ordinal: int) -> None:
        self._name = ordinal, torch.cuda.graph_pool_handle()
        torch._C._cuda_beginAllocateCurrentThreadToPool(*self._name)
        torch._C._cuda_endAllocateToPool(*self._name)
        weakref.finalize(self, _release, *self._name).atexit = False

    @contextlib.contextmanager
    def lending(self) -> Iterator[None]:
        torch._C._cuda_beginAllocateCurrentThreadToPool(*self._name)
        try:
            yield
        finally:
            torch._C._cuda_endAllocateToPool(*self._name)
            torch._C._cuda_releasePool(*self._name)


def _release(ordinal: int, pool: Any) -> None:
    torch._C._cuda_releasePool(ordinal, pool)
    _released.append(pool)


class _CaptureMode(TorchDispatchMode):  # type: ignore[misc]
    """Sees each operation of this thread, so that the graph keeps and orders its tensors."""

    def __init__(self, capture: Any, framework: Framework) -> None:
        super().__init__()
        self._capture, self._framework = capture, framework
        self._pool: _Pool | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else the first operation would import the compiler, for seconds.

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, capture = kwargs or {}, self._capture
        operands = list(_operands(function, args, kwargs))
        places = [kwargs.get("device"), *(x.device for x, _ in operands)]
        if function.is_view or not any(place and place.type == "cuda" for place in places):
            return function(*args, **kwargs)
        stream = current_stream(self._framework.current, capture.device)
        if stream not in capture.streams.values():
            if "empty" not in function.__name__:
                refuse_outside(capture.stream)
            return function(*args, **kwargs)
        for x, is_written in operands:
            self._note(x, is_written)
        if self._pool is None:
            self._pool = _Pool(capture.device.ordinal)
            capture.keep(self._pool)
        with self._pool.lending():
            result = function(*args, **kwargs)
        given = {x.untyped_storage().data_ptr() for x, _ in operands if _is_dense(x)}
        for x in filter(_is_dense, tree_leaves(result)):
            if (storage := x.untyped_storage()).data_ptr() not in given:
                current = self._framework.stream(capture.device)
                capture.note_private(storage.data_ptr(), storage.nbytes(), current)
        return result

    def _note(self, x: Any, is_written: bool) -> None:
        capture = self._capture
        try:
            array = self._framework.adopt(x)
        except (TypeError, ValueError):  # It is on the host, or of a kind that we cannot read.
            capture.keep(x)
            capture.note_library(self._framework.stream(capture.device))
        else:
            capture.note_operand(array, is_written)


def _is_dense(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_cuda and x.layout is torch.strided


def _operands(function: Any, args: Any, kwargs: Any) -> Iterator[tuple[Any, bool]]:
    """Each tensor, and whether the operation writes it."""
    for place, parameter in enumerate(function._schema.arguments):
        value = args[place] if place < len(args) else kwargs.get(parameter.name)
        is_written = bool(parameter.alias_info and parameter.alias_info.is_write)
        yield from ((x, is_written) for x in tree_leaves(value) if isinstance(x, torch.Tensor))


@contextlib.contextmanager
def joining(capture: Any, framework: Framework) -> Iterator[None]:
    if _released:  # PyTorch cannot free them once it needs them, in the capture.
        with captures_of(capture.device).held_off() as is_clear:
            if is_clear:
                _released.clear()
                torch.cuda.empty_cache()
    stream = torch.cuda.ExternalStream(capture.stream.handle, capture.device.ordinal)
    # Compiled code would hide its tensors, and the compiler would give up on it for good.
    is_compiling = "torch._dynamo" in sys.modules
    eager = torch.compiler.set_stance("force_eager") if is_compiling else contextlib.nullcontext()
    with eager, torch.cuda.stream(stream), _CaptureMode(capture, framework):
        yield
