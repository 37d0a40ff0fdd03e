"""What a route is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu import htj2k
from numbagpu.integrations.dicom.files.extents import Extent
from numbagpu.integrations.dicom.frames import Frame
from numbagpu.integrations.dicom.pixels.conversion import RULE


class Batch(NamedTuple):
    """Frames of one shape. ``lines`` has each one's slope and intercept, if they are to apply."""

    frames: list[Frame]
    extents: list[Extent]
    lines: list[tuple[float, float]] | None
    device: str
    stream: Any

    def rules(self, integers: Sequence[tuple[int, ...]]) -> np.ndarray[Any, Any]:
        lines = self.lines or [(1.0, 0.0)] * len(integers)
        return np.array([rule + line for rule, line in zip(integers, lines, strict=True)], RULE)


class Decoded(NamedTuple):
    """``pixels`` is None if ``decoding`` has failed already. ``doubts`` are to be warned of."""

    pixels: Any
    decoding: htj2k.Decoding | None
    doubts: list[str]


def untransformed(frame: Frame) -> str:
    """The doubt about a label that only JPEG 2000's own colour transform could make true."""
    return (
        f"{frame.name} is labelled {frame.format.photometric}, but is coded with no colour "
        "transform, so its samples were taken for RGB; if they are YCbCr, label it YBR_FULL"
    )
