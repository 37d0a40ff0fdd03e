"""The backward pass of each operation: the conjugate transpose of its map from one operand.

``apply(name, operands, *options)`` runs another operation. A result may still be broadcast beyond
the operand's shape, or complex where the operand is real. Of the operand itself, only the shape
and the dtype are known.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.fft import rules, scipy_rules
from numbagpu.fft.convolution import rules as convolution_rules
from numbagpu.fft.rules import C2C, C2R, R2C, Stage
from numbagpu.tensor.subscripts import Expression

Apply = Callable[..., Any]

_TRANSPOSES = {"fft": "ifft", "rfft": "irfft", "hfft": "ihfft"}
_TRANSPOSES |= {inverse: name for name, inverse in _TRANSPOSES.items()}
# The same factor, for a transform in the other direction.
_MIRRORED_NORMS = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}
_DUAL_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}
# Unless it is orthogonalised, a cosine or sine transform counts these inputs half.
_HALVED_INPUTS = {("dct", 1): (0, -1), ("dct", 3): (0,), ("dst", 3): (-1,)}


def _placed(x: Any, axis: int, length: int, start: int = 0) -> Any:
    """``x`` from ``start`` on, in zeros of this length along the axis, or cropped to it."""
    if x.shape[axis] == length:
        return x
    margins = [0, 0] * (x.ndim - 1 - axis % x.ndim) + [start, length - start - x.shape[axis]]
    return torch.nn.functional.pad(x, margins)


def _weighted(x: Any, axis: int, places: Sequence[int], there: float, elsewhere: float = 1) -> Any:
    if not places:
        return x
    weights = x.new_full((x.shape[axis],), elsewhere)
    for place in places:
        weights[place].fill_(there)
    return x * weights.view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _by_multiplicity(spectrum: Any, axis: int, n: int, power: int) -> Any:
    """Each bin of a half spectrum stands for two, but for bin 0 and the Nyquist bin."""
    return _weighted(spectrum, axis, (0, -1) if n % 2 == 0 else (0,), 1, 2.0**power)


def symmetric(name: str) -> Callable[..., Any]:
    """For an operation whose matrix is real and symmetric."""
    return lambda apply, _, gradient, operands, *options: apply(name, [gradient], *options)


def scale(apply: Apply, _: int, gradient: Any, operands: Any, alpha: Any) -> Any:
    return apply("scale", [gradient], _conjugate(alpha))


def _conjugate(number: Any) -> Any:
    number = number.item() if isinstance(number, np.generic) else number
    return number.conjugate() if isinstance(number, complex) else number


def fftshift(apply: Apply, _: int, gradient: Any, operands: Any, axes: Any, inverse: bool) -> Any:
    return apply("fftshift", [gradient], axes, not inverse)


def fft(
    apply: Apply, _: int, gradient: Any, operands: Any, name: str, s: Any, axes: Any, norm: Any
) -> Any:
    shape = list(operands[0].shape)
    stages = rules.problem_of(name, tuple(shape), np.dtype(np.float32), s, axes, norm).stages
    lengths = []  # Of each stage's input, before it is padded or cropped.
    for stage in stages:
        lengths.append(shape[stage.axis])
        shape[stage.axis] = stage.output_length
    steps = list(zip(stages, lengths, strict=True))
    is_separable = len({stage.axis for stage in stages}) == len(stages)
    for group in [steps] * bool(steps) if is_separable else [[step] for step in steps[::-1]]:
        gradient = _transposed_stages(apply, gradient, name, [each for each, _ in group], norm)
        for stage, length in group:
            gradient = _placed(gradient, stage.axis, length)
    return gradient


def _transposed_stages(
    apply: Apply, gradient: Any, name: str, stages: list[Stage], norm: Any
) -> Any:
    """Stages along distinct axes."""
    stages = sorted(stages, key=lambda stage: stage.kind != C2C)
    last = stages[-1]
    if last.kind == C2C:
        name = "ifft" if name.startswith("i") else "fft"
    if last.kind == R2C:
        gradient = _by_multiplicity(gradient, last.axis, last.n, -1)
    s, axes = [stage.n for stage in stages], [stage.axis for stage in stages]
    found = apply("fft", [gradient], _TRANSPOSES[name], s, axes, _MIRRORED_NORMS[norm])
    return _by_multiplicity(found, last.axis, last.n, 1) if last.kind == C2R else found


def dct(apply: Apply, _: int, gradient: Any, operands: Any, *options: Any) -> Any:
    kind, inverse, type, s, axes, norm, orthogonalize = options
    shape = operands[0].shape
    axes = scipy_rules.lengths_and_axes(tuple(shape), s, axes)[1]
    halved: Any = (
        {} if (norm == "ortho" if orthogonalize is None else orthogonalize) else _HALVED_INPUTS
    )
    own = _DUAL_TYPES[type] if inverse else type
    for axis in axes:
        gradient = _weighted(gradient, axis, halved.get((kind, _DUAL_TYPES[own]), ()), 2)
    dual = kind, inverse, _DUAL_TYPES[type], None, axes, norm, orthogonalize
    gradient = apply("dct", [gradient], *dual)
    for axis in axes:
        gradient = _weighted(gradient, axis, halved.get((kind, own), ()), 0.5)
        gradient = _placed(gradient, axis, shape[axis])
    return gradient


def spectral_filter(
    apply: Apply, number: int, gradient: Any, operands: Any, axis: int, n: Any
) -> Any:
    x, response = operands
    axis = normalize_axis_index(axis, len(x.shape)) - len(x.shape)  # It survives broadcasting.
    n = gradient.shape[axis]
    if number == 0:
        found = apply("spectral_filter", [gradient, response.conj()], axis, n)
        return _placed(found, axis, x.shape[axis])
    found = _response_gradient(apply, gradient, x, [axis])
    return found.movedim(axis, -1) if len(response.shape) == 1 else found


def spectral_filter2(apply: Apply, number: int, gradient: Any, operands: Any) -> Any:
    x, response = operands
    if number == 0:
        return apply("spectral_filter2", [gradient, response.conj()])
    return _response_gradient(apply, gradient, x, [-2, -1])


def _response_gradient(apply: Apply, gradient: Any, x: Any, axes: list[int]) -> Any:
    name, s = "fft" if x.dtype.is_complex else "rfft", [gradient.shape[axis] for axis in axes]
    spectrum = apply("fft", [x.to(gradient.dtype)], name, s, axes, None)
    found = spectrum.conj() * apply("fft", [gradient], name, s, axes, "forward")
    return found if x.dtype.is_complex else _by_multiplicity(found, axes[-1], s[-1], 1)


def convolve(
    apply: Apply, number: int, gradient: Any, operands: Any, mode: str, axes: Any, correlates: bool
) -> Any:
    a, b = (tuple(x.shape) for x in operands)
    chosen = convolution_rules.chosen_axes(axes, len(a))
    starts = convolution_rules.window(a, b, mode, chosen).starts
    for axis in chosen:  # To that of the full result.
        gradient = _placed(gradient, axis, a[axis] + b[axis] - 1, starts[axis])
    other, axes = operands[1 - number].to(gradient.dtype), chosen or None
    if number == 0:
        return apply("convolve", [gradient, other], "valid", axes, not correlates)
    found = apply("convolve", [gradient, other], "valid", axes, True)
    return found.flip(chosen).conj() if correlates else found


def contraction(
    einsum: Apply,
    number: int,
    gradient: Any,
    operands: Any,
    expression: Expression,
    alpha: Any,
    conj: Sequence[int],
) -> Any:
    """``einsum(operands, their labels, the output's, alpha, conj)`` takes labels from 0 up."""
    shape, count = operands[number].shape, len(operands)
    conjugated = {each % count for each in conj}
    others = [k for k in range(count) if k != number]
    arrays = [gradient, *(operands[k].to(gradient.dtype) for k in others)]
    names = {label: name for name, label in enumerate(expression.extents)}
    terms = [expression.output, *(expression.inputs[k] for k in others)]
    inputs = [tuple(names[label] for label in term) for term in terms]
    flipped = [1 + place for place, k in enumerate(others) if k not in conjugated]

    # The label of each of the operand's axes. None is for one along which the result is constant.
    wanted: list[int | None] = []
    for axis, label in enumerate(expression.inputs[number]):
        name = names[label]
        if shape[axis] == 1:  # It was broadcast, so the label is summed.
            wanted.append(None)
        elif name in wanted:  # A diagonal.
            wanted.append(len(names) + axis)
            arrays.append(torch.eye(shape[axis], dtype=gradient.dtype, device=gradient.device))
            inputs.append((name, len(names) + axis))
        else:
            wanted.append(name)
    present = {name for term in inputs for name in term}
    output = tuple(name for name in wanted if name in present)
    found = einsum(arrays, tuple(inputs), output, _conjugate(alpha), flipped)
    found = found[tuple(slice(None) if name in present else None for name in wanted)].expand(shape)
    return found.conj() if number in conjugated else found
