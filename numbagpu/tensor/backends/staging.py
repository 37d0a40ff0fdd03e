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
    usable = apart and view.dtype == dtype and view.is_aligned()
    target = out if usable else _copied(builder, out, dtype, reads_out)
    yield target
    add_copy(builder, target.view, view)


@contextlib.contextmanager
def for_vendors(builder: Builder, pair: Pair) -> Iterator[Pair]:
    """The same pair with aligned items, positive strides, and no tensor that overlaps itself."""
    lhs, rhs, out = (
        x if _can_describe(x.view) else _copied(builder, x, pair.dtype, is_read)
        for x, is_read in zip(pair.tensors, (True, True, pair.reads_out), strict=True)
    )
    yield pair._replace(lhs=lhs, rhs=rhs, out=out)
    add_copy(builder, out.view, pair.out.view)


def _can_describe(view: View) -> bool:
    forwards = all(stride > 0 for stride in view.moving_strides())
    return forwards and view.is_aligned() and not view.may_overlap_itself()


def _copied(builder: Builder, x: Labelled, dtype: DType, with_values: bool) -> Labelled:
    copy = builder.temporary(x.view.shape, dtype, x.view.order())
    if with_values:
        add_copy(builder, x.view, copy)
    return x._replace(view=copy)
