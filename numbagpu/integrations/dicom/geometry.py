"""Checks that frames make one volume or several alike, and puts them in order along the normal."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.integrations.dicom.errors import DicomError, shortened
from numbagpu.integrations.dicom.files.slices import Slice
from numbagpu.integrations.dicom.frames import Frame
from numbagpu.integrations.dicom.volumes import Label, separate

# Headers hold rounded decimals, often with only two places in a position.
_COSINE_TOLERANCE = 1e-3
_PIXEL_SPACING_TOLERANCE = 1e-4  # Relative.
_SAME_PLACE_MM = 1e-4
_ROUNDING_MM = 0.011


class Stack(NamedTuple):
    """``slices`` go volume by volume, and ``doubts`` are for the user to be told.

    ``step`` is the distance between slices, or NaN. ``advance`` is the vector from each position
    to the next, or None.
    """

    slices: list[Slice]
    orientation: tuple[float, ...] | None
    positions: np.ndarray[Any, Any] | None
    step: float
    advance: np.ndarray[Any, Any] | None
    volumes: Label | None
    doubts: list[str]


def arrange(files: Sequence[list[Slice]]) -> Stack:
    slices = [each for file in files for each in file]
    frames = [each.frame for each in slices]
    _check_one_series(frames)
    _check_alike(frames)
    first = frames[0]
    unplaced = [frame for frame in frames if frame.position is None or frame.orientation is None]
    if not unplaced:
        return _by_position(slices)
    if len(files) > 1:
        raise DicomError(
            f"{unplaced[0].name} has no ImagePositionPatient or ImageOrientationPatient of its "
            "own to sort by; read each file alone, or use read_frames and submit in your own order"
        )
    slices.sort(key=lambda each: (each.time_slot or 0, each.depth))
    return Stack(slices, first.orientation, None, _stated_step(first, len(frames)), None, None, [])


def affine_of(stack: Stack, spacing: Sequence[float]) -> np.ndarray[Any, Any] | None:
    """From (slice, row, column, 1). ``spacing`` is that between rows, then between columns."""
    if stack.advance is None or stack.positions is None or stack.orientation is None:
        return None
    across, down = np.reshape(stack.orientation, (2, 3))
    columns = [stack.advance, down * spacing[0], across * spacing[1], stack.positions[0]]
    affine = np.vstack([np.transpose(columns), [0, 0, 0, 1]])
    return affine if np.isfinite(affine).all() else None


def _check_one_series(frames: list[Frame]) -> None:
    members = collections.defaultdict(list)
    for frame in frames:
        members[frame.series_uid].append(frame.name)
    if len(members) > 1:
        listed = [f"'{uid}' ({len(names)}, such as {names[0]})" for uid, names in members.items()]
        raise DicomError(
            f"the slices are of {len(members)} series: {shortened(listed)}; "
            "choose one with series_uid, or pass only its files"
        )


def _check_alike(frames: list[Frame]) -> None:
    first, photometric = frames[0], frames[0].format.decoded_photometric
    kinds = {(each.format, each.orientation, each.pixel_spacing): each for each in frames[::-1]}
    for frame in kinds.values():
        if frame.format.shape != first.format.shape:
            raise _unlike("size", frame, frame.format.shape, first, first.format.shape)
        if (colours := frame.format.decoded_photometric) != photometric:
            raise _unlike("photometric interpretation", frame, colours, first, photometric)
        if not _are_close(frame.orientation, first.orientation, abs_tol=_COSINE_TOLERANCE):
            raise _unlike("orientation", frame, frame.orientation, first, first.orientation)
        spacing = frame.pixel_spacing
        if not _are_close(spacing, first.pixel_spacing, rel_tol=_PIXEL_SPACING_TOLERANCE):
            raise _unlike("pixel spacing", frame, spacing, first, first.pixel_spacing)


def _are_close(a: tuple[float, ...] | None, b: tuple[float, ...] | None, **bounds: float) -> bool:
    if a == b or a is None or b is None:
        return a == b
    return all(math.isclose(x, y, **bounds) for x, y in zip(a, b, strict=True))


def _unlike(what: str, frame: Frame, value: Any, first: Frame, expected: Any) -> DicomError:
    return DicomError(
        f"{frame.name} has the {what} {value}, but {first.name} has {expected}; pass only the "
        "files of one volume, without any localizer"
    )


def _stated_step(frame: Frame, count: int) -> float:
    """Slices may overlap or lie apart, so thickness will do only for a lone one."""
    thickness = frame.thickness if count == 1 else None
    return abs(frame.spacing_between_slices or thickness or math.nan)


def _by_position(slices: list[Slice]) -> Stack:
    first = slices[0].frame
    normal, positions = _normal(first), np.array([each.frame.position for each in slices])
    order = np.argsort(depths := positions @ normal, kind="stable")
    is_new = np.diff(depths[order], prepend=-math.inf) >= _SAME_PLACE_MM
    slices, bounds = [slices[k] for k in order.tolist()], np.flatnonzero(is_new).tolist()
    places = [slices[a:b] for a, b in itertools.pairwise([*bounds, len(slices)])]
    volumes = separate(places)
    every, positions = positions[order], positions[order[is_new]]
    shifts = np.abs(every - positions[is_new.cumsum() - 1])
    if shifts.max() > _ROUNDING_MM:
        aside = slices[int(shifts.max(axis=1).argmax())].frame
        raise DicomError(
            f"{aside.name} lies in the plane of another slice, but {shifts.max():g} mm to its "
            "side; pass only the files of one volume"
        )
    frames = [each.frame for each in volumes.slices[0]]
    if len(frames) == 1:
        step = _stated_step(frames[0], 1)
        advance, doubts = normal * step, list[str]()
    else:
        step, advance, doubts = _spacing(frames, positions, normal)
    slices, doubts = [each for volume in volumes.slices for each in volume], volumes.doubts + doubts
    return Stack(slices, frames[0].orientation, positions, step, advance, volumes.label, doubts)


def _spacing(frames: list[Frame], positions: Any, normal: Any) -> tuple[float, Any, list[str]]:
    """The ``step``, the ``advance`` and the doubts of a Stack."""
    depths = positions @ normal
    gaps = np.diff(depths)
    step, doubts = float(gaps.mean()), []
    tolerance = min(max(step / 100, _ROUNDING_MM), step / 10)
    # Gaps that each look right may still add up to a drift.
    errors = positions - np.linspace(positions[0], positions[-1], len(positions))
    if np.abs(errors @ normal).max() > tolerance:
        step = math.nan
        doubts.append(
            f"the slices are unevenly spaced, from {gaps.min():g} mm to {gaps.max():g} mm after "
            f"{frames[int(gaps.argmax())].name}, so spacing[0] is NaN; look for missing files, or "
            "resample by the series' positions"
        )
    sideways = np.linalg.norm(np.cross(positions - positions[0], normal), axis=1).max()
    if sideways > _ROUNDING_MM * 2 + _COSINE_TOLERANCE * (depths[-1] - depths[0]):
        doubts.append(
            f"the slices lie up to {sideways:g} mm to the side of {frames[0].name}, as with a "
            "tilted gantry, so the volume is sheared; resample by the series' affine or positions"
        )
    is_even = not math.isnan(step) and np.abs(errors).max() <= max(tolerance, 2 * _ROUNDING_MM)
    return step, (positions[-1] - positions[0]) / len(gaps) if is_even else None, doubts


def _normal(frame: Frame) -> Any:
    normal = np.cross(*np.reshape(np.array(frame.orientation), (2, 3)))
    if (length := np.linalg.norm(normal)) < _COSINE_TOLERANCE:
        raise DicomError(
            f"{frame.name} has the orientation {frame.orientation}, which spans no plane; correct "
            "the header, or use read_frames and submit in your own order"
        )
    return normal / length
