"""Writes the steps that contract any number of labelled operands along a path."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from numbagpu.bindings import driver
from numbagpu.core.errors import OutOfMemoryError
from numbagpu.core.layout import DType, Ints
from numbagpu.core.promotion import is_inexact
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.memory.plans import Plan
from numbagpu.tensor import paths
from numbagpu.tensor.backends import cutensor, kernels, routes, scaling, staging, tuning
from numbagpu.tensor.backends.pairs import Labelled, Pair, without_broadcasts
from numbagpu.tensor.backends.routes import Route

_capacity_of = per_device(lambda device: driver.device_memory(device.ordinal))


def check_fits(device: Device, what: str, shape: Ints, dtype: DType) -> None:
    """Before any vendor is asked to plan for it. The pool refuses what only nearly fits."""
    nbytes, capacity = math.prod(shape) * dtype.itemsize, _capacity_of(device)
    if nbytes > capacity:
        raise OutOfMemoryError(
            f"{what} of shape {shape} needs {nbytes:,} bytes, but the device has {capacity:,}; "
            "try another optimize or a memory_limit, or contract a part at a time"
        )


def natural_order(operands: Sequence[Labelled], kept: Collection[int]) -> Ints:
    """Shared labels, then each operand's own as it holds them: how a matrix product leaves them."""
    labels = dict.fromkeys(a for x in operands for a in x.in_memory_order() if a in kept)
    return tuple(sorted(labels, key=lambda a: not all(a in x.labels for x in operands)))


class Network:
    """``routes`` are those of the steps last added, and ``plans`` all that cuTENSOR has made.

    ``scales`` is whether alpha may be other than 1.
    """

    def __init__(
        self, builder: Builder, dtype: DType, compute: str, autotune: bool, scales: bool
    ) -> None:
        self._builder, self._dtype = builder, dtype
        self._compute, self._autotune, self._scales = compute, autotune, scales
        self.routes: list[Route] = []
        self.plans: set[Plan] = set()

    def add(
        self, operands: Sequence[Labelled], path: paths.Path, out: Labelled, reads_out: bool
    ) -> None:
        """The views are aligned and of their ``operand_dtype``, and none overlaps ``out``."""
        builder, out = self._builder, out.squeezed()
        labels = {label for x in operands for label in x.labels}
        pending = without_broadcasts([x.squeezed() for x in operands], labels)
        if len(pending) == 1:
            self.routes = [routes.KERNEL]
            kernels.add(builder, pending, out, reads_out)
            return
        self.routes = []
        steps = paths.steps(tuple([x.labels for x in pending]), out.labels, path)
        for (left, right), step in zip(path, steps, strict=True):
            rhs, lhs = pending.pop(right), pending.pop(left)
            lhs = self._summed_to(lhs, step.kept.union(rhs.labels))
            rhs = self._summed_to(rhs, step.kept.union(lhs.labels))
            if lhs.view.dtype != rhs.view.dtype:  # An int8 operand meets a wider intermediate.
                lhs, rhs = (staging.readable(builder, x, self._dtype) for x in (lhs, rhs))
            if pending:
                pending.append(self._intermediate((lhs, rhs), step.kept))
                with scaling.unscaled(builder, self._dtype):
                    self._add_pair(Pair(lhs, rhs, pending[-1], self._compute, False, False))
        self._add_pair(Pair(lhs, rhs, out, self._compute, reads_out, self._scales))

    def _intermediate(self, operands: Sequence[Labelled], kept: Collection[int]) -> Labelled:
        labels = natural_order(operands, kept)
        extents = operands[0].extents() | operands[-1].extents()
        shape = tuple(extents[label] for label in labels)
        check_fits(self._builder.device, "an intermediate", shape, self._dtype)
        return Labelled(self._builder.temporary(shape, self._dtype), labels)

    def _summed_to(self, x: Labelled, needed: frozenset[int]) -> Labelled:
        if needed.issuperset(x.labels):
            return x
        total = self._intermediate([x], needed)
        with scaling.unscaled(self._builder, self._dtype):
            kernels.add(self._builder, [x], total, False)
        return total

    def _add_pair(self, pair: Pair) -> None:
        if is_inexact(self._dtype) and (self._autotune or not routes.needs_no_library(pair)):
            with staging.for_vendors(self._builder, pair) as described:
                route = self._choose(described)
                routes.add(self._builder, described, route)
        else:
            device = self._builder.device
            route = routes.KERNEL if is_inexact(self._dtype) else routes.for_integers(pair, device)
            routes.add(self._builder, pair, route)
        self.routes.append(route)

    def _choose(self, pair: Pair) -> Route:
        """Our kernel takes what cuTENSOR turns out to have no plan for."""
        device = self._builder.device
        route = tuning.fastest(device, pair) if self._autotune else routes.untuned(pair)
        if route.backend != routes.CUTENSOR.backend:
            return route
        for each in dict.fromkeys((route, routes.CUTENSOR)):
            if plan := cutensor.try_plan(device, pair, each.algorithm, each.rank):
                self.plans.add(plan)
                return each
        return routes.KERNEL
