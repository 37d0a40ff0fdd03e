"""Checks that frames make one volume, and puts them in order along the normal."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.integrations.dicom.errors import DicomError, shortened
from numbagpu.integrations.dicom.frames import Frame

# Headers hold rounded decimals, often with only two places in a position.
_COSINE_TOLERANCE = 1e-3
_PIXEL_SPACING_TOLERANCE = 1e-4  # Relative.
_SAME_PLACE_MM = 1e-4
_ROUNDING_MM = 0.011


class Stack(NamedTuple):
    """``step`` is the distance between slices, or NaN. ``doubts`` are for the user to be told."""

    frames: list[Frame]
    positions: np.ndarray[Any, Any] | None
    step: float
    doubts: list[str]


def arrange(files: Sequence[list[Frame]]) -> Stack:
    frames = [frame for file in files for frame in file]
    _check_one_series(frames)
    _check_alike(frames)
    first = frames[0]
    unplaced = [frame for frame in frames if frame.position is None or frame.orientation is None]
    if not unplaced:
        return _by_position(frames)
    if len(files) > 1:
        raise DicomError(
            f"{unplaced[0].name} has no ImagePositionPatient or ImageOrientationPatient of its "
            "own to sort by; read each file alone, or use read_frames and submit in your own order"
        )
    return Stack(frames, None, _stated_step(first, len(frames)), [])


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
    for frame in frames:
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


def _by_position(frames: list[Frame]) -> Stack:
    normal = _normal(frames[0])
    positions = np.array([frame.position for frame in frames])
    order = np.argsort(positions @ normal, kind="stable")
    frames, positions = [frames[k] for k in order], positions[order]
    if len(frames) == 1:
        return Stack(frames, positions, _stated_step(frames[0], 1), [])
    depths = positions @ normal
    gaps = np.diff(depths)
    if gaps[k := int(gaps.argmin())] < _SAME_PLACE_MM:
        raise DicomError(
            f"{frames[k].name} and {frames[k + 1].name} have the same position, "
            f"{frames[k].position}; remove the copy, or if they are several echoes or phases, pass "
            "the files of one, or use read_frames and submit"
        )
    step, doubts = float(gaps.mean()), []
    tolerance = min(max(step / 100, _ROUNDING_MM), step / 10)
    # Gaps that each look right may still add up to a drift.
    if np.abs(depths - np.linspace(depths[0], depths[-1], len(depths))).max() > tolerance:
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
            "tilted gantry, so the volume is sheared; resample by the series' positions"
        )
    return Stack(frames, positions, step, doubts)


def _normal(frame: Frame) -> Any:
    normal = np.cross(*np.reshape(np.array(frame.orientation), (2, 3)))
    if (length := np.linalg.norm(normal)) < _COSINE_TOLERANCE:
        raise DicomError(
            f"{frame.name} has the orientation {frame.orientation}, which spans no plane; correct "
            "the header, or use read_frames and submit in your own order"
        )
    return normal / length
