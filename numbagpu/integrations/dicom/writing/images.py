"""Chooses how an image's frames become HTJ2K, and makes its header agree (PS3.5 8.2.14)."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from pydicom import uid

from numbagpu.integrations.archives.coding import Picture, Stream
from numbagpu.integrations.dicom import syntaxes
from numbagpu.integrations.dicom.errors import DicomError, check_size
from numbagpu.integrations.dicom.frames import Frame, stored_bits
from numbagpu.integrations.dicom.parser.data_sets import PIXEL_DATA
from numbagpu.integrations.dicom.pixels import host, jpeg2000
from numbagpu.integrations.dicom.writing import contents, history, icons, samples
from numbagpu.integrations.dicom.writing.overlays import EmbeddedOverlays
from numbagpu.integrations.dicom.writing.samples import KEEP

_PALETTE = "PALETTE COLOR"
# The end of a codestream, and then the start of JPEG, of JPEG 2000 or of a JP2 file.
_NEXT_CODESTREAM = re.compile(rb"\xff\xd9[\0\xff]*(\xff\xd8\xff|\xff\x4f\xff\x51|\0\0\0\x0cjP  )")


def streams_of(frames: list[Frame], *, is_final: bool = False) -> Iterator[Stream]:
    stated = frames[0].format
    nbytes = math.prod(stated.shape) * stated.dtype.itemsize
    return (Stream(frame.codestream, nbytes, is_final) for frame in frames)


def _check_is_one_picture(frame: Frame) -> None:
    """A decoder would pass over the rest, so comparing samples would not show its loss."""
    syntax, data, stated = frame.transfer_syntax, frame.codestream, frame.format
    if syntax == uid.RLELossless:
        has_more = host.longest_rle_segment(data) > stated.rows * stated.columns + 1
    else:
        has_more = syntax not in syntaxes.UNCOMPRESSED and bool(_NEXT_CODESTREAM.search(data))
    if has_more:
        raise DicomError(
            f"{frame.name} holds more pixels than its header describes, which would be lost; "
            f"correct the header if it is wrong, or {KEEP}"
        )


class Image:
    """``items`` are to be coded, and ``assemble`` then makes the new file from the results."""

    def __init__(self, file: contents.Contents, frames: list[Frame], device: str) -> None:
        self._file, self._frames, self._device = file, frames, device
        self._data_set, self._stated = file.data_set, frames[0].format
        self._syntax = syntaxes.HTJ2K_RPCL
        self._labels: set[str] = set()
        self._overlays = EmbeddedOverlays(self._data_set, frames)

    def items(self) -> Iterator[Picture | Stream]:
        syntax = self._frames[0].transfer_syntax
        samples.check_samples(self._stated)
        for frame in self._frames:
            _check_is_one_picture(frame)
        icons.decompress(self._data_set, syntax, self._device)
        if syntax in syntaxes.JPEG_2000:
            yield from self._from_jpeg_2000()
            return
        self._check_layout()
        yield from self._pictures()
        if method := history.lossy_method(self._frames):
            history.record(self._data_set, method, self._frames)

    def assemble(self, results: list[bytes]) -> bytes:
        data_set, stated = self._data_set, self._stated
        if len(self._labels) > 1:
            listed = " and ".join(sorted(self._labels))
            raise DicomError(f"its frames are {listed}, which one header cannot describe; {KEEP}")
        if stated.samples_per_pixel == 3:
            stated = stated._replace(photometric=self._labels.pop(), is_planar=False)
            data_set.put("PhotometricInterpretation", stated.photometric)
            data_set.put("PlanarConfiguration", 0)
        if stated.bits_stored != data_set.short("BitsStored") or data_set.raw("HighBit"):
            data_set.put("BitsStored", stated.bits_stored)
            data_set.put("HighBit", stated.bits_stored - 1)
        if len(results) > 1 and not data_set.text("NumberOfFrames").strip("0"):
            data_set.put("NumberOfFrames", str(len(results)))
        self._overlays.store()
        fragments = [each + bytes(len(each) % 2) for each in results]
        contents.put_frames(data_set, fragments)
        data = contents.written(self._file, self._syntax)
        found = contents.frames_of(contents.header_of(data, "the result"))
        if [(each.codestream, each.format) for each in found] != [(f, stated) for f in fragments]:
            raise DicomError("the result does not read back; keep the source, and report this")
        return data

    def _check_layout(self) -> None:
        stated, pixel_data = self._stated, self._data_set[PIXEL_DATA]
        if (high := self._data_set.short("HighBit")) not in (None, stated.bits_stored - 1):
            raise DicomError(
                f"HighBit is {high} and BitsStored is {stated.bits_stored}, but HTJ2K holds only "
                f"the lowest bits; correct the header if it is wrong, or {KEEP}"
            )
        if self._frames[0].transfer_syntax in syntaxes.UNCOMPRESSED and not pixel_data.is_delimited:
            needed = -(-len(self._frames) * stored_bits(stated) // 16) * 2
            if any(surplus := pixel_data.value[needed:]):
                raise DicomError(
                    f"PixelData has {len(surplus):,} bytes after its last frame, which would be "
                    f"lost; correct the header if it is wrong, or {KEEP}"
                )

    def _pictures(self) -> Iterator[Picture]:
        stated = self._stated
        samples.check_depth(stated)
        for frame in self._frames:
            decoded = math.prod(stated.shape) * stated.dtype.itemsize
            check_size(frame.name, decoded, len(frame.codestream))
            pixels, label = samples.stored(frame, self._device)
            self._overlays.collect(pixels)
            pixels = samples.within_bits(pixels, stated.bits_stored, self._overlays.mask)
            transforms = stated.samples_per_pixel == 3 and label == "RGB"
            self._labels.add("YBR_RCT" if transforms else label)
            yield samples.picture(pixels, stated, transforms=transforms)

    def _from_jpeg_2000(self) -> Iterator[Picture | Stream]:
        frames, stated = self._frames, self._stated
        kinds = set(jpeg2000.summaries([frame.codestream for frame in frames], frames))
        for coded in kinds:
            jpeg2000.check_shape(frames[0], coded)
        if (bits := max(coded.bits for coded in kinds)) > stated.bits_allocated:
            raise DicomError(
                f"its codestream has {bits} bits, but BitsAllocated is {stated.bits_allocated}; "
                f"correct the header, or {KEEP}"
            )
        if is_lossy := any(coded.is_lossy for coded in kinds):
            history.record(self._data_set, history.JPEG_2000, frames)
        # A stream with the reversible wavelet may have been cut short, and nothing in it says so.
        may_be_lossy = is_lossy or frames[0].transfer_syntax == syntaxes.PART_1
        is_palette = stated.photometric == _PALETTE
        if not self._overlays.mask:  # Readers go by the codestream's depth.
            self._stated = stated._replace(bits_stored=bits)
        if may_be_lossy and not is_palette:
            self._syntax = syntaxes.HTJ2K
        # Where no header could agree with the codestreams, their samples are encoded anew.
        agree = all(c.is_plain and (c.bits, c.signed) == (bits, stated.signed) for c in kinds)
        if not agree or self._overlays.mask or (may_be_lossy and is_palette):
            yield from self._pictures()
            return
        if not may_be_lossy and min(coded.levels for coded in kinds) < samples.levels_for(stated):
            self._syntax = syntaxes.HTJ2K_LOSSLESS
        for coded in kinds:
            transformed = "YBR_ICT" if coded.is_lossy else "YBR_RCT"
            label = transformed if coded.is_rgb else samples.jpeg_2000_colours(stated, coded)
            self._labels.add(label)
        for stream in streams_of(frames):
            yield stream._replace(data=jpeg2000.without_boxes(stream.data))
