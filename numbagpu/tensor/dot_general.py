"""``dot_general``: JAX's contraction of two arrays, checked here and planned as an einsum."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays import Out
from numbagpu.core.layout import Ints, View, as_ints, dtype_name
from numbagpu.ops.scalars import as_scalar
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.frameworks import traced_as_constant
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor.planner import Options, plan
from numbagpu.tensor.subscripts import Sublists

__all__ = ["dot_general"]

_DTYPES = ("float32", "float64", "complex64", "complex128")

# lhs contracting, rhs contracting, lhs batch, rhs batch.
_Dimensions = tuple[Ints, Ints, Ints, Ints]

# Parsing would add a tenth to a small call. The key is the object's id, since 2.0 would equal 2,
# and an entry keeps its object so that the id stays taken.
_known_dimensions: dict[int, tuple[_Dimensions, Any]] = {}
_MOST_KNOWN = 256


def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: Any,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    conj_lhs: bool = False,
    conj_rhs: bool = False,
    precision: str | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """Compute ``alpha * (lhs . rhs) + beta * out`` over axes that are named as in JAX.

    Parameters
    ----------
    lhs, rhs : CUDA array
        Of one dtype: float32, float64, complex64 or complex128. Any strides will do.
    dimension_numbers : tuple
        ``((lhs_contract, rhs_contract), (lhs_batch, rhs_batch))``, four sequences of axes. Paired
        axes have equal extents: unit axes do not broadcast.
    alpha, beta : number, default 1 and 0
        With ``beta`` zero ``out`` is not read; any other value needs ``out``.
    conj_lhs, conj_rhs : bool, default False
        Whether to conjugate that operand.
    precision : {None, "highest", "3xtf32", "tf32"}, optional
        The last two let float32 and complex64 use tensor cores; "tf32" keeps a 10-bit mantissa.
    out : CUDA array, optional
        Of the result's shape and the operands' dtype. It may overlap them.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array in C order. Its axes are the batch axes, the rest of ``lhs``, and
        then the rest of ``rhs``.

    Raises
    ------
    ValueError
        If the axes do not pair up, ``out`` is missing or misshapen, or ``precision`` is wrong.
    TypeError
        If the dtypes differ or are not among those four, or a complex scalar meets real operands.

    Examples
    --------
    >>> a = ng.to_device(np.array([[1, 2], [3, 4]], "float32"))
    >>> ng.to_host(ng.dot_general(a, a, (([1], [1]), ([0], [0])))).tolist()
    [5.0, 25.0]
    """
    dimensions = _remembered(dimension_numbers)
    if type(alpha) is not int or type(beta) is not int:  # The defaults need no check.
        alpha, beta = as_scalar(alpha, "alpha"), as_scalar(beta, "beta")
    conj_lhs, conj_rhs, reads_out = bool(conj_lhs), bool(conj_rhs), beta != 0
    options = (dimensions, conj_lhs, conj_rhs, precision, type(alpha), type(beta), reads_out)
    return run(plan_dot_general, options, (lhs, rhs), out, stream, (alpha, beta))


@traced_as_constant
def _remembered(numbers: Any) -> _Dimensions:
    """Parses the dimension numbers, and remembers those that cannot change, such as constants."""
    if known := _known_dimensions.get(id(numbers)):
        return known[0]
    dimensions = _dimensions(numbers)
    try:
        hash(numbers)
    except TypeError:
        return dimensions
    if len(_known_dimensions) >= _MOST_KNOWN:
        _known_dimensions.clear()
    _known_dimensions[id(numbers)] = dimensions, numbers
    return dimensions


def _dimensions(numbers: Any) -> _Dimensions:
    try:
        (lhs_contract, rhs_contract), (lhs_batch, rhs_batch) = numbers
    except (TypeError, ValueError):
        raise ValueError(
            "dimension_numbers must be ((lhs_contract, rhs_contract), (lhs_batch, rhs_batch)), "
            f"not {numbers!r}"
        ) from None
    return as_ints(lhs_contract), as_ints(rhs_contract), as_ints(lhs_batch), as_ints(rhs_batch)


def plan_dot_general(builder: Builder, options: tuple[Any, ...]) -> None:
    dimensions, conj_lhs, conj_rhs, precision, alpha_type, beta_type, reads_out = options
    lhs, rhs = builder.inputs
    _check_dtypes(lhs, rhs, builder.out, (alpha_type, beta_type))
    einsum = Options(
        dot_general_sublists(lhs.shape, rhs.shape, *dimensions),
        conj=(0,) * conj_lhs + (1,) * conj_rhs,
        precision=precision,
        alpha_type=alpha_type,
        beta_type=beta_type,
        scales=True,  # Any alpha shares the program.
        reads_out=reads_out,
    )
    plan(builder, einsum)


def dot_general_sublists(lhs: Ints, rhs: Ints, *dimensions: Ints) -> Sublists:
    """An axis of ``lhs`` is labelled by its number, and so is its partner in ``rhs``."""
    lhs_contract, lhs_batch = _normalized("lhs", len(lhs), dimensions[0], dimensions[2])
    rhs_contract, rhs_batch = _normalized("rhs", len(rhs), dimensions[1], dimensions[3])
    partners = _paired("contracting", lhs, rhs, lhs_contract, rhs_contract)
    partners |= _paired("batch", lhs, rhs, lhs_batch, rhs_batch)
    rank = len(lhs)
    rhs_labels = tuple(partners.get(axis, rank + axis) for axis in range(len(rhs)))
    lhs_free = [axis for axis in range(rank) if axis not in partners.values()]
    labels = (*lhs_batch, *lhs_free, *(label for label in rhs_labels if label >= rank))
    return Sublists((tuple(range(rank)), rhs_labels), labels)


def _check_dtypes(lhs: View, rhs: View, out: View | None, scalar_types: tuple[type, type]) -> None:
    if lhs.dtype != rhs.dtype:
        raise TypeError(f"lhs has dtype {lhs.dtype} but rhs has {rhs.dtype}; cast one with astype")
    if dtype_name(lhs.dtype) not in _DTYPES:
        raise TypeError(f"dtype {lhs.dtype} is not supported; cast to one of {', '.join(_DTYPES)}")
    if out is not None and out.dtype != lhs.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the operands have {lhs.dtype}")
    for name, scalar_type in zip(("alpha", "beta"), scalar_types, strict=True):
        if np.dtype(scalar_type).kind == "c" and lhs.dtype.kind != "c":
            raise TypeError(f"{name} is complex, but the operands are {lhs.dtype}; cast them first")


def _normalized(name: str, rank: int, contract: Ints, batch: Ints) -> tuple[Ints, Ints]:
    roles: dict[int, str] = {}
    for role, axes in (("contracting", contract), ("batch", batch)):
        for axis in axes:
            if not -rank <= axis < rank:
                raise np.exceptions.AxisError(axis, rank, f"{name} {role} axes {axes}")
            earlier = roles.get(axis % rank)
            if earlier == role:
                raise ValueError(f"{name} axis {axis % rank} is repeated in the {role} axes {axes}")
            if earlier:
                raise ValueError(
                    f"{name} axis {axis % rank} is both a contracting and a batch axis"
                )
            roles[axis % rank] = role
    return tuple(axis % rank for axis in contract), tuple(axis % rank for axis in batch)


def _paired(role: str, lhs: Ints, rhs: Ints, lhs_axes: Ints, rhs_axes: Ints) -> dict[int, int]:
    """The axis of ``lhs`` for each of these axes of ``rhs``."""
    if len(lhs_axes) != len(rhs_axes):
        raise ValueError(
            f"lhs has {role} axes {lhs_axes} but rhs has {rhs_axes}; they must pair up one to one"
        )
    for left, right in zip(lhs_axes, rhs_axes, strict=True):
        if lhs[left] != rhs[right]:
            raise ValueError(
                f"{role} extents differ: lhs axis {left} has {lhs[left]}, "
                f"but rhs axis {right} has {rhs[right]}"
            )
    return dict(zip(rhs_axes, lhs_axes, strict=True))
