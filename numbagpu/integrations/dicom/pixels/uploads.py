"""Loads frames that are not JPEG 2000 into one array, a run at a time.

Plain uncompressed frames are read from their files straight into pinned memory, and pydicom decodes
the others into it. The bus moves each run while the host's threads fill the next.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.transfer.pinned_arrays import pinned_empty
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.core.layout import DType, Ints
from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.limits import limits
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.integrations.archives.coding import stream_on
from numbagpu.integrations.dicom import syntaxes
from numbagpu.integrations.dicom.files.extents import BATCH_BYTES, as_bytes, copy_into, plain
from numbagpu.integrations.dicom.frames import FULL_YBR, Frame, is_subsampled
from numbagpu.integrations.dicom.pixels import host
from numbagpu.integrations.dicom.pixels.batches import Batch, Decoded, untransformed
from numbagpu.integrations.dicom.pixels.conversion import UNCHANGED, convert, integer_rule
from numbagpu.runtime.dispatch.stream_choice import synchronize

_MOST_RUN_BYTES = 8 * BATCH_BYTES  # Of large frames, so that each thread has one.


class _Loader:
    """Knows for each frame its pydicom decoder, or None if it is only copied, and its RULE."""

    def __init__(self, batch: Batch) -> None:
        stated = batch.frames[0].format
        self.frame_bytes = math.prod(stated.shape) * stated.dtype.itemsize
        self._frames, self._extents = batch.frames, plain(batch.extents)
        self.doubts: list[str] = []
        known: dict[Any, tuple[Any, tuple[int, ...]]] = {}
        plans = []
        for frame, extent in zip(self._frames, self._extents, strict=True):
            size = extent.stop - extent.start
            if not (fits := size == self.frame_bytes and not extent.has_items):
                host.check_length(frame, size)
            if (plan := known.get(key := (frame.format, frame.transfer_syntax, fits))) is None:
                plan = known[key] = self._plan(frame, fits)
            plans.append(plan)
        self._decoders, self.rules = zip(*plans, strict=True)

    def _plan(self, frame: Frame, fits: bool) -> tuple[Any, tuple[int, ...]]:
        stated, syntax = frame.format, frame.transfer_syntax
        bits, is_colour = stated.bits_allocated, stated.samples_per_pixel == 3
        if is_colour and host.photometric(frame) in ("YBR_ICT", "YBR_RCT"):
            self.doubts.append(untransformed(frame))
        is_cut = stated.bits_stored < bits
        is_plain = (
            syntax in syntaxes.UNCOMPRESSED
            and (bits in (8, 16, 32) or (bits == 64 and not is_cut))
            and (bits == 8 or syntax != syntaxes.BIG_ENDIAN)
            and not (stated.is_planar or is_subsampled(stated))
        )
        if fits and is_plain:
            decoder, is_ybr = None, is_colour and stated.photometric in FULL_YBR
        else:
            decoder, is_ybr, is_cut = host.decoder_for(frame), host.leaves_ybr(frame), False
        if (is_cut or is_ybr) and bits <= 32 and not stated.is_float:
            return decoder, integer_rule(stated.bits_stored, stated.signed, is_ybr)
        return decoder, UNCHANGED

    def fill(self, first: int, target: np.ndarray[Any, Any]) -> None:
        """With the frames from ``first`` on."""
        run = range(first, first + len(target))
        if copied := [k for k in run if self._decoders[k] is None]:
            places = address_of(target) + (np.array(copied) - first) * self.frame_bytes
            copy_into([self._extents[k] for k in copied], places)
        others = [k for k in run if self._decoders[k] is not None]
        coded = as_bytes([self._extents[k] for k in others])

        def decode(task: int) -> None:
            k = others[task]
            target[k - first] = host.decode(self._frames[k], coded[task], self._decoders[k])

        map_tasks(decode, len(others))


def load(batch: Batch) -> Decoded:
    """The frames have one dtype."""
    if (stream := stream_on(batch.device, batch.stream)) is not None:
        stream.refuse_capture("reading DICOM frames")
    loader, stated = _Loader(batch), batch.frames[0].format
    shape, size = (len(batch.frames), *stated.shape), loader.frame_bytes
    step = max(1, BATCH_BYTES // size, min(map_tasks.threads, _MOST_RUN_BYTES // size))
    if stream is None:
        pixels: Any = np.empty(shape, stated.dtype)
        for first in range(0, len(pixels), step):
            loader.fill(first, pixels[first : first + step])
    else:
        pixels = _uploaded(loader, shape, stated.dtype, step, stream)
    if batch.lines is not None or set(loader.rules) != {UNCHANGED}:
        dtype = stated.dtype if batch.lines is None else np.dtype(np.float32)
        pixels = convert(pixels, batch.rules(loader.rules), dtype)
    return Decoded(pixels, None, loader.doubts)


def _uploaded(loader: _Loader, shape: Ints, dtype: DType, step: int, stream: Any) -> Any:
    pixels, queued = empty(shape, dtype, stream=stream), 0
    for first in range(0, shape[0], step):
        target = pixels[first : first + step]
        with stream.device.activated():
            pinned = pinned_empty(target.shape, dtype)  # The pool lends it again after its copy.
        loader.fill(first, pinned)
        to_device(pinned, out=target, stream=stream)
        if (queued := queued + pinned.nbytes) > limits().host_bytes:  # The bus may be far behind.
            synchronize(stream)
            queued = 0
    return pixels
