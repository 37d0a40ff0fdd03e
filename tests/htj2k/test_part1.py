"""Classic code-blocks, against OpenJPEG. Any bytes decode, so the streams need no encoder."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numbagpu import htj2k
from numbagpu.htj2k.pipeline import device_part
from tests.htj2k import streams
from tests.htj2k.end_to_end import (
    DATA,
    assert_pixels,
    assert_same_outcomes,
    encode,
    fetch,
    needs_data,
    on_both,
    picture,
)
from tests.htj2k.streams import (
    BYPASS,
    CAUSAL,
    HT,
    MIXED,
    PREDICTABLE,
    RESET,
    RESTART,
    SEGMENTATION,
    Block,
    Coding,
    Stream,
    part1_content,
    segment,
)
from tests.htj2k.test_parsing import pairs

imagecodecs = pytest.importorskip("imagecodecs")

SIGNED = ((16, True, 1, 1),)
STEPS = b"\x20" + bytes([16 << 3]) * 16  # 16 bit-planes in each sub-band.
# Noise has the wrong segmentation symbols, so only the outside files can show that flag.
STYLES = st.sets(st.sampled_from([BYPASS, RESET, RESTART, CAUSAL, PREDICTABLE])).map(sum)


def noise(coding, coded=9, sizes=(0, 1, 3, 20), planes=16, **options):
    content = part1_content(coding.style, planes, coded, sizes)
    return bytes(Stream(components=SIGNED, coding=coding, steps=STEPS, content=content, **options))


def one_block(block, style=0, size=(8, 8), **options):
    options = {"components": SIGNED, "steps": STEPS, "layers": len(block.counts), **options}
    return bytes(Stream(size, coding=Coding(style=style), content=lambda *_: block, **options))


def classic(pixels, level=0, **options):
    return bytes(imagecodecs.jpeg2k_encode(pixels, level, codecformat="j2k", **options))


@on_both
@pytest.mark.parametrize(
    ("layers", "expected"), [(2, [0, -5, 1, 2]), (1, [0, -6, 0, 0])], ids=["whole", "truncated"]
)
def test_a_block_worked_out_on_paper(layers, expected, device):
    passes = [b"\x15", b"\xfd", b"\x42\x7f", *[b""] * 4][: (2, 7)[layers - 1]]
    stream = one_block(Block(13, passes, [2, 5][:layers], 0), size=(2, 4))
    assert fetch(htj2k.decode(stream, device=device)).T.tolist() == [[0] * 4, expected]


@on_both
@settings(max_examples=3 * settings().max_examples)
@given(STYLES, pairs(1, 45), pairs(0, 9), st.integers(0, 2), pairs(2, 5), st.integers(1, 4))
def test_any_style_and_layers(device, style, size, offset, levels, block, layers):
    stream = noise(Coding(levels, block, style=style), size=size, offset=offset, layers=layers)
    assert_pixels(htj2k.decode(stream, device=device), imagecodecs.jpeg2k_decode(stream))


@on_both
@pytest.mark.parametrize("block", [(10, 2), (2, 10), (6, 6), (7, 5)])
def test_the_largest_blocks_with_the_most_planes(block, device):
    size = tuple(2 * 2**exponent + 1 for exponent in block)
    stream = noise(Coding(0, block, style=0), 15, (300,), size=size)
    assert_pixels(htj2k.decode(stream, device=device), imagecodecs.jpeg2k_decode(stream))


@on_both
def test_a_region_of_interest(device):
    """OpenJPEG decodes it unshifted, since it takes the background's top plane for the region."""
    coding, marker = Coding(0, (3, 3), style=0), segment(0x5E, b"\0\0\6")
    raw = imagecodecs.jpeg2k_decode(noise(coding, 12, size=(60, 50)))
    stream = noise(coding, 12, planes=22, size=(60, 50), main_extra=marker)
    expected = np.where(np.abs(raw) < 64, raw, np.sign(raw) * (np.abs(raw) >> 6))
    assert_pixels(htj2k.decode(stream, device=device), expected)


@on_both
def test_a_region_shifted_beyond_32_bits_gives_what_it_would_unshifted(device):
    block = Block(8, [bytes(range(k, k + 9)) for k in range(22)], [22], 0)
    shifted = one_block(block, main_extra=segment(0x5E, b"\0\0\x24"))
    assert_pixels(htj2k.decode(shifted, device=device), imagecodecs.jpeg2k_decode(one_block(block)))


@on_both
@pytest.mark.parametrize(("dtype", "channels"), [("uint8", (3,)), ("int16", ()), ("uint16", (2,))])
def test_pictures_that_openjpeg_encoded(dtype, channels, device):
    pixels = picture((70, 130, *channels), dtype)
    lossless, lossy = classic(pixels), classic(pixels, 35, reversible=False)
    exact, near = htj2k.decode_batch([lossless, lossy], device=device)
    assert_pixels(exact, pixels)
    error = fetch(near).astype(int) - imagecodecs.jpeg2k_decode(lossy)
    assert np.abs(error).max() <= (1 if dtype == "uint8" else 4)  # Its 9/7 has a rounded gain.


@on_both
def test_each_block_of_a_mixed_stream_chooses_its_coder(device):
    part1 = part1_content(0, 16, 7, (0, 0, 2, 9))

    def content(place, layers):
        skipped = 3 * (place.tile // 3 % 3)
        ht = Block(
            15 - skipped // 3, [b""] * skipped + [streams.CLEANUP], [skipped, 0, 1], HT | MIXED
        )
        return part1(place, layers) if place.tile % 3 else ht

    common = {"size": (60, 12), "tile": (5, 3), "components": SIGNED, "steps": STEPS, "layers": 3}
    mixed = bytes(Stream(coding=Coding(style=HT | MIXED), content=content, **common))
    alone = bytes(Stream(coding=Coding(style=0), content=part1, **common))
    expected = imagecodecs.jpeg2k_decode(alone)
    expected.reshape(4, 3, 12, 5)[:, :, ::3] = np.array(streams.SAMPLES)[:, None]
    assert_pixels(htj2k.decode(mixed, device=device), expected)


@on_both
@pytest.mark.parametrize("small", [0, device_part.SMALL_BYTES], ids=["picked over", "sent whole"])
def test_regions_of_both_coders_in_one_batch(small, device, monkeypatch):
    monkeypatch.setattr(device_part, "SMALL_BYTES", small)
    pixels = picture((90, 100), "int16")
    layered = noise(Coding(2, (3, 4), style=BYPASS), size=(100, 90), layers=3)
    sources = [classic(pixels), encode(pixels), layered, classic(pixels * 0)]
    wholes = np.stack([pixels, pixels, imagecodecs.jpeg2k_decode(layered), pixels * 0])
    assert_pixels(htj2k.decode_stack(sources, device=device), wholes)
    crops = htj2k.decode_stack(sources, regions=[(20, 33, 61, 70)] * 4, device=device)
    assert_pixels(crops, wholes[:, 20:61, 33:70])


def test_each_coder_launches_only_its_own_kernels():
    ht, part1 = streams.example(), one_block(Block(9, [bytes(9)], [1], 0))
    batches = [htj2k.submit(sources) for sources in ([ht], [part1], [ht, part1])]
    assert batches[0].finish() and batches[1].finish() and batches[2].finish()
    ht_only, part1_only, both = (batch.statistics.launches for batch in batches)
    assert both - ht_only == both - part1_only == 2


@on_both
@pytest.mark.parametrize(
    ("block", "style", "message"),
    [
        (Block(14, [b"\1"] * 5, [5], 0), 0, "more bit-planes than its sub-band"),
        (Block(16, [b"\1"], [1], 0), 0, "more bit-planes than its sub-band"),
        (Block(0, [b""] * 200, [100, 100], 0), 0, "more passes than any can have"),
        (Block(0, [bytes(1 << 20), b"\1"], [2], 0), 0, "longer than any can be"),
        (Block(9, [bytes(9)] * 4, [4], 0), SEGMENTATION, "sub-band LL.*segmentation symbols"),
    ],
)
def test_invalid_blocks(block, style, message, device):
    with pytest.raises(htj2k.DecodeError, match=message):
        htj2k.decode(one_block(block, style), device=device)


@on_both
def test_wrong_segmentation_symbols_pass_at_the_end_of_a_block(device):
    stream = one_block(Block(9, [bytes(9)], [1], 0), SEGMENTATION)
    assert_pixels(htj2k.decode(stream, device=device), imagecodecs.jpeg2k_decode(stream))


@needs_data
def test_both_devices_make_the_same_of_damage():
    stream, random = (DATA / "../jpeg2000/iso_p0_02.j2k").read_bytes(), np.random.default_rng(0)
    places = random.integers(150, len(stream) - 4, 24).tolist()
    batch = [stream[:at] + random.bytes(2) + stream[at + 2 :] for at in places]
    on_host, on_device = (
        htj2k.decode_batch(batch, errors="return", device=d) for d in ("cpu", "gpu")
    )
    assert any("segmentation symbols" in str(result) for result in on_host)
    assert_same_outcomes(on_device, on_host)


@on_both
def test_a_colour_transform_of_one_component_is_ignored(device):
    stream = noise(Coding(1, style=0), size=(9, 9), colour_transform=True)
    expected = imagecodecs.jpeg2k_decode(noise(Coding(1, style=0), size=(9, 9)))
    assert_pixels(htj2k.decode(stream, device=device), expected)
