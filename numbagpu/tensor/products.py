"""``tensordot``, ``matmul`` and ``transpose``, by NumPy's rules."""

from __future__ import annotations

import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from numbagpu.arrays import Out
from numbagpu.core.layout import Ints, as_ints, dtype_name, permutation
from numbagpu.core.promotion import promoted
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt_input, lasting
from numbagpu.runtime.dispatch.frameworks import framework_of, traced_as_constant
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor.planner import Options, plan
from numbagpu.tensor.subscripts import Sublists

__all__ = ["matmul", "tensordot", "transpose"]

_ROW, _INNER, _COLUMN = range(3)


def tensordot(
    a: Any,
    b: Any,
    axes: Any = 2,
    *,
    out: Out | None = None,
    precision: str | None = None,
    autotune: bool = False,
    stream: Any = None,
) -> Out:
    """Sum the products of two arrays over pairs of axes, as ``numpy.tensordot`` does.

    Parameters
    ----------
    a, b : CUDA array
        Of any dtypes and strides. They promote as in NumPy.
    axes : int or pair of sequences of int, default 2
        So many last axes of ``a`` and first axes of ``b``, or else the axes of each.
    out : CUDA array, optional
        Of the result's shape. It may overlap the operands. The cast to it is "same_kind".
    precision : {None, "highest", "3xtf32", "tf32"}, optional
        The last two let float32 and complex64 use tensor cores; "tf32" keeps a 10-bit mantissa.
    autotune : bool, default False
        Whether to time the ways to do each step when it is first met. That waits for the device.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array in C order, with the other axes of ``a`` and then those of ``b``.

    Raises
    ------
    ValueError
        If an axis is repeated or out of range, paired extents differ, or ``out``'s shape is wrong.
    TypeError
        If an array is on the host, or the result cannot be cast to ``out``.

    Examples
    --------
    >>> a = ng.to_device(np.array([[1, 2], [3, 4]], "float32"))
    >>> ng.to_host(ng.tensordot(a, a, ([0], [0]))).tolist()
    [[10.0, 14.0], [14.0, 20.0]]
    """
    return run(plan_tensordot, (_paired(axes), precision, autotune), (a, b), out, stream, (1, 0))


@traced_as_constant
def _paired(axes: Any) -> tuple[Ints, Ints]:
    try:
        both = tuple(axes)
    except TypeError:
        count = operator.index(axes)
        return tuple(range(-count, 0)), tuple(range(count))
    if len(both) != 2:
        raise ValueError(f"axes must be a number, or the axes of a and those of b, not {axes!r}")
    return as_ints(both[0]), as_ints(both[1])


def plan_tensordot(builder: Builder, parameters: tuple[Any, ...]) -> None:
    axes, precision, autotune = parameters
    a, b = (x.shape for x in builder.inputs)
    _plan_product(builder, tensordot_sublists(a, b, *axes), precision, autotune)


def tensordot_sublists(a: Ints, b: Ints, a_axes: Ints, b_axes: Ints) -> Sublists:
    if len(a_axes) != len(b_axes):
        raise ValueError(f"shape-mismatch for sum: axes {a_axes} of a, but {b_axes} of b")
    a_axes = normalize_axis_tuple(a_axes, len(a), "a")
    b_axes = normalize_axis_tuple(b_axes, len(b), "b")
    left, right = list(range(len(a))), list(range(len(a), len(a) + len(b)))
    for i, j in zip(a_axes, b_axes, strict=True):
        if a[i] != b[j]:
            raise ValueError(
                f"shape-mismatch for sum: axis {i} of a has {a[i]}, but axis {j} of b has {b[j]}"
            )
        right[j] = i
    output = tuple(label for label in left + right if label not in a_axes)
    return Sublists((tuple(left), tuple(right)), output)


def matmul(
    a: Any,
    b: Any,
    *,
    out: Out | None = None,
    precision: str | None = None,
    autotune: bool = False,
    stream: Any = None,
) -> Out:
    """Multiply matrices, or stacks of them, as ``numpy.matmul`` does.

    Parameters
    ----------
    a, b : CUDA array
        Of shapes (..., m, k) and (..., k, n), whose leading axes broadcast. Either may be a vector
        of shape (k,). Any strides will do, and the dtypes promote as in NumPy.
    out : CUDA array, optional
        Of the result's shape. It may overlap the operands. The cast to it is "same_kind".
    precision : {None, "highest", "3xtf32", "tf32"}, optional
        The last two let float32 and complex64 use tensor cores; "tf32" keeps a 10-bit mantissa.
    autotune : bool, default False
        Whether to time the ways to do each step when it is first met. That waits for the device.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array in C order, of shape (..., m, n). A vector drops its m or n.

    Raises
    ------
    ValueError
        If an operand has no axes, or the shapes do not match.
    TypeError
        If an array is on the host, or the result cannot be cast to ``out``.

    Examples
    --------
    >>> a = ng.to_device(np.array([[1, 2], [3, 4]], "float32"))
    >>> ng.to_host(ng.matmul(a, a[0])).tolist()
    [5.0, 11.0]
    """
    return run(plan_matmul, (precision, autotune), (a, b), out, stream, (1, 0))


def plan_matmul(builder: Builder, parameters: tuple[Any, ...]) -> None:
    a, b = builder.inputs
    _plan_product(builder, matmul_sublists(a.shape, b.shape), *parameters)


def matmul_sublists(a: Ints, b: Ints) -> Sublists:
    if not (a and b):
        raise ValueError(f"matmul: operand {int(bool(a))} has no axes; use scale for a scalar")
    if a[-1] != (inner := b[-2:][0]):
        raise ValueError(
            f"matmul: shapes {a} and {b} do not match: operand 0 has {a[-1]} columns, but "
            f"operand 1 has {inner} rows"
        )
    if any(m != n and 1 not in (m, n) for m, n in zip(a[-3::-1], b[-3::-1], strict=False)):
        raise ValueError(
            f"matmul: operand 0 is a stack of shape {a[:-2]} and operand 1 of shape {b[:-2]}, "
            "which do not broadcast"
        )
    rows, columns = (_ROW,) * (len(a) > 1), (_COLUMN,) * (len(b) > 1)
    inputs = (..., *rows, _INNER), (..., _INNER, *columns)
    return Sublists(inputs, (..., *rows, *columns))


def _plan_product(builder: Builder, sublists: Sublists, precision: Any, autotune: bool) -> None:
    """As in a ufunc, ``out`` has no say in the dtype."""
    dtype = dtype_name(promoted([x.dtype for x in builder.inputs]))
    options = Options(sublists, dtype, precision=precision, autotune=autotune, casting="same_kind")
    plan(builder, options)


def transpose(a: Any, axes: Any = None) -> Any:
    """View an array with its axes permuted. Nothing is copied or queued.

    Parameters
    ----------
    a : CUDA array
        Of any library.
    axes : sequence of int, optional
        Axis ``k`` of the view is axis ``axes[k]`` of ``a``. By default they are reversed.

    Returns
    -------
    array
        A view that shares ``a``'s memory: CuPy's or PyTorch's if ``a`` is, and else an ``Array``.

    Raises
    ------
    ValueError
        If ``axes`` is not a permutation of the array's axes.

    Examples
    --------
    >>> ng.transpose(ng.empty((2, 3, 4), "float32"), (2, 0, 1)).shape
    (4, 2, 3)
    """
    if (framework := framework_of(a)) is not None:
        axes = None if axes is None else as_ints(axes)
        return framework.rearranged(a, _destinations(axes, a.ndim))
    return lasting(adopt_input(a)).transpose(axes)


@traced_as_constant
def _destinations(axes: Ints | None, rank: int) -> Ints:
    """For each axis, the one that it becomes."""
    return tuple(map(permutation(axes, rank).index, range(rank)))
