"""What encoding and transcoding need of a processor."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple, Protocol

import numpy as np

from numbagpu.htj2k.encoder.tables import Coded, Work
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import Part
from numbagpu.htj2k.tables import Table


class Form(NamedTuple):
    """How an array lies in memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


class Coding(Protocol):
    """A part whose blocks are being coded. It owns the memory of its results."""

    def lengths(self) -> Coded:
        """Waits for all but the output's bytes."""

    def wait(self) -> None:
        """Waits for those too."""


class Engine(Protocol):
    """It is made for the arrays of one call, and holds them."""

    addresses: list[int]
    forms: list[Form]
    tile: tuple[int, int]  # The height and width of what the wavelet takes at a time.
    part_samples: int  # About the most in a part of pixels,
    transcoded_samples: int  # and in one of streams.
    working_bytes: int  # The budget for the arena and the outputs of the parts under way.

    def working(self) -> contextlib.AbstractContextManager[None]: ...

    def encode(self, work: Work) -> Coding: ...

    def part(self, load: Load, first: int, stop: int) -> Part: ...

    def transcode(self, work: Work, part: Any, blocks: Table) -> Coding:
        """Decodes a changed copy of a parsed part's blocks into the arena, and codes from there."""
