"""A complex filter of signals that are too long for a block, by the four-step algorithm.

A signal is taken as a matrix. Its columns are transformed, its rows are filtered between twiddles,
and its columns are transformed back. The bins are never put in order, so that is three passes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.fast_lengths import doubled_to
from numbagpu.core.layout import DType, View
from numbagpu.fft.block import columns, rows
from numbagpu.fft.block.access import UNSEGMENTED
from numbagpu.fft.block.stockham.butterflies import roots
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.operands import by_segments
from numbagpu.ops.steps import add_fill
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Builder

_ROW_BYTES = (32 << 10, 64 << 10, 128 << 10)
_USUAL_HEIGHT = 512  # Taller columns go in narrower strips, which use less of each cache line.
# A height is one of these times a power of two, so that many lengths share a few kernels.
_ODD_PARTS = (1, 3, 5, 7)


class Matrix(NamedTuple):
    """The groups that transform a column and a row."""

    column: ThreadGroup
    row: ThreadGroup

    @property
    def length(self) -> int:
        return self.column.n * self.row.n

    @property
    def table_shape(self) -> tuple[int, int]:
        return self.column.n, self.row.n + self.row.threads + self.row.per_thread


def matrix_for(least: int, dtype: DType, device: Device) -> Matrix | None:
    """One of at least so many items, if blocks can take its sides."""
    found = None
    for width in (nbytes // dtype.itemsize for nbytes in _ROW_BYTES):
        needed = max(-(-least // width), 2)
        height = min(doubled_to(needed, odd) for odd in _ODD_PARTS)
        column, row = columns.group_for(height, dtype, device), rows.group_for(width, dtype, device)
        if column and row:
            found = Matrix(column, row)
            if height <= _USUAL_HEIGHT:
                break
    return found


def table_of(response: NDArray[Any], matrix: Matrix) -> NDArray[Any]:
    """Each row's bins, and then the twiddles of its threads and those of a thread's items."""
    column, row = matrix
    places = np.concatenate([np.arange(row.threads), row.threads * np.arange(row.per_thread)])
    twiddles = roots(np.arange(column.n)[:, None] * places, matrix.length)
    return np.concatenate([response.reshape(row.n, column.n).T, twiddles], axis=1)


def add_filter(
    builder: Builder, matrix: Matrix, signals: View, table: View, inputs: int, outputs: int
) -> None:
    """In place, on dense rows. Items past ``inputs`` count as zeros, and past ``outputs`` are left
    undefined."""
    last, width = len(signals.shape) - 1, matrix.row.n
    whole = by_segments(signals, last, width)
    given, wanted = (whole.narrow(last, 0, -(-n // width)) for n in (inputs, outputs))

    def add_columns(source: View, target: View, sign: int) -> None:
        views, factors = (source, None, target), complex(1, sign)
        builder.steps.append(
            columns.launch_for(
                "fft or inverse", matrix.column, views, last, factors, builder.device, UNSEGMENTED
            )
        )

    add_fill(builder, signals.narrow(last, inputs, given.shape[last] * width))
    add_columns(given, whole, 1)
    response = by_segments(table, 0, matrix.table_shape[1])
    views = whole, response.broadcast_to(whole.shape[:-1] + response.shape[-1:]), whole
    rows.add_rows(builder, "twiddled filter", matrix.row, views, 1 / matrix.length)
    add_columns(whole, wanted, -1)
