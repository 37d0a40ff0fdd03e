"""``numbagpu encode`` and ``numbagpu transcode``, as a user meets them."""

import os
import re
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from numbagpu import htj2k
from numbagpu.cli import main
from tests.htj2k.end_to_end import encode, on_both, picture
from tests.integrations.dicom.files import as_bytes, part_1, uncompressed
from tests.integrations.dicom.transcoded import assert_faithful

pytestmark = pytest.mark.xdist_group("htj2k")

GREY, RGB = picture((20, 33), "uint16", bits=12), picture((20, 33, 3))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command, on the CPU unless told otherwise, and returns what it printed."""

    def run(command, *arguments, status=0):
        assert main([command, "-o", "out", "--device", "cpu", *arguments]) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)
    return run


def outputs():
    return sorted(str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file())


def theirs(name):
    """OpenJPEG's pixels."""
    return imagecodecs.jpeg2k_decode(Path(name).read_bytes())


def is_high_throughput(name):
    data = Path(name).read_bytes()
    return bool(data[data.index(b"\xff\x4f\xff\x51") + 6] & 0x40)


# encode


@on_both
def test_a_folder_of_pictures(run, device):
    signed = picture((9, 5, 2), "int16")
    Path("in/a.png").write_bytes(imagecodecs.png_encode(RGB))
    Path("in/notes.txt").write_text("a note")
    tifffile.imwrite("in/sub/a.TIF", GREY, byteorder=">")
    tifffile.imwrite(
        "in/b.tiff", RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    )
    np.save("in/c.d.npy", signed.astype(">i2"))
    printed = run("encode", "in", "--device", device)
    expected = {"a.jph": RGB, "b.jph": RGB, "c.d.jph": signed, "sub/a.jph": GREY}
    assert outputs() == list(expected)
    for name, pixels in expected.items():
        assert_array_equal(theirs(f"out/{name}"), pixels, strict=True)
        assert Path("out", name).read_bytes()[4:8] == b"jP  "
    assert "Of 5 files: 4 converted, 1 skipped." in printed.out
    assert ("the CPU" in printed.out) == (device == "cpu")
    assert "in/notes.txt: skipped: it is not a PNG, TIFF or NumPy file" in printed.err


def test_the_options(run):
    np.save("in/a.npy", GREY)
    run("encode", "in", "--format", "j2c", "--bits", "12", "--step", "40")
    assert Path("out/a.j2c").read_bytes()[:2] == b"\xff\x4f"
    assert htj2k.info("out/a.j2c").components[0].bits == 12
    assert 1 < np.std(theirs("out/a.j2c") - GREY.astype(float)) < 40
    assert "1 there already" in run("encode", "in", "--format=j2c", "--bits=12", "--step=40").out
    assert "exists" in run("encode", "in", "--format=j2c", "--bits=12", "--step=9", status=1).err


def test_a_lossy_result_is_checked_too(run, monkeypatch):
    np.save("in/a.npy", GREY)
    monkeypatch.setattr(htj2k, "encode_batch", lambda *_, **__: [encode(GREY + 20)])
    assert "so it was discarded" in run("encode", "in", "--step", "4", status=1).err
    assert outputs() == []


@pytest.mark.parametrize("option", ["--step=0", "--step=nan", "--step=x", "--bits=17"])
def test_bad_options(run, option):
    with pytest.raises(SystemExit, match="2"):
        run("encode", "in", option)


def test_what_would_lose_something_fails_and_the_rest_go_on(run):
    np.save("in/good.npy", RGB)
    np.save("in/deep.npy", GREY)
    np.save("in/float.npy", GREY.astype(np.float32))
    np.save("in/line.npy", GREY[0])
    np.save("in/pickle.npy", np.array([None]))
    tifffile.imwrite("in/pages.tif", np.stack([GREY, GREY]))
    tifffile.imwrite("in/white.tif", GREY, photometric="miniswhite")
    frames = [Image.fromarray(each) for each in (RGB, ~RGB)]
    frames[0].save("in/film.png", save_all=True, append_images=frames[1:])
    Path("in/cut.png").write_bytes(imagecodecs.png_encode(RGB)[:200])
    Path("in/empty.png").touch()
    printed = run("encode", "in", "--bits", "8", status=1)
    reasons = dict(re.findall(r"in/(\w+)\.\w+: failed: (.*)", printed.err))
    assert outputs() == ["good.jph"]
    assert len(reasons) == 9
    assert "float32" in reasons["float"]
    assert "8" in reasons["deep"]
    assert "MINISWHITE" in reasons["white"]
    assert "several pictures" in reasons["pages"] == reasons["film"]
    assert "9 of 10 files failed" in printed.err


def test_a_file_of_which_only_part_would_be_read_fails(run):
    def cut(name, length):
        Path(name).write_bytes(Path(name).read_bytes()[:length])

    grey = picture((64, 64))
    with Path("in/arrays.npy").open("wb") as file:
        np.save(file, grey)
        np.save(file, grey)
    tifffile.imwrite("in/page.tif", np.stack([grey, grey]), metadata=None)
    with tifffile.TiffFile("in/page.tif") as file:
        cut("in/page.tif", file.pages[1].offset)
    tifffile.imwrite("in/stack.tif", np.stack([grey, grey]), imagej=True, truncate=True)
    cut("in/stack.tif", -50)
    tifffile.imwrite("in/strip.tif", grey, compression="jpeg")
    cut("in/strip.tif", -50)
    tifffile.imwrite("in/strips.tif", grey, rowsperstrip=16, compression="zlib")
    with tifffile.TiffFile("in/strips.tif", mode="r+") as file:
        counts = file.pages.first.tags["StripByteCounts"]
        counts.overwrite(counts.value[:2])
    assert "5 of 5 files failed" in run("encode", "in", status=1).err


def test_a_tiff_whose_colours_stay_ycbcr_fails(run):
    options = {"photometric": "ycbcr", "compression": "jpeg", "subsampling": (1, 1)}
    tifffile.imwrite("in/planes.tif", RGB.transpose(2, 0, 1), planarconfig="separate", **options)
    tifffile.imwrite("in/usual.tif", RGB, tile=(16, 16), bigtiff=True, **options)
    assert "planes.tif: failed: its colours are YCBCR" in run("encode", "in", status=1).err
    assert outputs() == ["usual.jph"]


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_two_pictures_never_share_a_result(run, force):
    np.save("in/a.npy", RGB)
    tifffile.imwrite("in/a.tif", GREY)
    for _ in range(2):
        assert "out/a.jph already holds in/a.npy" in run("encode", "in", *force, status=1).err
        assert_array_equal(theirs("out/a.jph"), RGB)


# transcode


@on_both
def test_a_folder_of_jpeg_2000_and_dicom(run, device):
    Path("in/a.jp2").write_bytes(imagecodecs.jpeg2k_encode(RGB, level=30, reversible=False))
    Path("in/b.j2k").write_bytes(part_1(GREY))
    Path("in/1.2.3").write_bytes(part_1(RGB))
    Path("in/sub/1.2.3").write_bytes(as_bytes(uncompressed(GREY)))
    before = sum(path.stat().st_size for path in Path("in").rglob("*") if path.is_file())
    printed = run("transcode", "in", "--device", device)
    assert outputs() == ["1.2.3.j2c", "a.jph", "b.j2c", "sub/1.2.3"]
    for source, target in ("a.jp2", "a.jph"), ("b.j2k", "b.j2c"), ("1.2.3", "1.2.3.j2c"):
        assert_array_equal(theirs(f"out/{target}"), theirs(f"in/{source}"))
        assert is_high_throughput(f"out/{target}")
    assert_faithful("in/sub/1.2.3", "out/sub/1.2.3")
    after = sum(Path("out", name).stat().st_size for name in outputs())
    assert f"{before / 1e3:.2f}kB became {after / 1e3:.2f}kB ({after / before:.0%})" in printed.out
    assert printed.err == ""
    assert "Of 4 files: 4 there already." in run("transcode", "in", "--device", device).out


def test_a_bad_file_makes_the_status_1_and_the_rest_go_on(run):
    Path("in/a.j2k").write_bytes(part_1(GREY)[:300])
    Path("in/b.j2k").write_bytes(part_1(GREY))
    Path("in/c.jp2").write_text("a note")
    Path("in/d.txt").write_text("a note")
    printed = run("transcode", "in", status=1)
    assert "Of 4 files: 1 converted, 1 skipped, 2 failed." in printed.out
    assert "in/d.txt: skipped: it is neither JPEG 2000 nor DICOM" in printed.err
    assert outputs() == ["b.j2c"]


def test_a_source_is_not_replaced_even_by_force(run):
    Path("in/a.j2c").write_bytes(data := part_1(GREY))
    assert "is a source" in run("transcode", "in/a.j2c", "-o", "in", "-f", status=1).err
    assert "choose one outside it" in run("transcode", "in", "-o", "in/sub", "-f", status=1).err
    assert Path("in/a.j2c").read_bytes() == data


def test_nothing_to_do_and_nowhere_to_write_are_errors(run):
    assert "found nothing to convert" in run("transcode", "in", status=1).err
    Path("file").touch()
    assert "file is not a folder" in run("transcode", "in", "-o", "file", status=1).err


@pytest.mark.skipif(sys.platform != "linux", reason="needs names of any bytes")
def test_a_name_is_printed_as_text(run):
    name = os.fsdecode(b"\x1b[2J\n\xff\xc3\xa9")
    Path(f"in/{name}.j2k").write_bytes(part_1(GREY))
    Path(f"in/{name}.txt").write_text("a note")
    assert "in/\\x1b[2J\\n\\udcffé.txt: skipped" in run("transcode", "in").err
    assert outputs() == [f"{name}.j2c"]


def test_the_bar_shows_on_a_terminal(run, monkeypatch):
    Path("in/a.j2k").write_bytes(part_1(GREY))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/1" in run("transcode", "in").err


def test_only_dicom_needs_pydicom(run, monkeypatch):
    Path("in/a.j2k").write_bytes(part_1(GREY))
    Path("in/b").write_bytes(as_bytes(uncompressed(GREY)))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    assert "pip install pydicom" in run("transcode", "in", status=1).err
    assert outputs() == ["a.j2c"]
