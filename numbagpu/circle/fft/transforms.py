"""The public transforms, ``evaluate``, ``interpolate`` and ``lde``, and their argument checks."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from numbagpu.arrays import Out
from numbagpu.circle import operands
from numbagpu.circle.fft import planner
from numbagpu.core import circle_rules as rules
from numbagpu.core.layout import Ints, View
from numbagpu.ops.steps import dense_copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt, adopt_input
from numbagpu.runtime.dispatch.programs import Builder, Overlap
from numbagpu.runtime.memory.operands import check_out

__all__ = ["evaluate", "interpolate", "lde"]


def evaluate(
    coefficients: Any,
    log_blowup: int = 0,
    *,
    out: Out | None = None,
    order: str = "storage",
    check: bool = False,
    stream: Any = None,
) -> Out:
    """Evaluate each column's polynomial on a circle domain: the forward circle FFT.

    Parameters
    ----------
    coefficients : CUDA array
        uint32 or int32, of shape (..., N), with any strides. N is a power of two.
    log_blowup : int, default 0
        The domain has ``N << log_blowup`` points, from 2 to 2^30.
    out : CUDA array, optional
        uint32 or int32, of the result's shape. It may overlap ``coefficients`` in any way.
    order : {"storage", "natural"}, default "storage"
        The order of the values.
    check : bool, default False
        Whether to wait for the device and refuse any word above P, which is otherwise reduced.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array of the input's dtype: residues, of shape (..., N << log_blowup).

    Raises
    ------
    TypeError
        If an array is on the host, or is neither uint32 nor int32.
    ValueError
        If a length, ``out``'s shape or ``order`` is wrong, or ``check`` finds a word above P.

    Examples
    --------
    >>> constant = ng.to_device(np.array([7, 0, 0, 0], "uint32"))
    >>> ng.to_host(ng.circle.evaluate(constant)).tolist()
    [7, 7, 7, 7]
    """
    parameters = (rules.integer("log_blowup", log_blowup), _is_natural(order))
    if check:
        _check("coefficients", coefficients, log_blowup, stream, out)
    return run(_plan_evaluate, parameters, (coefficients,), out, stream)


def interpolate(
    values: Any,
    *,
    out: Out | None = None,
    order: str = "storage",
    check: bool = False,
    stream: Any = None,
) -> Out:
    """Find each column's coefficients from its values: the inverse of ``evaluate``.

    Parameters
    ----------
    values : CUDA array
        uint32 or int32, of shape (..., N), with any strides. N is a power of two, from 2 to 2^30.
    out : CUDA array, optional
        uint32 or int32, of the same shape. It may overlap ``values`` in any way.
    order : {"storage", "natural"}, default "storage"
        The order of the values.
    check : bool, default False
        Whether to wait for the device and refuse any word above P, which is otherwise reduced.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array of the input's shape and dtype: the coefficients, as residues.

    Raises
    ------
    TypeError
        If an array is on the host, or is neither uint32 nor int32.
    ValueError
        If the length, ``out``'s shape or ``order`` is wrong, or ``check`` finds a word above P.

    Examples
    --------
    >>> x = ng.circle.domain(2)[0]  # The basis begins 1, y, x, xy.
    >>> ng.to_host(ng.circle.interpolate(x)).tolist()
    [0, 0, 1, 0]
    """
    natural = _is_natural(order)
    if check:
        _check("values", values, 0, stream, out)
    return run(_plan_interpolate, natural, (values,), out, stream)


def lde(
    values: Any,
    log_blowup: int,
    *,
    out: Out | None = None,
    coefficients_out: Any = None,
    order: str = "storage",
    check: bool = False,
    stream: Any = None,
) -> Out:
    """Extend each column's values to a larger domain: the low-degree extension.

    The result is ``evaluate(interpolate(values), log_blowup)``, usually in fewer passes.

    Parameters
    ----------
    values : CUDA array
        uint32 or int32, of shape (..., N), with any strides. N is a power of two, at least 2.
    log_blowup : int
        The new domain has ``N << log_blowup`` points, at most 2^30.
    out : CUDA array, optional
        uint32 or int32, of the result's shape. It may overlap ``values`` in any way.
    coefficients_out : CUDA array, optional
        Receives the coefficients, in the shape of ``values``. It may overlap that, but not ``out``.
    order : {"storage", "natural"}, default "storage"
        The order of ``values`` and of the result.
    check : bool, default False
        Whether to wait for the device and refuse any word above P, which is otherwise reduced.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array of the input's dtype: residues, of shape (..., N << log_blowup).

    Raises
    ------
    TypeError
        If an array is on the host, or is neither uint32 nor int32.
    ValueError
        If a length, a shape or ``order`` is wrong, the two outputs overlap, or ``check`` finds a
        word above P.

    Examples
    --------
    >>> x = ng.circle.domain(3)[0]
    >>> np.array_equal(ng.to_host(ng.circle.lde(x, 1)), ng.to_host(ng.circle.domain(4)[0]))
    True
    """
    parameters = (rules.integer("log_blowup", log_blowup), _is_natural(order))
    inputs: tuple[Any, ...] = (values,)
    overlap = None
    if coefficients_out is not None:
        source, coefficients = adopt_input(values), adopt(coefficients_out)
        check_out(coefficients._layout, "coefficients_out")
        if out is not None and _overlap(coefficients, adopt(out)) is not Overlap.NONE:
            raise rules.overlapping_outputs()
        inputs, overlap = (values, coefficients), _overlap(source, coefficients)
    if check:
        _check("values", values, log_blowup, stream, out, coefficients_out)
    return run(_plan_lde, (*parameters, overlap), inputs, out, stream)


def _check(
    name: str, array: Any, log_blowup: int, stream: Any, out: Any, coefficients_out: Any = None
) -> None:
    """For ``check=True``. Bad arguments are refused before the device is waited for."""
    x = adopt_input(array)
    shape = _result_shape(name, x._layout.view, log_blowup)
    operands.check_outputs(
        x, stream, out=(out, shape), coefficients_out=(coefficients_out, x.shape)
    )
    operands.check_words(name, x, stream)


def _is_natural(order: str) -> bool:
    rules.check_order(order)
    return order == "natural"


def _overlap(a: Any, b: Any) -> Overlap:
    """Exact, where comparing spans is not: slices of one buffer's columns interleave."""
    first, second, distance = a._layout, b._layout, a._address - b._address
    if distance + first.low >= second.high or distance + first.high <= second.low:
        return Overlap.NONE
    if not distance and first.view[:2] == second.view[:2]:
        return Overlap.SAME
    return Overlap.PARTIAL if np.shares_memory(_addresses(a), _addresses(b)) else Overlap.NONE


def _addresses(x: Any) -> Any:
    """A NumPy array at the device's addresses. It must never be read."""
    interface = {"shape": x.shape, "strides": x.strides, "typestr": x.dtype.str, "version": 3}
    interface["data"] = x._address, True
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _result_shape(name: str, source: View, log_blowup: int) -> Ints:
    is_polynomial = name == "coefficients"
    log_n = rules.column_log_size(name, source.shape, source.dtype, allow_one_word=is_polynomial)
    return (*source.shape[:-1], 1 << rules.extended_log_size(log_n, log_blowup))


def _plan_evaluate(builder: Builder, parameters: tuple[int, bool]) -> None:
    (source,), (log_blowup, natural) = builder.inputs, parameters
    target = operands.result(builder, _result_shape("coefficients", source, log_blowup), source)
    planner.add_evaluate(builder, source, target, natural)


def _plan_interpolate(builder: Builder, natural: bool) -> None:
    (source,) = builder.inputs
    target = operands.result(builder, _result_shape("values", source, 0), source)
    planner.add_interpolate(builder, source, target, natural)


def _plan_lde(builder: Builder, parameters: tuple[int, bool, Overlap | None]) -> None:
    """``overlap`` is that of the values with ``coefficients_out``, if there is one."""
    source, (log_blowup, natural, overlap) = builder.inputs[0], parameters
    target = operands.result(builder, _result_shape("values", source, log_blowup), source)
    coefficients = None
    if overlap is not None:
        coefficients = builder.inputs[1]
        rules.check_out("coefficients_out", coefficients.shape, coefficients.dtype, source.shape)
        builder.declare_output(1)
        if overlap is Overlap.SAME:
            coefficients = source
        elif overlap is Overlap.PARTIAL:
            source = dense_copy(builder, source)
    planner.add_extension(builder, source, target, coefficients, natural)
