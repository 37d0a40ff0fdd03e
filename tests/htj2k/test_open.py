"""``open``, and regions of files that are too large to read whole."""

import concurrent.futures
import gzip
import io
import os
import pickle
import re
import resource
import struct
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numbagpu import htj2k
from numbagpu.htj2k import large_files
from numbagpu.htj2k.codestream import index, parsed_tiles, workspace
from numbagpu.htj2k.pipeline import loading, parts
from tests.htj2k.end_to_end import assert_pixels, fetch, limited, on_both, picture, place
from tests.htj2k.streams import box, container
from tests.htj2k.test_indexing import indexing
from tests.htj2k.test_parsing import any_streams

imagecodecs = pytest.importorskip("imagecodecs")
large_images = pytest.importorskip("bench.cases.support.large_images")
benchmark = pytest.importorskip("bench.cases.patches")

SIDE, ACROSS = 64, 40
TILE = picture((SIDE, SIDE)) | np.random.default_rng(0).integers(64, size=(SIDE, SIDE), dtype="u1")
LAYOUTS = ("tlm", "sot", "plt", "untiled")
REGION = (1000, 1500, 1040, 1570)
on_linux = pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="reads /proc")


def write(path, layout, across=ACROSS, tile=TILE):
    pattern = large_images.Pattern(tile)
    if layout in ("plt", "untiled"):
        pattern.write_precincts(path, across, plt=layout == "plt")
    else:
        pattern.write_tiles(path, across, tlm=layout == "tlm")
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Of 5 MB each, with OpenJPEG's picture of them."""
    folder = tmp_path_factory.mktemp("large")
    paths = {layout: write(folder / f"{layout}.j2c", layout) for layout in LAYOUTS}
    assert min(path.stat().st_size for path in paths.values()) > index.INDEXED_BYTES
    return {k: (path, imagecodecs.jpeg2k_decode(path.read_bytes())) for k, path in paths.items()}


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "slide.j2c", "tlm")


def crop(pixels, region):
    return pixels[region[0] : region[2], region[1] : region[3]]


def tiled(region, tile=TILE):
    y0, x0, y1, x1 = region
    return tile[np.arange(y0, y1)[:, None] % len(tile), np.arange(x0, x1) % len(tile)]


def peak_bytes(call):
    call()  # Compiling takes memory too.
    return benchmark.host_bytes(call)


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


@st.composite
def regions(draw):
    y, x = (draw(st.integers(0, SIDE * ACROSS - 1)) for _ in range(2))
    ends = (min(start + draw(st.integers(1, 150)), SIDE * ACROSS) for start in (y, x))
    return y, x, *ends


@given(st.sampled_from(LAYOUTS), st.lists(regions(), max_size=4))
def test_regions_are_openjpegs(files, layout, wanted):
    path, pixels = files[layout]
    with htj2k.open(path) as image:
        patches = image.read_regions(iter(wanted), device="cpu")
    for patch, region in zip(patches, wanted, strict=True):
        assert_pixels(patch, crop(pixels, region))


@on_both
@pytest.mark.parametrize("layout", LAYOUTS)
def test_options_are_those_of_decode(files, layout, device):
    path, pixels = files[layout]
    out = place(np.zeros((40, 70), "f4"), device)
    with htj2k.open(path) as image:
        assert image.info == htj2k.info(path) and image.info.shape == pixels.shape
        assert image.read(REGION, out=out, device=device) is out
        small = image.read((300, 7, 320, 40), reduce=2, dtype="i2", device=device)
        good, bad = image.read_regions([REGION, (0, 0, 9999, 9)], errors="return", device=device)
    assert_pixels(out, crop(pixels, REGION).astype("f4"))
    whole = htj2k.decode(path.read_bytes(), reduce=2, device="cpu")
    assert_pixels(small, whole[300:320, 7:40].astype("i2"))
    assert_pixels(good, crop(pixels, REGION))
    assert type(bad) is ValueError and path.name in str(bad)


@on_both
def test_patches_of_several_files_are_one_part(files, device):
    images = [htj2k.open(path) for path, _ in files.values()]
    with limited(host_bytes=9 << 20, device_bytes=9 << 20):  # Less than two files.
        decoding = htj2k.submit(images, regions=[REGION] * 4, stack=True, device=device)
    assert_pixels(decoding.finish(), np.stack([crop(x, REGION) for _, x in files.values()]))
    assert decoding.statistics.parts == 1


@pytest.mark.parametrize("encode", [imagecodecs.htj2k_encode, imagecodecs.jpeg2k_encode])
def test_small_images_and_classic_ones(encode):
    data = bytes(encode(TILE))
    for source in data, bytearray(data), io.BytesIO(data):
        with indexing(), htj2k.open(source) as image:
            assert_pixels(image.read(device="cpu"), TILE)
            assert_pixels(image.read((3, 5, 40, 9), device="cpu"), TILE[3:40, 5:9])


@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_no_call_reads_the_whole_file(files, layout):
    path, _ = files[layout]

    def from_a_file():
        with path.open("rb") as file:
            htj2k.decode(file, region=REGION, device="cpu")

    for call in (
        from_a_file,
        lambda: htj2k.info(path),
        lambda: htj2k.open(path).read(REGION, device="cpu"),
        lambda: htj2k.decode(path, region=REGION, device="cpu"),
        lambda: htj2k.decode_batch([path] * 3, regions=[REGION] * 3, device="cpu"),
    ):
        assert peak_bytes(call) < 1 << 20
    small = peak_bytes(lambda: htj2k.decode(path, reduce=3, device="cpu"))
    assert small < 0.6 * path.stat().st_size  # Most of it is the tables of so many tiles.


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_patchs_work_does_not_grow_with_the_file(tmp_path, layout, monkeypatch):
    monkeypatch.setattr(index, "INDEXED_BYTES", 0)
    monkeypatch.setattr(parsed_tiles, "LARGE_PIXELS", 1 << 20)
    tile = TILE[:16, :16]
    expected = imagecodecs.jpeg2k_decode(write(tmp_path / "a", layout, 12, tile).read_bytes())
    for across in 80, 253:
        far = 16 * (across - 12)
        with htj2k.open(write(tmp_path / f"{across}", layout, across, tile)) as image:
            image.read((0, 0, 1, 1), device="cpu")
            with limited(parsing_steps=1000, image_bytes=1 << 20, expansion=1):
                patch = image.read((far + 90, far + 80, far + 120, far + 99), device="cpu")
            assert_pixels(patch, expected[90:120, 80:99])


@on_both
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_slide_of_over_2_to_the_33_pixels_is_read_in_parts(tmp_path, layout, device):
    blank = np.full((1024, 1024), 128, "u1")
    blank[500:520, 500:520] = TILE[:20, :20]
    far = 90 * 1024
    region = (far + 490, far + 490, far + 530, far + 530)
    with htj2k.open(write(tmp_path / "slide.j2c", layout, 91, blank)) as image:
        assert image.info.shape == (91 * 1024,) * 2
        with limited(pixels=1600, samples=1600, precincts=5, packets=5, blocks=50):
            assert_pixels(image.read(region, device=device), tiled(region, blank))
        with pytest.raises(htj2k.DecodeError, match=r"set_limits\(pixels="):
            image.read(device=device)


def test_positions_beyond_4_gib(tmp_path, path):
    data = write(tmp_path / "plain.j2c", "sot", 2).read_bytes()
    first = data.index(b"\xff\x90\0\x0a")
    size, gap = (len(data) - 2 - first) // 4, (1 << 31) + 5
    with path.open("wb") as file:  # The first two tiles are sparse stretches of zeros.
        file.write(data[:first])
        for tile in range(2):
            file.write(struct.pack(">HHHIBBH", 0xFF90, 10, tile, gap, 0, 1, 0xFF93))
            file.seek(first + (tile + 1) * gap)
        file.write(data[first + 2 * size :])
    assert_pixels(htj2k.decode(path, region=(64, 0, 128, 128), device="cpu"), np.tile(TILE, 2))
    path.unlink()


def test_an_open_file_is_taken_from_its_position(path):
    path.write_bytes(b"x" * 5000 + container(path.read_bytes()))
    with path.open("rb") as file:
        file.read(5000)
        image = htj2k.open(file)
        assert file.read() == b""
    assert_pixels(image.read(REGION, device="cpu"), tiled(REGION))


def test_a_file_whose_descriptor_has_other_bytes_is_read(path, tmp_path):
    with gzip.open(tmp_path / "a.gz", "wb", compresslevel=0) as file:
        file.write(path.read_bytes())
    with gzip.open(tmp_path / "a.gz") as file:
        assert_pixels(htj2k.decode(file, region=REGION, device="cpu"), tiled(REGION))


@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 100), os.utime])
def test_a_file_that_changes_while_open_is_an_error(path, change):
    os.utime(path, (0, 0))
    with htj2k.open(path) as image:
        change(path)
        for read in image.read, lambda **options: image.read_regions([REGION], **options):
            with pytest.raises(OSError, match=r"slide\.j2c has been truncated or changed"):
                read(device="cpu")


@on_both
def test_a_file_that_is_written_to_during_a_read_is_an_error(path, device, monkeypatch):
    planning, small = parts.Part.planning, bytes(imagecodecs.htj2k_encode(TILE))
    monkeypatch.setattr(parts.Part, "planning", lambda *each: os.utime(path) or planning(*each))
    os.utime(path, (0, 0))
    with pytest.raises(OSError, match=r"slide\.j2c has been truncated or changed"):
        htj2k.decode(path, region=REGION, device=device)
    os.utime(path, (0, 0))
    options = {"regions": [REGION, None, REGION], "errors": "return", "device": device}
    first, other, last = htj2k.decode_batch([path, small, path], **options)
    assert isinstance(first, OSError) and isinstance(last, OSError)
    assert_pixels(other, TILE)


MOMENTS = {
    "headers": (loading, "read_headers"),
    "index": (loading, "index_of"),
    "packet lengths": (index.Index, "add_packets"),
    "packet headers": (parts.Part, "planning"),
    "blocks": (parts, "read_blocks"),
}


def before(monkeypatch, owner, name, action):
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *each: action() or function(*each))


@on_both
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_file_that_is_truncated_during_a_read_is_an_error(
    tmp_path, moment, layout, device, monkeypatch
):
    path, small = tmp_path / "slide.j2c", bytes(imagecodecs.htj2k_encode(TILE))
    before(monkeypatch, *MOMENTS[moment], lambda: os.truncate(path, 0))
    message = r"slide\.j2c has been truncated or changed"
    with pytest.raises(OSError, match=message):
        htj2k.decode(write(path, layout), region=REGION, device=device)
    with write(path, layout).open("rb") as file:
        options = {"regions": [REGION, None], "errors": "return", "device": device}
        error, other = htj2k.decode_batch([file, small], **options)
    assert type(error) is OSError and re.search(message, str(error))
    assert_pixels(other, TILE)


@pytest.mark.parametrize("moment", ["headers", "packet headers", "blocks"])
def test_an_open_image_survives_truncation_during_a_read(path, moment, monkeypatch):
    with htj2k.open(path) as image:
        before(monkeypatch, *MOMENTS[moment], lambda: os.truncate(path, 20_000))
        with pytest.raises(OSError, match="truncated or changed"):
            image.read(REGION, device="cpu")


@pytest.mark.parametrize("call", [htj2k.info, htj2k.open])
def test_headers_that_are_truncated_as_they_are_read_are_an_error(path, call, monkeypatch):
    before(monkeypatch, workspace.Workspace, "run", lambda: os.truncate(path, 0))
    with pytest.raises(OSError, match="truncated or changed"):
        call(path)


@pytest.mark.parametrize("moment", ["headers", "packet headers", "blocks"])
def test_a_read_that_fails_is_an_error_though_the_file_looks_the_same(path, moment, monkeypatch):
    monkeypatch.setattr(large_files.LargeFile, "has_changed", lambda _: False)
    before(monkeypatch, *MOMENTS[moment], lambda: os.truncate(path, 0))
    with pytest.raises(OSError, match="its storage has failed"):
        htj2k.decode(path, region=REGION, device="cpu")


@on_both
def test_all_of_an_open_image_can_be_decoded(path, device):
    with htj2k.open(path) as image:
        assert_pixels(image.read(device=device), np.tile(TILE, (ACROSS, ACROSS)))


def test_an_open_image_can_be_transcoded(path):
    with htj2k.open(path) as image:
        assert htj2k.transcode(image, device="cpu") == htj2k.transcode(path, device="cpu")


def test_an_open_image_that_is_over_a_limit_is_not_read(path):
    def refused():
        with pytest.raises(htj2k.DecodeError, match="pixels"):
            image.read(device="cpu")

    with htj2k.open(path) as image, limited(pixels=100):
        assert peak_bytes(refused) < 1 << 20


@on_both
@pytest.mark.parametrize("encode", [imagecodecs.htj2k_encode, imagecodecs.jpeg2k_encode])
def test_a_large_file_may_hold_a_short_codestream(tmp_path, encode, device):
    codestream = bytes(encode(TILE))
    codestream = codestream[codestream.index(b"\xff\x4f\xff\x51") :]
    (path := tmp_path / "a.jp2").write_bytes(container(codestream) + box(b"free", bytes(2 << 20)))
    patches = htj2k.decode_batch([path, codestream], regions=[(3, 5, 40, 9)] * 2, device=device)
    for patch in patches:
        assert_pixels(patch, TILE[3:40, 5:9])


def outcome(source, **options):
    try:
        return htj2k.decode(source, device="cpu", **options).tolist()
    except ValueError as error:
        return str(error).removeprefix(f"{source}: ")


@given(any_streams(), st.booleans(), st.integers(0, 40))
def test_any_stream_in_a_file_decodes_as_it_does_in_memory(tmp_path_factory, stream, boxed, cut):
    data = container(bytes(stream)) if boxed else bytes(stream)
    (path := tmp_path_factory.getbasetemp() / "any.j2c").write_bytes(data := data[: -cut or None])
    with mock.patch.object(large_files, "LARGE_BYTES", 0):
        assert outcome(path, region=(0, 0, 1, 1)) == outcome(data, region=(0, 0, 1, 1))


def test_a_file_that_is_replaced_stays_as_it_was_opened(path, tmp_path):
    with htj2k.open(path) as image:
        write(tmp_path / "other.j2c", "sot", tile=TILE.T.copy()).replace(path)
        assert_pixels(image.read(REGION, device="cpu"), tiled(REGION))
    assert_pixels(htj2k.decode(path, region=REGION, device="cpu"), tiled(REGION, TILE.T))


def test_a_file_is_indexed_once_until_it_changes(path, monkeypatch):
    made, make = [], index.Index
    monkeypatch.setattr(index, "Index", lambda *arguments: made.append(1) or make(*arguments))
    for count, tile in enumerate((TILE, TILE.T.copy()), 1):
        write(path, "sot", tile=tile)
        for _ in range(2):
            assert_pixels(htj2k.decode(path, region=REGION, device="cpu"), tiled(REGION, tile))
        assert len(made) == count
    htj2k.decode_batch([path.read_bytes()] * 5, regions=[REGION] * 5, device="cpu")
    assert len(made) == 3


@on_both
@pytest.mark.parametrize("encode", [imagecodecs.htj2k_encode, imagecodecs.jpeg2k_encode])
def test_an_untiled_image_is_parsed_once_and_may_be_cut_short(encode, device, monkeypatch):
    monkeypatch.setattr(parsed_tiles, "LARGE_PIXELS", 0)
    pixels = picture((140, 150, 3))
    data = bytes(encode(pixels, planar=False))
    small = htj2k.decode(data, reduce=1, device="cpu")
    with htj2k.open(data) as image, htj2k.open(data[:-3000]) as short:
        for each in image, short:
            assert_pixels(each.read((3, 60, 9, 70), reduce=1, device=device), small[3:9, 60:70])
        assert_pixels(image.read((0, 0, 9, 9), device=device), pixels[:9, :9])
        with limited(parsing_steps=20):
            assert_pixels(image.read((130, 9, 140, 20), device=device), pixels[130:, 9:20])
        with pytest.raises(htj2k.DecodeError, match="truncated"):
            short.read((130, 9, 140, 20), device=device)


def test_an_open_image_keeps_no_more_than_the_host_budget(files):
    path, pixels = files["untiled"]

    def kept_bytes():
        tracemalloc.start()
        try:
            with htj2k.open(path) as image:
                assert_pixels(image.read(REGION, device="cpu"), crop(pixels, REGION))
                return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    with limited(host_bytes=100_000):
        kept_bytes()  # The parser's own memory grows, and is kept for any later call.
        assert kept_bytes() < 100_000
    assert kept_bytes() > 100_000


def test_a_buffer_that_changes_while_open_gets_a_new_index(tmp_path):
    small, large = (write(tmp_path / "a", "sot", across).read_bytes() for across in (33, 40))
    buffer = bytearray(small.ljust(len(large), b"\0"))
    with htj2k.open(buffer) as image:
        buffer[:] = large
        region = (2500, 2500, 2560, 2560)
        assert_pixels(image.read(region, device="cpu"), tiled(region))


def test_a_truncated_file_gives_the_tiles_that_it_has(path):
    os.truncate(path, path.stat().st_size * 9 // 10)
    with htj2k.open(path) as image:
        assert_pixels(image.read(REGION, device="cpu"), tiled(REGION))
        with pytest.raises(htj2k.DecodeError, match=r"slide\.j2c: a tile is missing"):
            image.read((2500, 0, 2510, 10), device="cpu")


@on_linux
@on_both
def test_closing(path, device):
    htj2k.decode(path, region=REGION, device=device)
    before = descriptors()
    with htj2k.open(path) as image:
        patch = image.read(REGION, device=device)
        assert not image.closed and descriptors() == before + 1
    image.close()
    assert image.closed and descriptors() == before and "closed" in repr(image)
    assert_pixels(patch, tiled(REGION))
    for use in image.read, image.__enter__, lambda: image.read_regions([], errors="return"):
        with pytest.raises(ValueError, match="the image is closed"):
            use()


@on_linux
def test_a_batch_opens_few_files_at_a_time(path, tmp_path, monkeypatch):
    counts, take_rest = [], large_files.take_rest
    paths = [tmp_path / f"{k}.j2c" for k in range(9)]
    for each in paths:
        each.symlink_to(path)
    monkeypatch.setattr(loading, "_MOST_OPEN_FILES", 2)
    monkeypatch.setattr(
        large_files, "take_rest", lambda f: counts.append(descriptors()) or take_rest(f)
    )
    patches = htj2k.decode_stack(paths, regions=[REGION] * 9, device="cpu")
    assert_pixels(patches, np.stack([tiled(REGION)] * 9))
    assert max(counts) - min(counts) < 2


@on_linux
@pytest.mark.parametrize("is_one_file", [False, True])
def test_a_generator_may_yield_more_files_than_can_be_open(tmp_path, is_one_file, monkeypatch):
    monkeypatch.setattr(large_files, "LARGE_BYTES", 0)
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = 2 * descriptors() + 20
    pictures = np.arange(most * 64, dtype="uint16").reshape(most, 8, 8)
    streams = [container(bytes(imagecodecs.htj2k_encode(each))) for each in pictures]
    (joined := tmp_path / "all").write_bytes(b"".join(streams))

    def files():
        for k, stream in enumerate(streams):
            (own := tmp_path / f"{k}.jph").write_bytes(stream)
            with (joined if is_one_file else own).open("rb") as file:
                file.seek(sum(map(len, streams[:k])) if is_one_file else 0)
                yield file
            own.unlink()

    htj2k.decode(joined, region=(2, 1, 5, 7), device="cpu")  # Compiling opens files of its own.
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, usual[1]))
    try:
        patches = htj2k.decode_stack(files(), regions=[(2, 1, 5, 7)] * most, device="cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    assert_pixels(patches, pictures[:, 2:5, 1:7])


def test_threads_share_an_image_and_may_close_it(files):
    path, pixels = files["plt"]
    os.utime(path)
    image = htj2k.open(path)

    def read(k):
        if k == 20:
            image.close()
        try:
            patch = image.read((50 * k, 9, 50 * k + 70, 200), device="cpu")
        except ValueError as error:
            return str(error)
        return (fetch(patch) == pixels[50 * k : 50 * k + 70, 9:200]).all()

    with concurrent.futures.ThreadPoolExecutor(4) as executor:
        results = list(executor.map(read, range(30)))
    assert True in results and "closed" in results[20] and False not in results


def test_an_image_pickles_as_its_path(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    pickled = pickle.dumps(htj2k.open(path.name))
    monkeypatch.chdir("/")
    assert len(pickled) < 1000 and b"numbagpu.htj2k.image" not in pickled
    assert_pixels(pickle.loads(pickled).read(REGION, device="cpu"), tiled(REGION))
    with pytest.raises(TypeError, match="by its path"):
        pickle.dumps(htj2k.open(path.read_bytes()))


def test_what_cannot_be_opened(tmp_path):
    (tmp_path / "empty").touch()
    with pytest.raises(htj2k.DecodeError, match="not JPEG 2000"):
        htj2k.open(tmp_path / "empty")
    with pytest.raises(FileNotFoundError):
        htj2k.open(tmp_path / "absent")
    with pytest.raises(TypeError, match="not list"):
        htj2k.open([])
