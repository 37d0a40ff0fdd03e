"""Plans a whole einsum as one program."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagpu.core.layout import DType, Ints, View, is_c_contiguous
from numbagpu.core.promotion import is_inexact
from numbagpu.ops.copies import cast_warning
from numbagpu.ops.steps import add_scaled_copy
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.memory.plans import Plan
from numbagpu.tensor import dtypes, paths
from numbagpu.tensor.backends import scaling, staging
from numbagpu.tensor.backends.pairs import Labelled
from numbagpu.tensor.network import Network, check_fits, natural_order
from numbagpu.tensor.subscripts import Expression, resolve


class Options(NamedTuple):
    """A call's key. Calls build it as a plain tuple, which is quicker."""

    subscripts: Any
    dtype: str | None = None
    optimize: Any = True
    memory_limit: Any = None
    conj: Ints = ()
    precision: str | None = None
    autotune: bool = False
    order: str | None = None
    casting: str = "safe"
    alpha_type: type = int
    beta_type: type = int
    scales: bool = False  # Whether alpha is other than 1.
    reads_out: bool = False


class Report(NamedTuple):
    """What a program keeps: the route of each step, and perhaps their plans.

    Only a network so large that each call would flush the plan cache keeps its ``plans`` alive.
    """

    routes: tuple[str, ...] = ()
    plans: frozenset[Plan] = frozenset()


def plan(builder: Builder, key: tuple[Any, ...]) -> None:
    """``key`` has the fields of ``Options``."""
    options, inputs = Options(*key), builder.inputs
    expression = resolve(options.subscripts, [x.shape for x in inputs])
    dtype, compute, builder.warning = _arithmetic(
        tuple([x.dtype for x in inputs]),
        None if builder.out is None else builder.out.dtype,
        options.dtype,
        options.casting,
        options.precision,
        (options.alpha_type, options.beta_type),
        options.reads_out,
    )
    operands = _operands(inputs, expression, options.conj, dtype)
    limit = paths.item_limit(expression, options.memory_limit)
    path = paths.find(expression, options.optimize, limit)
    order = _axis_order(options.order, operands, expression.output)
    result = builder.result(expression.shape, dtype, order)
    builder.report = Report()
    whole = Labelled(result, expression.output)
    if 0 in expression.extents.values():
        if options.reads_out and result.dtype != dtype:
            with staging.writable(builder, whole, dtype, True) as out:
                scaling.add_empty_sum(builder, out.view, dtype, True)
        else:
            scaling.add_empty_sum(builder, result, dtype, options.reads_out)
        return
    check_fits(builder.device, "the result", result.shape, result.dtype)
    if only_rearranges(expression) and not (options.scales or options.reads_out):
        x = operands[0] if result.dtype == dtype else staging.readable(builder, operands[0], dtype)
        add_scaled_copy(builder, x.arranged(expression.output), dtype, result, 1, x.conjugate)
        builder.report = Report(("copy",))
        return

    builder.encode = scaling.encoder(dtype)
    source = dtypes.operand_dtype([x.dtype for x in inputs], dtype)
    operands = [staging.readable(builder, x, source) for x in operands]
    slices = list(paths.slices(expression, path, limit))
    if is_inexact(dtype) and not set(slices[0]).issubset(expression.output):
        dtype = dtypes.accumulator(dtype)  # A running total in half precision would stop growing.
        operands = [staging.readable(builder, x, dtype) for x in operands]
    network = Network(builder, dtype, compute, bool(options.autotune), options.scales)
    with staging.writable(builder, whole, dtype, options.reads_out) as out:
        for ranges in slices:
            adds = any(start and label not in out.labels for label, (start, _) in ranges.items())
            with scaling.accumulating(builder, dtype) if adds else contextlib.nullcontext():
                parts = [_sliced(x, ranges) for x in operands]
                network.add(parts, path, _sliced(out, ranges), adds or options.reads_out)
    is_large = len(network.plans) > plan_cache.DEFAULT_ENTRIES // 2
    plans = frozenset(network.plans if is_large else ())
    builder.report = Report(tuple(map(str, network.routes)), plans)


@functools.lru_cache(maxsize=1024)
def _arithmetic(
    inputs: tuple[DType, ...],
    out: DType | None,
    name: str | None,
    casting: str,
    precision: str | None,
    scalar_types: tuple[type, type],
    reads_out: bool,
) -> tuple[DType, str, Warning | None]:
    """The dtype to work in, its compute type, and any warning about the casts."""
    dtype = dtypes.work_dtype(inputs, out, name, casting)
    compute = dtypes.compute_type(dtype, precision)
    dtypes.check_scalars(dtype, *scalar_types)
    if reads_out:
        dtypes.check_addend(out, dtype, casting)
    casts = [(x, dtype) for x in inputs]
    if out is not None:
        casts += [(dtype, out), *([(out, dtype)] if reads_out else [])]
    return dtype, compute, next(filter(None, (cast_warning(*cast) for cast in casts)), None)


def only_rearranges(expression: Expression) -> bool:
    """Whether it is a permutation or a diagonal of one operand."""
    return len(expression.inputs) == 1 and len(expression.output) == len(expression.extents)


def _operands(
    inputs: Sequence[View], expression: Expression, conj: Ints, dtype: DType
) -> list[Labelled]:
    count = len(inputs)
    for number in conj:
        if not -count <= number < count:
            raise ValueError(f"conj names operand {number}, but there are only {count}")
    conjugated = {number % count for number in conj} if dtype.kind == "c" else set()
    return [
        Labelled.diagonal(view, labels, number in conjugated and view.dtype.kind == "c")
        for number, (view, labels) in enumerate(zip(inputs, expression.inputs, strict=True))
    ]


def _axis_order(order: Any, operands: Sequence[Labelled], output: Ints) -> Sequence[int]:
    letter = order.upper() if isinstance(order, str) else order
    if letter not in (None, "C", "F", "A", "K"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    if letter == "K":
        return [output.index(label) for label in natural_order(operands, output)]
    if letter == "A":
        views = (x.view for x in operands)
        is_f = all(is_c_contiguous(x.shape[::-1], x.strides[::-1], x.dtype.itemsize) for x in views)
        letter = "F" if is_f else "C"
    return range(len(output))[:: -1 if letter == "F" else 1]


def _sliced(x: Labelled, ranges: dict[int, tuple[int, int]]) -> Labelled:
    for label, (start, stop) in ranges.items():
        x = x.narrowed(label, start, stop)
    return x
