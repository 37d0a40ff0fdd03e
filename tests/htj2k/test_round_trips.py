"""Pictures through OpenJPH's encoder, which imagecodecs wraps, and back through our decoder."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numbagpu import htj2k
from numbagpu.htj2k.transform import work
from tests.htj2k.end_to_end import (
    assert_pixels,
    encode,
    fetch,
    if_supported,
    on_both,
    picture,
    threads,
)

imagecodecs = pytest.importorskip("imagecodecs")

BLOCK_SIZES = [(1 << w, 1 << h) for w in range(2, 11) for h in range(2, 11) if w + h <= 12]
ORDERS = ["LRCP", "RLCP", "RPCL", "PCRL", "CPRL"]
seeds = st.integers(0, 2**32)


class Case(NamedTuple):
    pixels: np.ndarray
    options: dict

    def encoded(self):
        return encode(self.pixels, **self.options)


@st.composite
def cases(draw, lossy=False, longest=90):
    height, width = draw(st.integers(1, longest)), draw(st.integers(1, longest))
    shape = (height, width, *draw(st.sampled_from([(), (), (2,), (3,), (4,)])))
    bits, signed = draw(st.integers(8 if lossy else 1, 16)), draw(st.booleans())
    bits = if_supported(bitspersample=bits).get("bitspersample", 8 if bits <= 8 else 16)
    dtype = f"{'i' if signed else 'u'}{1 if bits <= 8 else 2}"
    pixels = picture(shape, dtype, draw(seeds), bits)
    options = {
        "bitspersample": bits,
        "resolutions": draw(st.integers(1, 6)),
        "block_size": draw(st.sampled_from(BLOCK_SIZES)),
        "prog_order": draw(st.sampled_from(ORDERS)),
        "tile": draw(st.none() | st.tuples(st.integers(16, 70), st.integers(16, 70))),
        "tlm": draw(st.booleans()),
        "rgb": shape[2:] >= (3,) and draw(st.booleans()),
    }
    if lossy:
        options |= {"level": draw(st.sampled_from([0.002, 0.01, 0.05])), "reversible": False}
    options = if_supported(**options)
    case = Case(pixels, options)
    if not htj2k.info(case.encoded()).levels:
        # With no wavelet, the encoder has no room for the magnitude of the lowest value.
        np.maximum(pixels, 1 - (signed << (bits - 1)), out=pixels)
        case = Case(pixels, options | {"rgb": False})
    return case


def regions_of(shape):
    def span(extent):
        return st.lists(st.integers(0, extent), min_size=2, max_size=2, unique=True).map(sorted)

    return st.builds(lambda y, x: (y[0], x[0], y[1], x[1]), span(shape[0]), span(shape[1]))


def crop(pixels, region):
    return pixels if region is None else pixels[region[0] : region[2], region[1] : region[3]]


def assert_near_openjph(actual, stream, tolerance, bits, **options):
    """OpenJPH does not clamp, so where we saturate, it may be beyond or have wrapped round."""
    actual = fetch(actual)
    theirs = imagecodecs.htj2k_decode(stream, planar=False, **options)
    assert actual.shape == theirs.shape
    lowest = -(1 << (bits - 1)) if actual.dtype.kind == "i" else 0
    assert lowest <= actual.min() <= actual.max() < lowest + (1 << bits)
    inside = (actual >= lowest + 1 + tolerance) & (actual < lowest + (1 << bits) - 1 - tolerance)
    assert np.abs(actual.astype(int) - theirs)[inside].max(initial=0) <= tolerance


@on_both
@given(case=cases())
def test_lossless_streams_come_back_exactly(device, case):
    assert_pixels(htj2k.decode(case.encoded(), device=device), case.pixels)


@on_both
@given(case=cases(lossy=True))
def test_lossy_streams_agree_with_openjph(device, case):
    stream, bits = case.encoded(), case.options.get("bitspersample", 8 * case.pixels.itemsize)
    assert_near_openjph(htj2k.decode(stream, device=device), stream, 1, bits)


@on_both
@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("reduce", [1, 2, 5])
def test_reduced_pictures_agree_with_openjph(device, lossy, reduce):
    pixels = picture((101, 75, 3)) // 2 + 64
    stream = encode(pixels, **({"level": 0.01, "reversible": False} if lossy else {}))
    reduced = htj2k.decode(stream, reduce=reduce, device=device)
    assert reduced.shape == (-(-101 >> reduce), -(-75 >> reduce), 3)
    assert_near_openjph(reduced, stream, int(lossy), 8, skipres=reduce)


@on_both
@given(case=cases() | cases(lossy=True), data=st.data())
def test_a_region_is_a_crop(device, case, data):
    stream = case.encoded()
    reduce = data.draw(st.integers(0, htj2k.info(stream).levels))
    whole = fetch(htj2k.decode(stream, reduce=reduce, device=device))
    region = data.draw(regions_of(whole.shape))
    part = htj2k.decode(stream, reduce=reduce, region=region, device=device)
    assert_pixels(part, crop(whole, region))


@on_both
@settings(max_examples=settings().max_examples // 3)
@given(batch=st.lists(cases(longest=50) | cases(True, 50), min_size=2, max_size=5), data=st.data())
def test_a_batch_may_mix_anything(device, batch, data):
    streams = [case.encoded() for case in batch]
    regions = [data.draw(st.none() | regions_of(case.pixels.shape)) for case in batch]
    images = htj2k.decode_batch(streams, regions=regions, device=device)
    for case, stream, region, image in zip(batch, streams, regions, images, strict=True):
        lossy = "level" in case.options
        whole = fetch(htj2k.decode(stream, device=device)) if lossy else case.pixels
        assert_pixels(image, crop(whole, region))


@on_both
@pytest.mark.parametrize(("dtype", "bits"), [("uint32", 17), ("int32", 20), ("uint32", 24)])
def test_deep_samples(device, dtype, bits):
    pixels = picture((40, 50), dtype, bits=bits)
    assert_pixels(htj2k.decode(encode(pixels, bitspersample=bits), device=device), pixels)


@on_both
@pytest.mark.parametrize("value", [0, 128, 255])
def test_flat_pictures(device, value):
    pixels = np.full((70, 130, 3), value, np.uint8)
    assert_pixels(htj2k.decode(encode(pixels), device=device), pixels)


@on_both
def test_tile_parts(device):
    pixels = picture((70, 90, 3))
    divisions = imagecodecs.HTJ2K.TILEPART.RESOLUTIONS | imagecodecs.HTJ2K.TILEPART.COMPONENTS
    stream = encode(pixels, tile=(48, 40), tilepart=divisions, **if_supported(prog_order="LRCP"))
    assert stream.count(b"\xff\x90\x00\x0a") > 4
    assert_pixels(htj2k.decode(stream, device=device), pixels)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("region", [None, (3, 5, 771, 18), (128, 0, 769, 21)])
@pytest.mark.parametrize(
    "options", [{}, {"rgb": False}, {"tile": (24, 24)}, {"level": 0.01, "reversible": False}]
)
def test_strips_give_the_same_pixels(monkeypatch, options, region, count):
    stream, run_strips, calls = encode(picture((777, 21, 3)), **options), work._run_strips, []
    expected = crop(htj2k.decode(stream, device="cpu"), region)
    monkeypatch.setattr(work, "_SAMPLES_A_TASK", 1)
    monkeypatch.setattr(work, "_run_strips", lambda *args: calls.append(run_strips(*args)))
    with threads(count):
        assert_pixels(htj2k.decode(stream, region=region, device="cpu"), expected)
    assert bool(calls) == ("tile" not in options)
