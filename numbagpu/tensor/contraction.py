"""One contraction of two views with labelled axes, as steps of a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagpu.arrays.scalars import encoder, pair_encoder
from numbagpu.arrays.steps import CALLS_SCALAR, add_copy, add_fill, add_multiply
from numbagpu.bindings import cutensor
from numbagpu.layout import Axis, DType, Ints, View, alignment, coalesce
from numbagpu.runtime.devices import Device
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.plans import Plan
from numbagpu.runtime.programs import Action, Builder, Overlap, Place
from numbagpu.runtime.thread_state import ThreadState

_PLAN_BYTES = 64 << 10  # An estimate. The plan lives on the host.
_REDUCED_PRECISIONS = {"tf32": "TF32", "3xtf32": "3XTF32"}


class Labelled(NamedTuple):
    """A view with a distinct label for each axis. Every label occurs in two or three tensors."""

    view: View
    labels: Ints
    conjugate: bool = False


def compute_type(dtype: DType, precision: str | None) -> str:
    single = dtype.name in ("float32", "complex64")
    if precision in (None, "highest"):
        return "32F" if single else "64F"
    if precision not in _REDUCED_PRECISIONS:
        raise ValueError(
            f"precision must be None, 'highest', 'tf32' or '3xtf32', not {precision!r}"
        )
    if not single:
        raise ValueError(f"precision {precision!r} is for float32 and complex64, not {dtype}")
    return _REDUCED_PRECISIONS[precision]


def add_contraction(
    builder: Builder, lhs: Labelled, rhs: Labelled, out: Labelled, compute: str, reads_out: bool
) -> None:
    """``out = alpha * lhs . rhs + beta * out``. The call's scalars are ``(alpha, beta)``.

    ``reads_out`` is whether beta is other than zero.
    """
    target = out.view
    if not (lhs.view.size and rhs.view.size):
        if reads_out:
            encode = encoder(target.dtype)
            builder.encode = lambda scalars: encode(scalars[1])
            add_multiply(builder, target, target.dtype, target, CALLS_SCALAR)
        else:
            add_fill(builder, target)
        return
    builder.encode = pair_encoder(target.dtype)
    lhs = _without_shared_broadcasts(lhs, rhs, out)
    rhs = _without_shared_broadcasts(rhs, lhs, out)
    lhs, rhs = (x if _can_describe(x.view) else _copied(builder, x, True) for x in (lhs, rhs))
    overlaps = any(builder.overlap(x.view, target) is not Overlap.NONE for x in (lhs, rhs))
    if overlaps or not _can_describe(target):
        out = _copied(builder, out, reads_out)
    description = cutensor.Contraction(target.dtype.name, compute, *_describe(lhs, rhs, out))
    plan = builder.plan(_build_plan, description)
    builder.steps.append(_Execution(plan, (lhs.view, rhs.view, out.view)))
    add_copy(builder, out.view, target)


def _without_shared_broadcasts(x: Labelled, other: Labelled, out: Labelled) -> Labelled:
    """A broadcast batch axis needs no copy: left out, it is a free axis of the other operand."""
    batch = set(other.labels) & set(out.labels)
    kept = [k for k, label in enumerate(x.labels) if x.view.strides[k] or label not in batch]
    return x._replace(view=x.view.permute(kept), labels=tuple(x.labels[k] for k in kept))


def _can_describe(view: View) -> bool:
    forwards = all(stride > 0 for stride in view.moving_strides())
    return forwards and view.is_aligned() and not view.may_overlap_itself()


def _copied(builder: Builder, x: Labelled, with_values: bool) -> Labelled:
    copy = builder.temporary(x.view.shape, x.view.dtype, x.view.order())
    if with_values:
        add_copy(builder, x.view, copy)
    return x._replace(view=copy)


def _describe(*tensors: Labelled) -> list[cutensor.Tensor]:
    """Merges the axes that can be merged, so that equal work shares a plan."""
    itemsize = tensors[0].view.dtype.itemsize
    extents = {a: n for x in tensors for a, n in zip(x.labels, x.view.shape, strict=True)}
    strides = [dict(zip(x.labels, x.view.strides, strict=True)) for x in tensors]
    modes = coalesce(
        Axis(extent, tuple(own.get(label, 0) // itemsize for own in strides))
        for label, extent in extents.items()
    )
    if not all(any(mode.strides[side] for mode in modes) for side in range(len(tensors))):
        modes.append(Axis(1, (1,) * len(tensors)))  # Rank 0 is not a documented operand.

    def described(side: int, x: Labelled) -> cutensor.Tensor:
        own = sorted((mode.strides[side], k) for k, mode in enumerate(modes) if mode.strides[side])
        return cutensor.Tensor(
            modes=tuple(k for _, k in own),
            extents=tuple(modes[k].extent for _, k in own),
            strides=tuple(stride for stride, _ in own),
            alignment=alignment(x.view.start, limit=256),
            conjugate=x.conjugate and x.view.dtype.kind == "c",
        )

    return [described(side, x) for side, x in enumerate(tensors)]


def _build_plan(device: Device, description: cutensor.Contraction) -> tuple[Any, int]:
    if cutensor not in device.resources:
        device.resources[cutensor] = cutensor.create_handle()
    return cutensor.NativePlan(device.resources[cutensor], description), _PLAN_BYTES


class _Execution(NamedTuple):
    plan: int
    views: tuple[View, View, View]

    def bind(self, device: Device, places: Sequence[Place]) -> Action:
        (lhs, lhs_offset), (rhs, rhs_offset), (out, out_offset) = places
        index, itemsize = self.plan, self.views[0].dtype.itemsize

        def action(
            thread: ThreadState,
            lane: Lane,
            addresses: list[int],
            scalars: bytes,
            plans: Sequence[Plan],
        ) -> None:
            plan = plans[index]
            thread.buffer[: 2 * itemsize] = scalars
            with plan.lock:
                if plan.lane is not lane:
                    plan.move_to(lane)
                plan.native.execute(
                    thread.address,
                    addresses[lhs] + lhs_offset,
                    addresses[rhs] + rhs_offset,
                    thread.address + itemsize,
                    addresses[out] + out_offset,
                    addresses[-1],
                    lane.handle,
                )

        return action
