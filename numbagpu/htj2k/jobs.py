"""Checks the jobs of a cleanup dispatch, and turns them into a table of blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.htj2k.tables import BLOCK
from numbagpu.jit.host import host_function

JOB_DTYPE = np.dtype(
    [
        ("offset", "i8"),  # Of the cleanup segment, in the payload.
        ("length", "i4"),  # Lcup; 0 writes a block of zeros.
        ("target", "i4"),  # An index into the targets.
        ("x", "i4"),  # The block's place in its target.
        ("y", "i4"),
        ("width", "i4"),
        ("height", "i4"),
        ("skipped_planes", "i4"),  # S: the missing bit-planes, plus the number of the HT set.
        ("magnitude_planes", "i4"),  # Mb of the sub-band.
        ("step", "f4"),  # The quantiser's step, for a float32 target.
    ],
    align=True,
)


class Plane(NamedTuple):
    """A target. Its pitch is in samples."""

    address: int
    height: int
    width: int
    pitch: int
    is_real: bool

    @property
    def end(self) -> int:
        return self.address + 4 * ((self.height - 1) * self.pitch + self.width)


def _planes_overlap(first: Plane, second: Plane) -> bool:
    """``second`` starts within ``first``'s range, but they may lie side by side."""
    pitches = {plane.pitch for plane in (first, second) if plane.height > 1}  # One row has none.
    if len(pitches) != 1 or max(first.width, second.width) > min(pitches):
        return True
    (pitch,) = pitches
    x = (second.address - first.address) // 4 % pitch
    wraps = x + second.width > pitch and second.address + 4 * (pitch - x) < first.end
    return x < first.width or wraps


def check_targets(planes: Sequence[Plane], payload: range) -> None:
    order = sorted(
        (k for k, p in enumerate(planes) if p.height and p.width), key=planes.__getitem__
    )
    reaching: list[int] = []
    for index in order:
        plane = planes[index]
        if plane.address < payload.stop and payload.start < plane.end and payload:
            raise ValueError(f"target {index} overlaps the payload; give it memory of its own")
        reaching = [other for other in reaching if planes[other].end > plane.address]
        for other in reaching:
            if _planes_overlap(planes[other], plane):
                raise ValueError(f"targets {other} and {index} overlap; pass that memory once")
        reaching.append(index)


def _require(jobs: Any, holds: Any, problem: str) -> None:
    if not holds.all():
        index = int(holds.argmin())
        fields = dict(zip(jobs.dtype.names, jobs[index].tolist(), strict=True))
        raise ValueError(f"job {index} {problem}: {fields}")


def table_of(jobs: Any, payload_bytes: int, planes: Sequence[Plane]) -> Any:
    """The BLOCK rows, whose targets are words from address zero."""
    offset, length, target, x, y, width, height, skipped, bits = (
        jobs[name].astype(np.int64) for name in jobs.dtype.names[:-1]
    )
    inside = (offset >= 0) & (length >= 0) & (offset <= payload_bytes - length)
    _require(jobs, inside, f"reaches outside the payload of {payload_bytes} bytes")
    _require(
        jobs, (target >= 0) & (target < len(planes)), f"names none of the {len(planes)} targets"
    )
    sides = (np.minimum(width, height) >= 1) & (np.maximum(width, height) <= 1024)
    _require(
        jobs, sides & (width * height <= 4096), "needs sides of 1 to 1024, and at most 4096 samples"
    )
    address, rows, columns, pitch, is_real = np.array(planes, np.int64)[target].T
    inside = (np.minimum(x, y) >= 0) & (x + width <= columns) & (y + height <= rows)
    _require(jobs, inside, "reaches outside its target")
    planes_fit = (skipped >= 0) & (skipped < bits) & (bits <= 31)
    _require(jobs, planes_fit | (length == 0), "needs 0 <= skipped_planes < magnitude_planes <= 31")
    step = jobs["step"]
    has_step = (step > 0) & np.isfinite(step)
    _require(jobs, has_step | (is_real == 0) | (length == 0), "needs a positive step for float32")
    _check_regions(target, x, y, width, height)

    blocks = np.zeros(len(jobs), BLOCK)
    blocks["cleanup"], blocks["cleanup_length"], blocks["passes"] = offset, length, length > 0
    blocks["target"], blocks["pitch"] = address // 4 + y * pitch + x, pitch
    blocks["width"], blocks["height"], blocks["step"] = width, height, np.where(is_real, step, 0)
    blocks["skipped_planes"], blocks["plane"] = skipped, bits - 1 - skipped
    return blocks


def _check_regions(target: Any, x: Any, y: Any, width: Any, height: Any) -> None:
    """Sweeps down the targets, as if stacked, over the columns where blocks start or end."""
    top = (target << 32) + y
    edges, columns = np.unique(np.concatenate([x, x + width]), return_inverse=True)
    lefts, rights = columns.reshape(2, -1).astype(np.int64)
    latest = np.full(len(edges), -1)
    first, second = _sweep(np.argsort(top, kind="stable"), top, top + height, lefts, rights, latest)
    if first >= 0:
        raise ValueError(f"jobs {first} and {second} overlap in target {target[first]}")


@host_function
def _sweep(
    order: Any, top: Any, bottom: Any, left: Any, right: Any, latest: Any
) -> tuple[int, int]:
    for job in order:
        for column in range(left[job], right[job]):
            other = latest[column]
            if other >= 0 and bottom[other] > top[job]:
                return min(other, job), max(other, job)
            latest[column] = job
    return -1, -1
