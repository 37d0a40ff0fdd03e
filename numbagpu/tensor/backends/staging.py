"""Temporary copies of the operands and results that a route cannot use as they lie."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from numbagpu.core.layout import DType, View
from numbagpu.ops.steps import add_copy, staged
from numbagpu.runtime.dispatch.programs import Builder, Overlap
from numbagpu.tensor.backends.pairs import Labelled, Pair


def readable(builder: Builder, x: Labelled, dtype: DType) -> Labelled:
    """Aligned, and in ``dtype``. Broadcast axes stay broadcast."""
    view = x.view
    if view.dtype == dtype and view.is_aligned():
        return x
    return x._replace(view=staged(builder, view, dtype))


@contextlib.contextmanager
def writable(builder: Builder, out: Labelled, dtype: DType, reads_out: bool) -> Iterator[Labelled]:
    """A place for the result that is aligned, in ``dtype``, and apart from every input."""
    view = out.view
    apart = all(builder.overlap(x, view) is Overlap.NONE for x in builder.inputs)
    if apart and view.dtype == dtype and view.is_aligned():
        yield out
        return
    target = _copied(builder, out, dtype, reads_out)
    yield target
    add_copy(builder, target.view, view)


@contextlib.contextmanager
def for_vendors(builder: Builder, pair: Pair) -> Iterator[Pair]:
    """The same pair with aligned items, positive strides, and no tensor that overlaps itself."""
    usable = [_can_describe(x.view) for x in pair.tensors]
    if all(usable):
        yield pair
        return
    lhs, rhs, out = (
        x if is_usable else _copied(builder, x, pair.dtype, is_read)
        for x, is_usable, is_read in zip(
            pair.tensors, usable, (True, True, pair.reads_out), strict=True
        )
    )
    yield pair.with_tensors(lhs, rhs, out)
    add_copy(builder, out.view, pair.out.view)


def _can_describe(view: View) -> bool:
    """Whether each axis steps forwards, by whole items, over all that the faster ones reach."""
    reach = itemsize = view.dtype.itemsize
    for stride, extent in sorted(zip(view.strides, view.shape, strict=True)):
        if extent > 1 and (stride < reach or stride % itemsize):
            return False
        reach += (extent - 1) * stride
    return not view.start % itemsize


def _copied(builder: Builder, x: Labelled, dtype: DType, with_values: bool) -> Labelled:
    copy = builder.temporary(x.view.shape, dtype, x.view.order())
    if with_values:
        add_copy(builder, x.view, copy)
    return x._replace(view=copy)
