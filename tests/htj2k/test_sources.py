"""Sources that are easily mistaken: generators that reuse their objects, arrays, and ``~``."""

import array
import contextlib
import gc
import io
import mmap
import re
import threading

import numpy as np
import pytest

from numbagpu import htj2k
from numbagpu.htj2k.addresses import hold
from numbagpu.htj2k.sources import list_sources
from tests.htj2k.end_to_end import assert_pixels, encode, on_both, picture, with_bad_block

PIXELS = np.stack([picture((20, 30), seed=seed) for seed in range(4)])


@pytest.fixture(scope="module")
def padded():
    return [encode(pixels).ljust(2000, b"\0") for pixels in PIXELS]


@on_both
@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: memoryview(x).toreadonly(), lambda x: np.frombuffer(x, "u1")[:-1]],
)
def test_a_generator_may_refill_one_buffer(device, padded, view):
    def refilled():
        buffer = bytearray(2000)
        for stream in padded:
            buffer[:] = stream
            yield view(buffer)

    assert_pixels(htj2k.decode_stack(refilled(), device=device), PIXELS)


@pytest.mark.parametrize("reduce", [0, 1])
def test_a_generator_may_refill_or_close_its_files(padded, tmp_path, reduce):
    def refilled(file):
        for stream in padded:
            file.seek(0)
            file.write(stream.ljust(1_100_000, b"\0"))
            file.seek(0)
            yield file

    def closed():
        for number, stream in enumerate(padded):
            (tmp_path / f"{number}").write_bytes(stream.ljust(1_100_000, b"\0"))
            with (tmp_path / f"{number}").open("rb") as file:
                yield file

    expected = htj2k.decode_stack(padded, reduce=reduce, device="cpu")
    with (tmp_path / "one").open("w+b") as file:
        for sources in refilled(io.BytesIO()), refilled(file), closed():
            assert_pixels(htj2k.decode_stack(sources, reduce=reduce, device="cpu"), expected)


def test_a_generator_may_repeat_a_path_but_not_refill_it(padded, tmp_path):
    def refilled():
        for number, stream in enumerate(padded):
            path.write_bytes(stream + bytes(number))
            yield path

    path = tmp_path / "one.j2c"
    with pytest.raises(ValueError, match="yield the file's bytes"):
        htj2k.decode_stack(refilled(), device="cpu")
    assert_pixels(htj2k.decode_stack(iter([path, path]), device="cpu"), PIXELS[[1, 1]])


def test_a_generators_bad_files_are_reported_in_their_places(padded, tmp_path):
    (tmp_path / "bad.j2c").write_bytes(b"junk")
    (closed := io.BytesIO()).close()
    with (tmp_path / "bad.j2c").open("rb") as file:
        sources = iter([closed, padded[0], file])
        first, second, third = htj2k.decode_batch(sources, errors="return", device="cpu")
    assert "closed file" in str(first) and "bad.j2c" in str(third)
    assert_pixels(second, PIXELS[0])


def test_a_generator_may_refill_one_region(padded):
    def refilled():
        region = np.array([0, 0, 5, 5])
        for _ in padded:
            yield region
            region += 1

    expected = np.stack([PIXELS[k, k : k + 5, k : k + 5] for k in range(4)])
    assert_pixels(htj2k.decode_stack(padded, regions=refilled(), device="cpu"), expected)
    patches = htj2k.open(padded[0]).read_regions(refilled(), device="cpu")
    assert_pixels(np.stack(patches), np.stack([PIXELS[0, k : k + 5, k : k + 5] for k in range(4)]))


def test_what_cannot_change_is_not_copied_and_a_repeat_is_copied_once(padded, tmp_path):
    (tmp_path / "a").write_bytes(padded[0])
    fixed = np.memmap(tmp_path / "a", mode="r"), np.frombuffer(padded[0], "u1")
    for source, taken in zip(fixed, list_sources(iter(fixed), partly=False), strict=True):
        assert np.shares_memory(source, np.asarray(taken))
    first, second = list_sources(iter([bytearray(padded[0])] * 2), partly=False)
    assert first is second


@pytest.mark.parametrize("function", [htj2k.decode_batch, htj2k.decode_stack, htj2k.submit])
def test_an_array_of_bytes_is_one_source(padded, function):
    flat = np.frombuffer(padded[0], "u1")
    for source in flat, flat[:, None], flat.view("u2"), array.array("B", padded[0]):
        assert_pixels(htj2k.decode(source, device="cpu"), PIXELS[0])
        with pytest.raises(TypeError, match="for a single one, use decode"):
            function(source, device="cpu")
    with pytest.raises(TypeError, match="not uint8"):
        function(list(flat), device="cpu")


def test_an_array_of_rows_paths_or_objects_is_a_list(padded, tmp_path):
    paths = [tmp_path / f"{number}" for number in range(4)]
    for path, stream in zip(paths, padded, strict=True):
        path.write_bytes(stream)
    rows = np.frombuffer(b"".join(padded), "u1").reshape(4, -1)
    for sources in rows, np.array(paths, str), np.array(padded, object), np.array(padded):
        assert_pixels(htj2k.decode_stack(sources, device="cpu"), PIXELS)
    with pytest.raises(TypeError, match="not an array of objects"):
        htj2k.decode(np.array(padded, object), device="cpu")


def test_a_path_may_start_at_home(padded, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.j2c").write_bytes(padded[0])
    for path in "~/a.j2c", type(tmp_path)("~/a.j2c"):
        assert htj2k.info(path).shape == PIXELS[0].shape
        for pixels in (
            htj2k.decode(path, device="cpu"),
            htj2k.open(path).read(device="cpu"),
            *htj2k.decode_components(path, device="cpu"),
            *htj2k.decode_batch([path], device="cpu"),
            *htj2k.decode_stack([path], device="cpu"),
        ):
            assert_pixels(pixels, PIXELS[0])


def test_a_folder_named_with_a_tilde_comes_before_home(padded, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~").mkdir()
    (tmp_path / "~" / "a.j2c").write_bytes(padded[0])
    (tmp_path / "a.j2c").write_bytes(padded[1])
    assert_pixels(htj2k.decode("~/a.j2c", device="cpu"), PIXELS[0])


def test_a_held_view_may_be_collected_in_a_cycle():
    """Python 3.11 clears a view that has an export, and crashes when it then frees it."""
    buffer = bytearray(10)
    view = memoryview(buffer)
    cycle = [view, hold([view])]
    cycle.append(cycle)
    del view, cycle
    gc.collect()
    buffer.clear()


@pytest.mark.parametrize(
    "call",
    [
        htj2k.info,
        htj2k.open,
        lambda source: htj2k.decode(source, device="cpu"),
        lambda source: htj2k.decode(source, region=(0, 0, 999, 999), device="cpu"),
        lambda source: htj2k.decode(source, out=np.empty(3), device="cpu"),
        lambda source: htj2k.decode_components(source, device="cpu"),
        lambda source: htj2k.decode_batch([source], reduce=9, device="cpu"),
        lambda source: htj2k.decode_stack([source], device="cpu"),
        lambda source: htj2k.decode_stack([source], out=np.empty(3), device="cpu"),
    ],
)
def test_an_error_does_not_hold_its_source(call):
    """Or the end of a map's with block would raise BufferError in its place."""
    damaged, errors = with_bad_block(encode(PIXELS[0])), []
    for data in damaged[:30], damaged[:-20], damaged:
        with mmap.mmap(-1, len(data)) as source:
            source[:] = data
            try:
                call(source)
            except ValueError as error:
                errors.append(error)
    assert errors


@pytest.mark.parametrize("part", ["blocks", "coding"])
def test_bytes_that_change_during_a_read_cannot_crash_it(part):
    """As those of a large file may. Nothing that was checked may be read again and trusted."""
    stream = encode(picture((512, 512), bits=3), tile=(64, 64))
    source, done = np.frombuffer(stream, "u1").copy(), threading.Event()
    if part == "blocks":  # Each tile's last, whose end has the length of its suffix.
        places, bad = [match.start() - 1 for match in re.finditer(b"\xff\x90", stream)][1:], 0xFF
    else:  # The levels, and the size of the blocks.
        places, bad = [stream.index(b"\xff\x52") + 9 + k for k in range(3)], 0x3F
    places = np.tile(places, 100_000 // len(places))
    values = np.where(np.random.default_rng(0).random(len(places)) < 0.9, source[places], bad)

    def rewrite():
        while not done.is_set():
            source[places] = values

    htj2k.decode(source, device="cpu")  # It compiles.
    (writer := threading.Thread(target=rewrite)).start()
    try:
        for _ in range(500):
            with contextlib.suppress(htj2k.DecodeError):
                htj2k.decode(source, device="cpu")
    finally:
        done.set()
        writer.join()
