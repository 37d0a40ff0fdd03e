"""Tells apart the volumes of a series that has several at the same positions."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from numbagpu.integrations.dicom.errors import DicomError
from numbagpu.integrations.dicom.files.slices import Slice

_TIME_SLOT = "TimeSlotVector"
# In order of preference: a quantity before a mere number. Directions share a b-value.
_KEYS = (
    ("EchoTime",),
    ("EffectiveEchoTime",),
    ("DiffusionBValue",),
    ("DiffusionBValue", "DiffusionGradientOrientation"),
    ("TriggerTime",),
    ("NominalCardiacTriggerDelayTime",),
    ("InversionTime",),
    ("FlipAngle",),
    ("FrameReferenceTime",),
    ("TemporalPositionIdentifier",),
    ("TemporalPositionIndex",),
    (_TIME_SLOT,),
    ("ReferencedSegmentNumber",),
    ("EchoNumbers",),
    ("AcquisitionNumber",),
)
# A phase's delay follows the heart, and so differs a little from one slice to the next.
_DELAYS = (("TriggerTime",), ("NominalCardiacTriggerDelayTime",))

Label = tuple[str, tuple[float, ...]]


class Volumes(NamedTuple):
    """The slices of each volume, and the keyword and the values that tell them apart."""

    slices: list[list[Slice]]
    label: Label | None
    doubts: list[str]


def separate(places: list[list[Slice]]) -> Volumes:
    """``places`` has the slices at each position."""
    fewest, most = min(places, key=len), max(places, key=len)
    if len(most) == 1:
        return Volumes([[each for (each,) in places]], None, [])
    if len(fewest) == len(most):
        for key, is_exact in (*((key, True) for key in _KEYS), *((key, False) for key in _DELAYS)):
            if volumes := _by_key(places, key, is_exact):
                return volumes
        problem = "no one element, such as EchoTime or TriggerTime, tells volumes apart"
    else:
        problem = f"{fewest[0].frame.position} has {len(fewest)} slices and not {len(most)}"
    first, second = (each.frame for each in most[:2])
    raise DicomError(
        f"{first.name} and {second.name} have the same position, {first.position}, but {problem}; "
        "remove the copy, restore what is missing, or use read_frames and submit in your own order"
    )


def _by_key(places: list[list[Slice]], key: tuple[str, ...], is_exact: bool) -> Volumes | None:
    ordered, values = [], []
    for place in places:
        by_value = {value: each for each in place if (value := _value(each, key))}
        values.append(sorted(by_value))
        if len(by_value) < len(place) or (is_exact and values[-1] != values[0]):
            return None
        ordered.append([by_value[value] for value in values[-1]])
    middles = [statistics.median(value[0] for value in each) for each in zip(*values, strict=True)]
    doubt = (
        f"{key[0]} differs between the positions, so each volume has the slices of one rank, and "
        "the series' volumes has their medians"
    )
    slices = list(map(list, zip(*ordered, strict=True)))
    return Volumes(slices, (key[0], tuple(map(float, middles))), [] if is_exact else [doubt])


def _value(each: Slice, key: tuple[str, ...]) -> tuple[float, ...]:
    """Nothing if the first keyword has no value. A b-value of 0 has no direction."""
    if key[0] == _TIME_SLOT:
        return () if each.time_slot is None else (each.time_slot,)
    first, *rest = map(each.elements.lenient_numbers, key)
    return first and sum(rest, first)
