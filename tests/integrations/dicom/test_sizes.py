"""Huge files cost only the frames that are wanted, and small files cannot take the machine."""

import gzip
import itertools
import os
import struct
import sys
import tracemalloc
import zlib

import numpy as np
import psutil
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, encapsulate_extended

from numbagpu import htj2k
from numbagpu.integrations import dicom
from numbagpu.integrations.dicom.files import extents, fragments, headers
from tests.htj2k.end_to_end import assert_pixels, encode, limited
from tests.integrations.dicom.files import as_bytes, image, item, uncompressed, volume, write
from tests.test_imports import run

pytestmark = pytest.mark.xdist_group("htj2k")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's accounts of a process")

TILES = volume(7, shape=(64, 64))
CODED = list(map(encode, TILES))
DEFLATED = uid.DeflatedExplicitVRLittleEndian


def slide(count, table):
    if table == "uncompressed":
        return uncompressed(
            TILES[0], data=np.resize(TILES, (count, 64, 64)).tobytes(), NumberOfFrames=count
        )
    dataset = image(TILES[0], NumberOfFrames=count)
    coded = list(itertools.islice(itertools.cycle(CODED), count))
    dataset.PixelData = encapsulate(coded, has_bot=table == "basic")
    if table == "extended":
        parts = encapsulate_extended(coded)
        dataset.PixelData, dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths = parts
    return dataset


def cost_of(source, wanted):
    """The bytes read from files, which stand for the time, and the most that were allocated."""
    dicom.read_frames(source(), frames=wanted)
    before = psutil.Process().io_counters().read_chars
    tracemalloc.start()
    try:
        frames = dicom.read_frames(source(), frames=wanted)
        allocated = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    read = psutil.Process().io_counters().read_chars - before
    assert_pixels(dicom.submit(frames, device="cpu").finish(), TILES[np.mod(wanted, 7)])
    return np.array([read, allocated])


@on_linux
@pytest.mark.parametrize("table", ["basic", "extended", "uncompressed"])
def test_the_cost_follows_the_frames_and_not_the_file(tmp_path, table):
    small, large = write(tmp_path, slide(300, table), slide(3000, table))
    few = cost_of(lambda: small, [299, 150, 0])
    assert (cost_of(lambda: large, [2999, 1500, 0]) < 1.5 * few).all()
    assert few.max() < small.stat().st_size / 3
    with large.open("rb") as file:
        assert (cost_of(lambda: file.seek(0) or file, [2999, 1500, 0]) < 1.5 * few).all()


@on_linux
def test_without_a_table_the_pixels_are_still_not_held(tmp_path):
    (path,) = write(tmp_path, slide(1000, "none"))
    assert cost_of(lambda: path, [999, 3])[1] < path.stat().st_size / 20


@pytest.mark.parametrize("table", ["basic", "none"])
def test_an_open_file_is_read_from_its_position_and_stays_open(tmp_path, table):
    (path := tmp_path / "a").write_bytes(b"x" * 999 + as_bytes(slide(1000, table)))
    expected = dicom.read_frames(path.read_bytes()[999:], frames=[998, 3])
    with path.open("rb") as file:
        for _ in range(2):
            file.seek(999)
            found = dicom.read_frames(file, frames=[998, 3])
            assert [each.codestream for each in found] == [each.codestream for each in expected]


@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 2000), os.utime])
@pytest.mark.parametrize("module", [headers, fragments, extents])
def test_an_open_file_that_changes_during_a_read_is_an_error(tmp_path, module, change, monkeypatch):
    (path,) = write(tmp_path, slide(1000, "basic"))
    os.utime(path, (0, 0))
    read = module.run_readers
    monkeypatch.setattr(module, "run_readers", lambda *each: change(path) or read(*each))
    with path.open("rb") as file, pytest.raises(OSError, match=r"0\.dcm has been truncated or"):
        dicom.read_frames(file, frames=[999])


def test_chosen_frames_have_their_own_names_and_groups(tmp_path):
    groups = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, k])]) for k in range(7)]
    (path,) = write(tmp_path, image(*TILES, PerFrameFunctionalGroupsSequence=groups))
    every = dicom.read_frames(path)
    assert (every[5].name, every[5].position) == (f"{path}, frame 6", (0, 0, 5))
    for wanted in ([5, 1, 5], range(2, 4), np.array([6]), []):
        assert dicom.read_frames(path, frames=wanted) == [every[k] for k in wanted]
    assert dicom.read_frames(path, frames=np.int64(3)) == [every[3]]
    (packed := tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    with gzip.open(packed) as file:
        assert dicom.read_frames(file, frames=[2])[0].codestream == every[2].codestream
    for number in (7, -1):
        with pytest.raises(dicom.DicomError, match=f"no frame {number}; .*from 0, and it has 7"):
            dicom.read_frames(path, frames=[0, number])
    for wrong in ([True, False], [1.0], "1", slice(2)):
        with pytest.raises(TypeError, match="frames must be integers"):
            dicom.read_frames(path, frames=wrong)
    with pytest.raises(ValueError, match="needs one file"):
        dicom.read_frames([path, path], frames=[0])


def blank(side):
    """A codestream of a few hundred bytes, whose one tile has no coded blocks."""
    stream = bytearray(encode(np.zeros((8, 8), np.int16)))
    for at in (8, 24):
        stream[at : at + 8] = struct.pack(">II", side, side)
    return bytes(stream)


def deflated(dataset, insert=b"", zeros=0):
    """With some bytes and then so many MiB of zeros, before its pixels."""
    data = as_bytes(dataset)
    start = 144 + struct.unpack_from("<I", data, 140)[0]
    inflated = zlib.decompress(data[start:], -zlib.MAX_WBITS)
    pixels, packer = inflated.index(b"\xe0\x7f\x10\x00"), zlib.compressobj(wbits=-zlib.MAX_WBITS)
    head, mebibyte, tail = (
        packer.compress(piece) + packer.flush(zlib.Z_FULL_FLUSH)
        for piece in (inflated[:pixels] + insert, bytes(1 << 20), inflated[pixels:])
    )
    return data[:start] + head + mebibyte * zeros + tail + packer.flush()


def long_header(group, element, vr, length):
    return struct.pack("<HH2s2xI", group, element, vr, length)


@on_linux
def test_small_files_are_refused_or_read_under_a_memory_cap(tmp_path):
    tile, vast = TILES[0], {"Rows": 65535, "Columns": 65535}
    large = {"Rows": 30000, "Columns": 30000}
    rle = struct.pack("<III52x", 2, 64, 66) + bytes(4)
    claimed = long_header(0x7FE0, 0x10, b"OW", 2 * 46000**2)
    files = {
        "image_bytes": image(tile, codestreams=[blank(65535)] * 100, NumberOfFrames=100, **vast),
        "call_bytes": image(
            tile, codestreams=[blank(8192)] * 100, NumberOfFrames=100, Rows=8192, Columns=8192
        ),
        "but the codestream has": image(tile, codestreams=[blank(30000)]),
        "describes": uncompressed(tile, NumberOfFrames=2**31 - 1, **vast),
        "holds 1": image(tile, NumberOfFrames=2**31 - 1),
        "set_limits": image(
            tile, codestreams=[b"\xff\xd8\xff\xd9"], syntax=uid.JPEGLossless, **vast
        ),
        "cannot hold": image(tile, codestreams=[rle], syntax=uid.RLELossless, **large),
    }
    files = {message: as_bytes(dataset) for message, dataset in files.items()}
    files["expansion"] = deflated(
        uncompressed(tile, syntax=DEFLATED, Rows=46000, Columns=46000), claimed, 9
    )
    files["over the limit"] = deflated(
        uncompressed(tile, syntax=DEFLATED), long_header(0x29, 0x1001, b"OB", 0xFFFF_FFFE), 9
    )
    files["sound"] = deflated(
        uncompressed(tile, syntax=DEFLATED), long_header(0x29, 0x1001, b"OB", 300 << 20), 300
    )
    files["warm"] = as_bytes(image(tile, tile))
    for message, data in files.items():
        (tmp_path / message).write_bytes(data)
    script = f"""
import os, resource, psutil, pytest
from numbagpu import htj2k
from numbagpu.integrations import dicom

os.chdir({str(tmp_path)!r})
htj2k.set_threads(1)
expected = dicom.read_series("warm", device="cpu").pixels[:1]
cap = psutil.Process().memory_info().vms + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
assert (dicom.read_series("sound", device="cpu").pixels == expected).all()
in_halves = lambda path, device: dicom.submit(dicom.read_frames(path), device=device)
for name in {list(files)[:-2]}:
    for read in dicom.read_series, in_halves:
        with pytest.raises((dicom.DicomError, htj2k.DecodeError), match=f"^{{name}}.*{{name}}"):
            read(name, device="cpu")
print("refused")
"""
    assert run(script).strip() == "refused"


@pytest.mark.parametrize("limit", ["image_bytes", "call_bytes"])
def test_the_limits_are_those_of_htj2k(limit):
    zeros = np.zeros((256, 256), np.int16)
    data = as_bytes(uncompressed(zeros, syntax=DEFLATED))
    with limited(**{limit: 9999, "expansion": 1}):
        for read in (dicom.read_frames, lambda each: dicom.read_series(each, device="cpu")):
            with pytest.raises(htj2k.DecodeError, match=rf"source 0.*set_limits\({limit}="):
                read(data)
    assert_pixels(dicom.read_series(data, device="cpu").pixels, zeros[None])


@pytest.mark.parametrize("read", [dicom.read_frames, dicom.read_series])
def test_the_frames_of_many_files_are_counted_together(read):
    """Each takes far more memory and time than its one pixel."""
    frames = np.zeros((100, 1, 1), "u1")
    data = as_bytes(uncompressed(*frames, syntax=uid.DeflatedExplicitVRLittleEndian))
    with limited(call_bytes=1 << 20, expansion=1):
        assert len(dicom.read_frames(data)) == 100
        with pytest.raises(htj2k.DecodeError, match=r"source 1: the call would.*call_bytes"):
            read([data] * 3)
