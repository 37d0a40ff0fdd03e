"""Decides where each output's samples go: into an array of its own, or into one for them all."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple, Protocol

import numpy as np

from numbagpu.core.layout import DType, Ints, View, dense_strides
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.transform.outputs import DTYPES


class Form(NamedTuple):
    """A dense array. ``steps`` are its strides for rows, columns and channels."""

    shape: Ints
    strides: Ints
    dtype: DType
    nbytes: int
    steps: Ints


class Places(NamedTuple):
    """The address, and the steps, of each output of a load."""

    addresses: np.ndarray[Any, Any]
    steps: np.ndarray[Any, Any]


class Allocator(Protocol):
    def allocate(self, forms: list[Form]) -> tuple[list[Any], list[int]]:
        """New arrays, and their addresses."""


def _steps(strides: Ints, layout: str, itemsize: int) -> Ints:
    if len(strides) == 2:
        return (*strides, itemsize)
    return strides if layout == "HWC" else (*strides[1:], strides[0])


def _dense(shape: Ints, dtype: DType, steps: Ints = ()) -> Form:
    strides = dense_strides(shape, dtype.itemsize)
    return Form(shape, strides, dtype, 0 if 0 in shape else shape[0] * strides[0], steps)


@functools.lru_cache(4096)
def _form(layout: str, extents: Ints, rank: int, code: int) -> Form:
    shape = extents[:2] if rank == 2 else extents if layout == "HWC" else (extents[2], *extents[:2])
    form = _dense(shape, DTYPES[code])
    return form._replace(steps=_steps(form.strides, layout, form.dtype.itemsize))


_NOTHING = _dense((0,), np.dtype(np.uint8), (0, 0, 0))


def _forms(load: Load, stop: int | None = None) -> list[Form]:
    outputs, layouts = load.outputs, itertools.repeat(load.options.layout)
    ranks, codes = outputs.ranks[:stop].tolist(), outputs.dtypes[:stop].tolist()
    return list(map(_form, layouts, map(tuple, outputs.shapes[:stop].tolist()), ranks, codes))


class Separate:
    """``result`` has an array for each image, or for each component of a raw one."""

    allocates = True

    def __init__(self) -> None:
        self.result: list[Any] = []

    def place(self, load: Load, allocator: Allocator) -> Places:
        forms, firsts = _forms(load), load.outputs.first_output
        for index in load.errors:
            for output in range(firsts[index], firsts[index + 1]):
                forms[output] = _NOTHING
        arrays, addresses = allocator.allocate(forms)
        if load.errors:
            arrays = [None if i in load.errors else arrays[firsts[i]] for i in range(load.count)]
        self.result += arrays
        steps = np.array([form.steps for form in forms], np.int64).reshape(-1, 3)
        return Places(np.array(addresses, np.int64), steps)


class Single:
    """``result`` is the one image of the call, in a new array."""

    allocates = True
    result: Any = None

    def place(self, load: Load, allocator: Allocator) -> Places:
        outputs = load.outputs
        extents = tuple(outputs.shapes.tolist()[0])
        form = _form(load.options.layout, extents, outputs.ranks.item(), outputs.dtypes.item())
        (self.result,), addresses = allocator.allocate([form])
        return Places(np.array(addresses, np.int64), np.array(form.steps, np.int64, ndmin=2))


class Stacked:
    """``result`` holds ``count`` images along its first axis, or is one image if that is None."""

    def __init__(self, count: int | None, out: Any, described: tuple[int, View] | None) -> None:
        """``described`` is the address and the form of ``out``."""
        self.result = out
        self._leading = () if count is None else (count,)
        self._described = described
        self.allocates = out is None
        self._form: Form | None = None

    def place(self, load: Load, allocator: Allocator) -> Places:
        if not self.allocates:
            self._match_dtype(load)
        form = self._common_form(load)
        shape = (*self._leading, *form.shape)
        if self._described is None:
            whole = _dense(shape, form.dtype) if self._leading else form
            (self.result,), (address,) = allocator.allocate([whole])
            self._described = address, View(shape, whole.strides, form.dtype)
        address, view = self._described
        if view.shape != shape:
            raise ValueError(f"out has shape {view.shape}, but the result has shape {shape}")
        pitch, *strides = view.strides if self._leading else (0, *view.strides)
        steps = _steps(tuple(strides), load.options.layout, form.dtype.itemsize)
        if load.count == 1:
            start = address + load.start * pitch
            return Places(np.array([start], np.int64), np.array([steps], np.int64))
        numbers = np.arange(load.start, load.start + load.count, dtype=np.int64)
        return Places(address + numbers * pitch, np.full((load.count, 3), steps, np.int64))

    def _match_dtype(self, load: Load) -> None:
        """Without ``dtype=``, ``out`` may have any dtype that holds the samples."""
        assert self._described is not None
        wanted = self._described[1].dtype
        found = [DTYPES[code] for code in set(load.outputs.dtypes.tolist())]
        if found == [wanted]:
            return
        if load.options.dtype is not None:
            raise TypeError(f"out has dtype {wanted}, but dtype={load.options.dtype} was asked for")
        for dtype in found:
            if not np.can_cast(dtype, wanted):
                raise TypeError(
                    f"out's dtype, {wanted}, cannot hold {dtype} samples; "
                    f"pass dtype='{wanted}' as well to cast them anyway"
                )
        load.describe(wanted)

    def _common_form(self, load: Load) -> Form:
        (form,), outputs = _forms(load, 1), load.outputs
        first = self._form = self._form or form
        index = 0
        if form == first and load.count > 1:
            differs = (outputs.shapes != outputs.shapes[0]).any(axis=1)
            differs |= (outputs.dtypes != outputs.dtypes[0]) | (outputs.ranks != outputs.ranks[0])
            if index := int(differs.argmax()):
                form = _forms(load, index + 1)[index]
        if form != first:
            raise ValueError(
                f"cannot stack image {load.start + index}, {form.dtype} of shape {form.shape}, "
                f"with image 0, {first.dtype} of shape {first.shape}; use decode_batch"
            )
        return form


Placement = Separate | Single | Stacked


def check_out(view: View, writeable: bool) -> None:
    if not writeable:
        raise ValueError("out is read-only; pass a writeable array, or leave out unset")
    view.check_as_out()
    if view.size and not view.is_aligned():
        raise ValueError(f"out's address and strides are not multiples of {view.dtype.itemsize}")
