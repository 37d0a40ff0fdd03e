"""Checks a transcoded file against its source, with pydicom and OpenJPEG as the reader."""

import struct
import warnings

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_fragments, generate_frames
from pydicom.pixels import get_decoder

# What may differ. The tests say how.
REWRITTEN = {
    "PixelData",
    "PhotometricInterpretation",
    "PlanarConfiguration",
    "BitsStored",
    "HighBit",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "LossyImageCompression",
}
ADDED = {"LossyImageCompressionMethod", "LossyImageCompressionRatio"}
_COD, _TLM, _SOT, _RPCL = 0xFF52, 0xFF55, 0xFF90, 2
_WORDS = {"OW": "u2", "OF": "u4", "OL": "u4", "OD": "u8", "OV": "u8"}


def samples(dataset):
    """With no conversion of colours. Our plug-in is no reference."""
    syntax = dataset.file_meta.TransferSyntaxUID
    plugin = "pylibjpeg" if syntax in uid.JPEG2000TransferSyntaxes else ""
    with warnings.catch_warnings(action="ignore"):
        return get_decoder(syntax).as_array(dataset, raw=True, decoding_plugin=plugin)[0]


def values(dataset, leave_out=()):
    found, is_big_endian = {}, dataset.original_encoding[1] is False
    for element in dataset:
        value = element.value
        if element.VR == "SQ":
            value = list(map(values, value))
        elif is_big_endian and element.VR in _WORDS and value:
            value = np.frombuffer(value, _WORDS[element.VR]).byteswap().tobytes()
        if element.tag.element and element.keyword not in leave_out:
            found[element.tag] = value
    return found


def main_header(codestream):
    assert codestream[:4] == b"\xff\x4f\xff\x51"
    at, segments = 2, {}
    while (head := struct.unpack_from(">HH", codestream, at))[0] != _SOT:
        segments[head[0]] = codestream[at + 4 : at + 2 + head[1]]
        at += 2 + head[1]
    return segments


def assert_conforms(dataset):
    """To PS3.5 8.2.14 and A.4.4."""
    syntax, count = dataset.file_meta.TransferSyntaxUID, int(dataset.get("NumberOfFrames") or 1)
    assert len(list(generate_fragments(dataset.PixelData))) == 1 + count
    for codestream in generate_frames(dataset.PixelData, number_of_frames=count):
        assert len(codestream) % 2 == 0
        assert codestream.removesuffix(b"\0").endswith(b"\xff\xd9")
        segments = main_header(codestream)
        capabilities, x1, y1, x0, y0 = struct.unpack_from(">H4I", size := segments[0xFF51])
        assert capabilities & 0x4000
        assert (y1 - y0, x1 - x0) == (dataset.Rows, dataset.Columns)
        depth = dataset.PixelRepresentation << 7 | dataset.BitsStored - 1
        assert size[36:] == bytes([depth, 1, 1]) * dataset.SamplesPerPixel
        _, order, _, transforms, levels, _, _, _, is_reversible = struct.unpack_from(
            ">BBH6B", segments[_COD]
        )
        label = dataset.PhotometricInterpretation
        if transforms:
            assert label == ("YBR_RCT" if is_reversible else "YBR_ICT")
        else:
            assert label in ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB", "YBR_FULL")
        if syntax == uid.HTJ2K:
            assert label != "PALETTE COLOR"
        else:
            assert is_reversible
            assert syntax in (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)
        if syntax == uid.HTJ2KLosslessRPCL:
            assert order == _RPCL
            assert _TLM in segments
            assert max(dataset.Rows, dataset.Columns) <= 64 << levels
    assert dataset.get("HighBit", dataset.BitsStored - 1) == dataset.BitsStored - 1
    assert dataset.SamplesPerPixel == 1 or dataset.PlanarConfiguration == 0


def assert_same_elements(before, after, changed=()):
    leave_out = {*REWRITTEN, *changed, *(each for each in ADDED if not before.get(each))}
    assert values(after, leave_out) == values(before, leave_out)


def assert_faithful(source, target, changed=()):
    """It returns the result."""
    before, after = pydicom.dcmread(source, force=True), pydicom.dcmread(target)
    assert_conforms(after)
    np.testing.assert_array_equal(samples(after), samples(before))
    assert_same_elements(before, after, changed)
    return after
