"""A pair's contraction as one call of cuTENSOR."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagpu.bindings import cutensor
from numbagpu.core.errors import VendorError
from numbagpu.core.layout import Axis, View, dtype_name
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.dispatch.programs import Action, Builder, Place
from numbagpu.runtime.memory import plans
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.thread_state import ThreadState
from numbagpu.tensor.backends.pairs import Labelled, Pair
from numbagpu.tensor.backends.scaling import BETA_OFFSET, NBYTES

_PLAN_BYTES = 64 << 10  # An estimate. The plan lives on the host.
_EXPANSION = 16
# The last is its documented answer to extents or modes beyond its limits.
_REFUSALS = ("NOT_SUPPORTED", "INSUFFICIENT_WORKSPACE", "INVALID_VALUE")


def add(builder: Builder, pair: Pair, algorithm: str = "DEFAULT", rank: int = 0) -> None:
    """The pair comes from ``staging.for_vendors``."""
    plan = builder.plan(_build_plan, _describe(pair, algorithm, rank))
    builder.steps.append(_Execution(plan, [x.view for x in pair.tensors]))


def try_plan(device: Device, pair: Pair, algorithm: str, rank: int) -> plans.Plan | None:
    """Builds, and caches, the plan that ``add`` would ask for; None if cuTENSOR has no kernel."""
    key = plan_cache.PlanKey(_build_plan, device, _describe(pair, algorithm, rank))
    try:
        return plan_cache.cache.fetch([plan_cache.PlanRequest(key)])[0][0]
    except VendorError as error:
        if error.name.endswith(_REFUSALS):
            return None
        raise


@functools.lru_cache(maxsize=1)  # ``add`` follows ``try_plan``.
def _describe(pair: Pair, algorithm: str, rank: int) -> cutensor.Contraction:
    modes = pair.modes
    if not (modes and all(map(any, zip(*[mode.strides for mode in modes], strict=True)))):
        modes = [*modes, Axis(1, (1, 1, 1))]  # Rank 0 is not a documented operand.

    def described(tensor: int, x: Labelled) -> cutensor.Tensor:
        own = [(steps[tensor], k, n) for k, (n, steps) in enumerate(modes) if steps[tensor]]
        strides, numbers, extents = zip(*sorted(own), strict=True)
        conjugate = x.conjugate and pair.dtype.kind == "c"
        return cutensor.Tensor(numbers, extents, strides, x.alignment(), conjugate)

    lhs, rhs, out = map(described, range(3), pair.tensors)
    # For such a result, a workspace saves a quarter of the time at best, and may be as large.
    expands = pair.out.view.size >= _EXPANSION * (pair.lhs.view.size + pair.rhs.view.size)
    is_lean = expands and algorithm == "DEFAULT"
    return cutensor.Contraction(
        dtype_name(pair.dtype), pair.compute, lhs, rhs, out, algorithm, rank, is_lean
    )


def _build_plan(device: Device, description: cutensor.Contraction) -> tuple[Any, int]:
    if cutensor not in device.resources:
        device.resources.setdefault(cutensor, cutensor.create_handle())
    return cutensor.NativePlan(device.resources[cutensor], description), _PLAN_BYTES


class _Execution(NamedTuple):
    plan: int
    views: Sequence[View]

    def bind(self, device: Device, places: Sequence[Place]) -> Action:
        (lhs, lhs_offset), (rhs, rhs_offset), (out, out_offset) = places
        index = self.plan

        def action(
            thread: ThreadState,
            stream: Stream,
            addresses: list[int],
            scalars: bytes,
            fetched: Sequence[plans.Plan],
        ) -> None:
            plan = fetched[index]
            thread.buffer[:NBYTES] = scalars
            with plan.lock:
                if plan.stream is not stream:
                    plan.move_to(stream)
                plan.native.execute(
                    thread.address,
                    addresses[lhs] + lhs_offset,
                    addresses[rhs] + rhs_offset,
                    thread.address + BETA_OFFSET,
                    addresses[out] + out_offset,
                    addresses[-1],
                    stream.handle,
                )

        return action
