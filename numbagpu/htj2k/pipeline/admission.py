"""Refuses images whose decoding would exceed the limits, before anything is allocated for them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from numbagpu.htj2k.codestream.headers import Headers
from numbagpu.htj2k.limits import limits, over_decoded_bytes, over_limit
from numbagpu.htj2k.transform.outputs import DTYPES, Outputs

_ITEM_SIZES = np.array([dtype.itemsize for dtype in DTYPES])
_WORD_BYTES = 4
_MOST_BYTES_A_SAMPLE = _WORD_BYTES + int(_ITEM_SIZES.max())


def is_small(count: float) -> bool:
    """Whether so many pixels, samples and words are within the limits, whatever the input is."""
    most = limits()
    nbytes = count * _MOST_BYTES_A_SAMPLE
    return count <= min(most.pixels, most.samples) and nbytes <= min(
        most.image_bytes, most.call_bytes
    )


def refusals(headers: Headers, outputs: Outputs) -> dict[int, Exception]:
    """The working memory here is an estimate. Parsing checks what it really comes to."""
    most, pictures, coded = limits(), outputs.pictures, headers.images["length"]
    pixels = pictures["pixels"]
    # Repetition and palettes make a result larger than its components.
    samples = np.maximum(pictures["samples"], _sizes(outputs, 1))
    nbytes = _result_bytes(outputs) + _WORD_BYTES * outputs.arena_words
    errors: dict[int, Exception] = {}
    over = (pixels > most.pixels) | (samples > most.samples) | (nbytes > most.image_bytes)
    for k in np.flatnonzero(over).tolist():
        if pixels[k] > most.pixels:
            errors[k] = over_limit("pixels", int(pixels[k]))
        elif samples[k] > most.samples:
            errors[k] = over_limit("samples", int(samples[k]))
        elif error := over_decoded_bytes(int(nbytes[k]), int(coded[k]), whole_call=False):
            errors[k] = error
    return errors


class Tally:
    """The results and the input of a call of ``count`` images, which come a load at a time."""

    def __init__(self, count: int, *, is_stack: bool) -> None:
        self.count, self._is_stack = count, is_stack
        self._decoded = self._coded = 0.0

    def add(self, headers: Headers, outputs: Outputs, bad: Collection[int]) -> dict[int, Exception]:
        """If the call is over its limit, an error for each image that is out of proportion."""
        decoded, coded = _result_bytes(outputs), headers.images["length"].astype(np.float64)
        decoded[list(bad)] = 0
        if self._is_stack:  # It is allocated whole, when only the first load is known.
            if self._coded:
                return {}
            decoded, coded = (each * (self.count / len(coded)) for each in (decoded, coded))
        self._coded += coded.sum()
        total = int(self._decoded + decoded.sum())
        errors: dict[int, Exception] = {}
        if error := over_decoded_bytes(total, int(self._coded), whole_call=True):
            refused = np.flatnonzero(decoded > limits().expansion * coded)
            errors, decoded[refused] = dict.fromkeys(refused.tolist(), error), 0
        self._decoded += decoded.sum()
        return errors


def _result_bytes(outputs: Outputs) -> np.ndarray[Any, Any]:
    return _sizes(outputs, _ITEM_SIZES[outputs.dtypes])


def _sizes(outputs: Outputs, item_sizes: Any) -> np.ndarray[Any, Any]:
    """Of each image's outputs together. They are floats, since they may not fit an integer."""
    count = len(outputs.pictures)
    owners = np.repeat(np.arange(count), np.diff(outputs.first_output))
    return np.bincount(owners, outputs.shapes.prod(axis=1, dtype=np.float64) * item_sizes, count)
