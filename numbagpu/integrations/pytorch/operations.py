"""Our calls that are linear in each operand, in the terms of a PyTorch operator.

An operation takes a list of operands, and then options that a schema can describe.
"""

from __future__ import annotations

import ast
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from numbagpu.core.layout import DType, Ints, as_dtype, resized
from numbagpu.core.promotion import promoted
from numbagpu.fft import plan as held_transform
from numbagpu.fft import rules, scipy_rules
from numbagpu.fft.convolution import rules as convolution_rules
from numbagpu.fft.convolution.filtering import plan_filter, plan_filter2
from numbagpu.fft.convolution.linear import plan_convolution
from numbagpu.fft.dct.planner import plan_cosines
from numbagpu.fft.hankel import plan_hankel
from numbagpu.fft.helpers import plan_shift
from numbagpu.fft.transforms import plan_transform
from numbagpu.integrations.pytorch import adjoints
from numbagpu.ops.bit_reversal import plan_bit_reverse
from numbagpu.ops.copies import plan_copy, plan_scale
from numbagpu.runtime.dispatch.frameworks import traced_as_constant
from numbagpu.tensor import planner as einsum_planner
from numbagpu.tensor import products
from numbagpu.tensor.contraction import plan_contraction
from numbagpu.tensor.dot_general import dot_general_sublists, plan_dot_general
from numbagpu.tensor.subscripts import Expression, Sublists, resolve

Form = tuple[Ints, DType]
LIBRARY = importlib.import_module("numbagpu")
_MANY_AXES = {"fft": "fftn", "ifft": "ifftn", "rfft": "rfftn", "irfft": "irfftn"}


class Operation(NamedTuple):
    """``call(library, operands, *options)`` computes it with numbagpu or with its reference.

    ``result(forms, *options)`` is its shape and dtype, for shapes that may be symbolic.
    ``adjoint(apply, number, gradient, operands, *options)`` is one of those in ``adjoints``.
    """

    schema: str
    call: Callable[..., Any]
    result: Callable[..., Form]
    adjoint: Callable[..., Any]

    def gradient(
        self, apply: Any, number: int, gradient: Any, operands: Sequence[Any], options: Any
    ) -> Any:
        """That of one operand, in its own shape and dtype."""
        x = operands[number]
        if 0 in x.shape or 0 in gradient.shape:
            return gradient.new_zeros(x.shape, dtype=x.dtype)
        found = self.adjoint(apply, number, gradient, operands, *options).sum_to_size(x.shape)
        return (found.real if found.is_complex() and not x.dtype.is_complex else found).to(x.dtype)


def _same_form(forms: list[Form], *_: Any) -> Form:
    return forms[0]


# Transforms


def _fft(library: Any, operands: Any, name: str, s: Any, axes: Any, norm: Any) -> Any:
    if name not in _MANY_AXES:
        return getattr(library.fft, name)(*operands, s and s[0], axes[0], norm)
    if s is not None and axes is None:
        axes = range(-len(s), 0)
    return getattr(library.fft, _MANY_AXES[name])(*operands, s, axes, norm)


def _fft_result(forms: list[Form], name: str, s: Any, axes: Any, norm: Any) -> Form:
    problem = rules.problem_of(name, *forms[0], s, axes, norm)
    return problem.shape, problem.dtype


def _dct(library: Any, operands: Any, kind: str, inverse: bool, *options: Any) -> Any:
    *options, orthogonalize = options  # type: ignore[assignment]
    function = getattr(library.fft, f"{'i' * inverse}{kind}n")
    return function(*operands, *options, orthogonalize=orthogonalize)


def _dct_result(
    forms: list[Form], kind: str, inverse: bool, type: int, s: Any, axes: Any, *_: Any
) -> Form:
    ((shape, dtype),) = forms
    lengths, axes = scipy_rules.lengths_and_axes(shape, s, axes)
    shape = resized(shape, dict(zip(axes, lengths, strict=True)))
    return shape, scipy_rules.floating(dtype) if axes else dtype


def _fht_result(
    forms: list[Form], dln: float, mu: float, offset: float, bias: float, _: Any
) -> Form:
    ((shape, dtype),) = forms
    return shape, np.dtype(np.float64) if bias else scipy_rules.floating(dtype)


# Filters


def _filter2_result(forms: list[Form]) -> Form:
    (x, dtype), (response, response_dtype) = forms
    shapes = convolution_rules.filter2_shapes(x, dtype, response)
    return shapes.result, convolution_rules.filter_dtype(dtype, response_dtype)


def _filter_result(forms: list[Form], axis: int, n: Any) -> Form:
    (x, dtype), (response, response_dtype) = forms
    shapes = convolution_rules.filter_shapes(x, dtype, response, axis, n)
    return shapes.result, convolution_rules.filter_dtype(dtype, response_dtype)


def _convolve(library: Any, operands: Any, mode: str, axes: Any, correlates: bool) -> Any:
    return (library.fft.correlate if correlates else library.fft.convolve)(*operands, mode, axes)


def _convolve_result(forms: list[Form], mode: str, axes: Any, _: bool) -> Form:
    (a, a_dtype), (b, b_dtype) = forms
    convolution_rules.check_ranks(a, b)
    if 0 in (*a, *b):
        return (0,), np.dtype(np.float64)
    chosen = convolution_rules.chosen_axes(axes, len(a))
    window = convolution_rules.window(a, b, mode, chosen)
    return window.shape, convolution_rules.result_dtype(a_dtype, b_dtype, window.axes)


# Contractions


@traced_as_constant
def as_text(*values: Any) -> str:
    """Nested tuples of plain values, for what a schema has no type for."""
    return repr(values).replace("Ellipsis", "...")


@functools.lru_cache(maxsize=1024)
def _subscripts(text: str) -> str | Sublists:
    (subscripts,) = ast.literal_eval(text)
    return subscripts if isinstance(subscripts, str) else Sublists(*subscripts)


def _einsum(
    library: Any,
    operands: Any,
    text: str,
    dtype: Any,
    alpha: Any,
    conj: Any,
    precision: Any,
    rest: str,
) -> Any:
    optimize, memory_limit, autotune, casting = ast.literal_eval(rest) if rest else _USUAL_REST
    if isinstance(optimize, tuple):
        optimize = list(optimize)
    subscripts = _subscripts(text)
    arguments: list[Any] = [subscripts, *operands]
    if isinstance(subscripts, Sublists):
        arguments = [
            each for pair in zip(operands, subscripts.inputs, strict=True) for each in pair
        ]
        arguments += [] if subscripts.output is None else [subscripts.output]
    options = {"optimize": optimize, "memory_limit": memory_limit, "autotune": autotune}
    options |= {"dtype": dtype, "alpha": alpha, "conj": conj, "precision": precision}
    return library.einsum(*arguments, **options, order="C", casting=casting)


_USUAL_REST = True, None, False, "safe"


def _contraction(
    schema: str, call: Callable[..., Any], terms: Callable[..., tuple[Any, ...]]
) -> Operation:
    """``terms(shapes, *options)`` gives einsum's subscripts, dtype, alpha, conj and precision."""

    def expression(shapes: list[Ints], options: Any) -> tuple[Expression, Any, Any]:
        subscripts, dtype, *rest = terms(shapes, *options)
        return resolve(subscripts, shapes), dtype, rest

    def result(forms: list[Form], *options: Any) -> Form:
        resolved, dtype, _ = expression([shape for shape, _ in forms], options)
        return resolved.shape, as_dtype(dtype or promoted([dtype for _, dtype in forms]))

    def adjoint(apply: Any, number: int, gradient: Any, operands: Any, *options: Any) -> Any:
        resolved, _, (alpha, conj, precision) = expression(
            [tuple(x.shape) for x in operands], options
        )

        def einsum(arrays: Any, inputs: Any, output: Any, alpha: Any, conj: Any) -> Any:
            return apply(
                "einsum", arrays, as_text((inputs, output)), None, alpha, conj, precision, ""
            )

        return adjoints.contraction(einsum, number, gradient, operands, resolved, alpha, conj)

    return Operation(schema, call, result, adjoint)


def _dot_general(library: Any, operands: Any, *options: Any) -> Any:
    *axes, alpha, conj_lhs, conj_rhs, precision = options
    flags = {"conj_lhs": conj_lhs, "conj_rhs": conj_rhs, "precision": precision}
    return library.dot_general(*operands, (axes[:2], axes[2:]), alpha=alpha, **flags)


def _dot_general_terms(shapes: list[Ints], *options: Any) -> tuple[Any, ...]:
    *axes, alpha, conj_lhs, conj_rhs, precision = options
    conj = [0] * conj_lhs + [1] * conj_rhs
    return dot_general_sublists(*shapes, *axes), None, alpha, conj, precision


OPERATIONS = {
    "fft": Operation(
        "str name, SymInt[]? s, int[]? axes, str? norm", _fft, _fft_result, adjoints.fft
    ),
    "dct": Operation(
        "str kind, bool inverse, int type, SymInt[]? s, int[]? axes, str? norm, "
        "bool? orthogonalize",
        _dct,
        _dct_result,
        adjoints.dct,
    ),
    "fht": Operation(
        "float dln, float mu, float offset, float bias, bool inverse",
        lambda ng, operands, *o: (ng.fft.ifht if o[4] else ng.fft.fht)(*operands, *o[:4]),
        _fht_result,
        adjoints.symmetric("fht"),
    ),
    "fftshift": Operation(
        "int[]? axes, bool inverse",
        lambda ng, operands, axes, inverse: (ng.fft.ifftshift if inverse else ng.fft.fftshift)(
            *operands, axes
        ),
        _same_form,
        adjoints.fftshift,
    ),
    "spectral_filter": Operation(
        "int axis, SymInt? n",
        lambda ng, operands, axis, n: ng.fft.spectral_filter(*operands, axis, n=n),
        _filter_result,
        adjoints.spectral_filter,
    ),
    "spectral_filter2": Operation(
        "",
        lambda ng, operands: ng.fft.spectral_filter2(*operands),
        _filter2_result,
        adjoints.spectral_filter2,
    ),
    "convolve": Operation(
        "str mode, int[]? axes, bool correlates", _convolve, _convolve_result, adjoints.convolve
    ),
    "einsum": _contraction(
        "str subscripts, str? dtype, Scalar alpha, int[] conj, str? precision, str rest",
        _einsum,
        lambda shapes, text, *options: (_subscripts(text), *options[:4]),
    ),
    "matmul": _contraction(
        "str? precision, bool autotune",
        lambda ng, operands, p, tune: ng.matmul(*operands, precision=p, autotune=tune),
        lambda shapes, p, _: (products.matmul_sublists(*shapes), None, 1, (), p),
    ),
    "tensordot": _contraction(
        "int[] a_axes, int[] b_axes, str? precision, bool autotune",
        lambda ng, operands, a, b, p, tune: ng.tensordot(
            *operands, (a, b), precision=p, autotune=tune
        ),
        lambda shapes, a, b, p, _: (
            products.tensordot_sublists(shapes[0], shapes[1], a, b),
            None,
            1,
            (),
            p,
        ),
    ),
    "dot_general": _contraction(
        "int[] lhs_contract, int[] rhs_contract, int[] lhs_batch, int[] rhs_batch, Scalar alpha, "
        "bool conj_lhs, bool conj_rhs, str? precision",
        _dot_general,
        _dot_general_terms,
    ),
    "scale": Operation(
        "Scalar alpha",
        lambda ng, operands, alpha: ng.scale(*operands, alpha),
        lambda forms, alpha: (forms[0][0], np.result_type(forms[0][1], _like(alpha))),
        adjoints.scale,
    ),
    "copy": Operation(
        "",
        lambda ng, operands: ng.copy(*operands),
        _same_form,
        lambda _, __, gradient, ___: gradient,
    ),
    "bit_reverse": Operation(
        "int axis",
        lambda ng, operands, axis: ng.bit_reverse(*operands, axis),
        _same_form,
        adjoints.symmetric("bit_reverse"),
    ),
}


def _like(number: Any) -> Any:
    """A number of the same type. A compiler may know nothing else of it."""
    symbolic = {torch.SymBool: False, torch.SymInt: 0, torch.SymFloat: 0.0}
    return symbolic.get(type(number), number)


def describe(planner: Any, parameters: Any, scalars: Any) -> tuple[str, tuple[Any, ...]] | None:
    """The operation that a call of the runtime is, and its options. torch.compile traces this."""
    if planner is held_transform.plan_held:
        planner, parameters = plan_transform, parameters[0]
    elif planner is plan_contraction:
        planner, parameters = einsum_planner.plan, parameters[0]

    if planner is plan_transform:
        return "fft", tuple(parameters[:4])
    if planner is plan_cosines:
        return "dct", parameters
    if planner is plan_hankel:
        return "fht", tuple(parameters)
    if planner is plan_shift:
        return "fftshift", (parameters[0], parameters[1] < 0)
    if planner is plan_filter:
        return "spectral_filter", parameters
    if planner is plan_filter2:
        return "spectral_filter2", ()
    if planner is plan_convolution:
        return "convolve", parameters
    if planner is einsum_planner.plan:
        subscripts, dtype, optimize, limit, conj, precision, autotune, _, casting = parameters[:9]
        if not isinstance(subscripts, str):
            subscripts = subscripts.inputs, subscripts.output
        rest = as_text(optimize, limit, autotune, casting)
        return "einsum", (as_text(subscripts), dtype, scalars[0], conj, precision, rest)
    if planner is products.plan_matmul:
        return "matmul", parameters
    if planner is products.plan_tensordot:
        return "tensordot", (*parameters[0], *parameters[1:])
    if planner is plan_dot_general:
        return "dot_general", (*parameters[0], scalars[0], *parameters[1:4])
    if planner is plan_scale:
        return "scale", (scalars,)
    if planner is plan_copy:
        return "copy", ()
    if planner is plan_bit_reverse:
        return "bit_reverse", (parameters,)
    return None
