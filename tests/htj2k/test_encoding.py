"""Encoding, against OpenJPH's encoder and three decoders."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu import htj2k
from numbagpu.bindings import driver
from numbagpu.htj2k.codestream import index
from numbagpu.htj2k.encoder import device_engine
from numbagpu.htj2k.encoder.blocks.streams import most_cleanup_bytes
from numbagpu.htj2k.encoder.from_streams import _work_of
from numbagpu.htj2k.encoder.host_engine import HostEngine, _Finished
from numbagpu.htj2k.encoder.tables import BLOCK_JOB
from numbagpu.htj2k.info import headers_of
from tests.htj2k.end_to_end import assert_pixels, limited, on_both, picture, place, threads
from tests.htj2k.test_api import footprint
from tests.runtime.helpers import Producer
from tests.test_imports import run

imagecodecs = pytest.importorskip("imagecodecs")

BLOCKS = [(64, 64), (32, 32), (4, 4), (8, 16), (4, 1024), (1024, 4), (16, 256)]


def encode(pixels, device="cpu", **options):
    return htj2k.encode(place(pixels, device), device=device, **options)


def ours(stream, **options):
    return htj2k.decode(stream, device="cpu", **options)


def openjph(stream):
    return imagecodecs.htj2k_decode(stream, planar=False)


def rms(a, b):
    return np.sqrt(np.mean((a.astype(float) - b) ** 2))


def photograph(channels=3):
    pixels = pytest.importorskip("skimage.data").astronaut()
    return pixels if channels == 3 else np.ascontiguousarray(pixels[..., 1])


@st.composite
def cases(draw, longest=70):
    dtype = np.dtype(draw(st.sampled_from(["uint8", "int8", "uint16", "int16"])))
    bits = draw(st.integers(8 * dtype.itemsize - 7, 8 * dtype.itemsize))
    shape = (
        *draw(st.tuples(*[st.integers(1, longest)] * 2)),
        *draw(st.sampled_from([(), (2,), (3,), (4,), (5,)])),
    )
    chance, least = (
        np.random.default_rng(draw(st.integers(0, 99))),
        -(dtype.kind == "i") * 2 ** (bits - 1),
    )
    contents = {
        "ramp": lambda: picture(shape, dtype, bits=bits).astype(int) - least,
        "noise": lambda: chance.integers(2**bits, size=shape),
        "extremes": lambda: chance.integers(2, size=shape) * (2**bits - 1),
        "specks": lambda: (chance.random(shape) < 0.01) * (2 ** (bits - 1) - 1) + 2 ** (bits - 1),
    }
    pixels = (contents[draw(st.sampled_from([*contents]))]() + least).astype(dtype)
    return pixels, {
        "bits": bits,
        "levels": draw(st.integers(0, 6)),
        "tile": draw(st.none() | st.tuples(*[st.integers(longest // 5, longest)] * 2)),
        "block": draw(st.sampled_from(BLOCKS)),
        "container": draw(st.sampled_from([None, "jph"])),
        "colour_transform": draw(st.sampled_from([None, False, len(shape) == 3 and shape[2] > 2])),
    }


@settings(max_examples=5 * settings().max_examples)
@given(cases(150))
def test_three_decoders_return_a_lossless_source(case):
    pixels, options = case
    stream = encode(pixels, **options)
    for decode in (ours, openjph, imagecodecs.jpeg2k_decode):
        assert_pixels(decode(stream), pixels)
    assert htj2k.info(stream).components[0].bits == options["bits"]


@settings(max_examples=5 * settings().max_examples)
@given(cases(150), st.floats(0.3, 40))
def test_a_lossy_error_is_in_proportion_to_the_step(case, step):
    pixels, options = case
    step = min(step, 2 ** options["bits"] / 2)
    stream = encode(pixels, step=step, **options)
    decoded = ours(stream)
    assert rms(decoded, pixels) <= 1.5 * step + 0.5
    tolerance = 1 if options["bits"] < 14 else 4  # OpenJPEG's 9/7 has a rounded gain.
    assert np.abs(imagecodecs.jpeg2k_decode(stream).astype(int) - decoded).max() <= tolerance


@given(cases(), st.booleans())
def test_the_devices_agree(case, is_lossy):
    pixels, options = case
    if not is_lossy:
        assert encode(pixels, "gpu", **options) == encode(pixels, **options)
        return
    device, host = (ours(encode(pixels, name, step=0.5, **options)) for name in ("gpu", "cpu"))
    assert rms(device, host) < 0.2


@pytest.mark.parametrize("block", [(64, 64), (4, 1024), (1024, 4)])
def test_the_devices_agree_on_whole_blocks_and_several_warps(block):
    shape = (max(block[0], 8) + 6, max(block[1], 8) + 9)
    for pixels, levels in ((picture(shape, "int16"), 0), (picture((70, 250, 3)), 2)):
        options = {"block": block, "levels": levels}
        assert encode(pixels, "gpu", **options) == encode(pixels, **options)


@on_both
@pytest.mark.parametrize("step", [None, 0.1])
def test_lines_of_one_sample_at_odd_positions(step, device):
    pixels = picture((4, 6))
    for tile in ((1, 1), (3, 5)):
        assert_pixels(ours(encode(pixels, device, tile=tile, levels=2, step=step)), pixels)


@pytest.mark.parametrize("channels", [1, 3])
def test_size_and_quality_are_those_of_openjph(channels):
    pixels = photograph(channels)
    theirs = imagecodecs.htj2k_encode(pixels, planar=False)
    form = headers_of(theirs).images[0]
    options = {"levels": int(form["levels"]), "colour_transform": bool(form["colour_transform"])}
    assert len(encode(pixels, **options)) == pytest.approx(len(theirs), rel=0.01)
    for step in (1, 4, 16):
        theirs = imagecodecs.htj2k_encode(pixels, step / 256, planar=False)
        stream = encode(pixels, step=step, **options)
        assert abs(20 * np.log10(rms(ours(stream), pixels) / rms(ours(theirs), pixels))) < 0.1
        assert len(stream) == pytest.approx(len(theirs), rel=0.02)


def code_block(coefficients, planes, device):
    """The length of one block's segment, or a negative one if it has too many planes."""
    job = np.zeros(1, BLOCK_JOB)
    job["height"], job["width"] = coefficients.shape
    job["pitch"], job["planes"] = job["width"], planes
    work, arena = _work_of(job, coefficients.size), place(coefficients, device)
    if device == "cpu":
        coding = _Finished(work, arena.ctypes.data, work.new_counters())
        return int(coding.lengths().segments["cleanup_length"][0])
    engine = device_engine.DeviceEngine([arena], None, None)
    with engine.working():
        with engine._coding(work) as (coding, target):
            driver.upload(
                target, coefficients.ctypes.data, coefficients.nbytes, engine._stream.handle
            )
        return int(coding.lengths().segments["cleanup_length"][0])


@pytest.mark.parametrize("shape", [(64, 64), (4, 1024)])
@pytest.mark.parametrize("planes", [1, 19, 30])
def test_the_worst_blocks_fit_their_room(planes, shape):
    """All ones are the worst for stuffing, and specks among small samples for VLC."""
    most, chance = 2**planes - 1, np.random.default_rng(0)
    contents = [
        np.full(shape, -most),
        chance.integers(-most, most + 1, shape),
        np.where(chance.random(shape) < 0.15, most, 1),
        np.where(chance.random(shape) < 0.05, most, 0),
    ]
    lengths = [code_block(each.astype(np.int32), planes, "cpu") for each in contents]
    room = most_cleanup_bytes(*shape, planes)
    assert min(lengths) > 0
    assert room * (planes > 1) * 0.75 < max(lengths) <= room


@on_both
def test_a_coefficient_beyond_its_planes_is_reported(device):
    coefficients = np.full((8, 8), -(2**30 - 1), np.int32)
    assert code_block(coefficients, 30, device) == code_block(coefficients, 30, "cpu") > 0
    assert code_block(coefficients, 29, device) < 0


@on_both
def test_the_finest_step_that_a_message_offers(device):
    pixels = picture((64, 64), "uint16")
    with pytest.raises(ValueError, match="cannot be signalled") as raised:
        encode(pixels, device, step=1e-9, levels=0)
    least, most = map(float, str(raised.value).split("from ")[1].split(". ")[0].split(" to "))
    assert_pixels(ours(encode(pixels, device, step=least, levels=0)), pixels)
    assert np.ptp(ours(encode(pixels, device, step=most, levels=0))) == 0


@on_both
def test_any_strides_and_either_layout(device):
    pixels = picture((20, 30, 3), "uint16")
    whole = place(pixels, device)
    for key in (np.s_[::-1, ::2], np.s_[3:, 1:, ::-1], np.s_[..., 1]):
        assert htj2k.encode(whole[key], device=device) == encode(pixels[key])
    planes = place(np.ascontiguousarray(pixels.transpose(2, 0, 1)), device)
    assert htj2k.encode(planes, layout="CHW", device=device) == encode(pixels)
    assert htj2k.encode_batch(planes[None], layout="CHW", device=device) == [encode(pixels)]


def test_other_forms_of_numpy_array():
    pixels = picture((9, 12), "int16")
    assert encode(pixels.astype(">i2")) == encode(pixels)
    assert_pixels(ours(encode(pixels > 0)), (pixels > 0).astype("uint8"))
    repeated = np.broadcast_to(pixels[0], (7, 12))
    assert_pixels(ours(htj2k.encode(repeated, device="cpu")), repeated)
    many = picture((3, 4, 300))
    assert_pixels(ours(encode(many)), many)


@on_both
@pytest.mark.parametrize("budget", [1 << 30, 40_000, 1])
def test_a_batch_equals_single_calls_however_it_is_cut(budget, device):
    shapes = [(20, 30), (9, 9, 3), (20, 30), (33, 5, 4), (1, 1), (9, 9, 3)]
    images = [picture(shape, ("uint8", "int16")[k % 2], k) for k, shape in enumerate(shapes)]
    stack = np.stack([picture((12, 20), seed=k) for k in range(5)])
    expected = [*map(encode, images)], [*map(encode, stack)]
    with limited(host_bytes=budget, device_bytes=budget):
        assert htj2k.encode_batch((place(x, device) for x in images), device=device) == expected[0]
        assert htj2k.encode_batch(place(stack, device), device=device) == expected[1]
    assert htj2k.encode_batch([], device=device) == []
    assert htj2k.encode_batch(place(stack, device)[:0], device=device) == []


def test_a_generator_that_refills_one_array_is_refused():
    buffer = np.zeros((4, 4), "uint8")
    with pytest.raises(ValueError, match="same memory twice"):
        htj2k.encode_batch((np.add(buffer, 1, out=buffer) for _ in range(2)), device="cpu")


def test_parts_stay_within_the_budget(monkeypatch):
    sizes, encode_part = [], HostEngine.encode
    monkeypatch.setattr(
        HostEngine, "encode", lambda self, work: sizes.append(work) or encode_part(self, work)
    )
    with limited(host_bytes=1 << 20):
        htj2k.encode_batch(np.zeros((100, 64, 64), "uint8"), device="cpu")
    assert 1 < len(sizes) < 20
    assert max(4 * work.arena_words + 3 * work.output_bytes for work in sizes) <= 1 << 20


def test_threads_share_out_one_stream_and_many():
    stack = np.random.default_rng(0).integers(2**16, size=(3, 600, 1100), dtype="uint16")
    with threads(1):
        expected = htj2k.encode_batch(stack, block=(16, 16), device="cpu")
    with threads(4):
        assert htj2k.encode_batch(stack, block=(16, 16), device="cpu") == expected
    assert_pixels(openjph(expected[2]), stack[2])


@pytest.mark.parametrize(
    ("shape", "options", "parts"),
    [
        ((2100, 2100), {}, 6),
        ((100, 90), {"tile": (32, 32)}, 12),
        ((110, 100), {"tile": (1, 1), "levels": 0}, 11_000),  # Two TLM markers.
        ((2, 2, 2100), {"levels": 32}, 1),
    ],
)
def test_tlm_and_plt_account_for_every_byte(shape, options, parts):
    pixels = np.resize(picture((61, 67)), shape)
    stream = encode(pixels, **options)
    image, data = headers_of(stream).images[0], memoryview(stream)
    tiles, lengths = index._parts_in_tlm(data, int(image["header_end"]), int(image["tiles"]))
    assert len(tiles) == parts
    for start in (image["header_end"] + lengths.cumsum() - lengths)[-12:].tolist():
        assert index._packets_in_plt(data, start) is not None
    assert_pixels(ours(stream, region=(0, 1, 2, 2)), pixels[:2, 1:2])
    assert_pixels(ours(stream), pixels)


def test_a_jph_file_says_what_its_channels_are():
    grey, rgba = (encode(picture(shape), container="jph") for shape in ((8, 8), (8, 8, 4)))
    assert (htj2k.info(grey).colorspace, htj2k.info(rgba).colorspace) == ("grey", "sRGB")
    assert grey[16:24] == b"ftypjph "
    assert grey[77:] == (len(grey) - 77).to_bytes(4, "big") + b"jp2c" + encode(picture((8, 8)))
    assert bytes.fromhex("0003 0001 0000") in rgba[rgba.index(b"cdef") :][:30]


@pytest.mark.parametrize(
    ("shape", "dtype", "choice", "expected"),
    [
        ((4, 4, 3), "uint8", None, 1),
        ((4, 4, 3), "uint8", False, 0),
        ((4, 4, 3), "int8", None, 0),
        ((4, 4, 5), "uint8", None, 0),
        ((4, 4, 5), "int8", True, 1),
    ],
)
def test_when_there_is_a_colour_transform(shape, dtype, choice, expected):
    stream = encode(picture(shape, dtype), colour_transform=choice)
    assert headers_of(stream).images["colour_transform"] == expected


@on_both
@pytest.mark.parametrize(
    ("dtype", "value", "channels"),
    [("uint16", 4096, 1), ("int16", 2048, 1), ("int16", -2049, 3), ("uint16", 65535, 3)],
)
def test_a_sample_beyond_its_bits_is_an_error(dtype, value, channels, device):
    stack = np.zeros((3, 9, 7, channels), dtype)
    stack[1, -1, -1, -1] = value
    with pytest.raises(ValueError, match="image 1: a sample is outside the range of bits=12"):
        htj2k.encode_batch(place(stack, device), bits=12, device=device)


@on_both
@pytest.mark.parametrize(
    ("pixels", "options", "error", "message"),
    [
        (np.zeros((4, 4), "float32"), {}, TypeError, "not float32; scale and round"),
        (np.zeros((4, 4), "int32"), {}, TypeError, "not int32"),
        (np.zeros(4, "uint8"), {}, ValueError, "2 or 3 axes"),
        (np.zeros((0, 4), "uint8"), {}, ValueError, "sides of 1"),
        (np.zeros((300, 300), "uint8"), {"tile": (1, 1)}, ValueError, "90,000 tiles"),
        *(
            (np.zeros((4, 4), "uint8"), *rest)
            for rest in [
                ({"bits": 9}, ValueError, "more than the 8 of uint8"),
                ({"bits": 0}, ValueError, "from 1 to 16"),
                ({"step": 0}, ValueError, "positive"),
                ({"step": np.nan}, ValueError, "positive"),
                ({"step": "1"}, TypeError, "a number"),
                ({"step": 1e6}, ValueError, "cannot be signalled"),
                ({"levels": 33}, ValueError, "from 0 to 32"),
                ({"block": (128, 64)}, ValueError, "4096 samples"),
                ({"block": (12, 16)}, ValueError, "powers of two"),
                ({"tile": 64}, TypeError, "two integers"),
                ({"layout": "WHC"}, ValueError, "layout"),
                ({"container": "jp2"}, ValueError, "container"),
                ({"colour_transform": True}, ValueError, "three channels"),
            ]
        ),
    ],
)
def test_bad_arguments(pixels, options, error, message, device):
    with pytest.raises(error, match=message):
        encode(pixels, device, **options)


def test_pixels_must_be_where_the_device_is():
    pixels = picture((4, 4))
    with pytest.raises(TypeError, match="pass device='cpu'"):
        htj2k.encode(pixels)
    with pytest.raises(TypeError, match="must be a NumPy array"):
        htj2k.encode(ng.to_device(pixels), device="cpu")
    with pytest.raises(ValueError, match="for one, use encode"):
        htj2k.encode_batch(pixels, device="cpu")


@pytest.mark.emulated
def test_images_must_share_a_device():
    first = ng.to_device(picture((4, 4)))
    second = htj2k.decode(encode(picture((4, 4))), device="cuda:1")
    assert htj2k.encode(second) == htj2k.encode(first)
    with pytest.raises(ValueError, match="on device 1, but the call runs on device 0"):
        htj2k.encode_batch([first, second])
    with pytest.raises(ValueError, match="the image is on device 1"):
        htj2k.encode(second, device="cuda:0")


def test_it_follows_the_work_on_the_stream_of_its_pixels(new_stream, stall):
    home, other = new_stream(blocking=False), new_stream(blocking=False)
    memory = ng.zeros((8, 8), "uint8", stream=home)
    ng.fill(memory, 1)
    htj2k.encode(Producer(memory, home), stream=other)
    with stall(home):
        ng.fill(memory, 9)
    assert (ours(htj2k.encode(Producer(memory, home), stream=other)) == 9).all()


@pytest.mark.emulated
@pytest.mark.parametrize(
    "call", ["cuMemcpyHtoDAsync", "cuLaunchKernelEx", "cuMemcpyDtoHAsync", "cuEventSynchronize"]
)
def test_a_failure_half_way_leaks_nothing(emulator, call, monkeypatch):
    monkeypatch.setattr(device_engine, "PART_SAMPLES", 64)
    stack = place(picture((3, 8, 8)), "gpu")
    expected, before = htj2k.encode_batch(stack, levels=0), footprint(emulator)
    with emulator.fail(call, "INVALID_VALUE", skip=1), pytest.raises(ng.VendorError):
        htj2k.encode_batch(stack, levels=0)
    assert htj2k.encode_batch(stack, levels=0) == expected
    assert footprint(emulator) == before


@pytest.mark.unsanitized
def test_decoding_does_not_load_the_encoder_nor_the_cpu_encoder_cuda():
    script = """
import sys, numpy as np
from numbagpu import htj2k
from numbagpu.cli import sample_streams
htj2k.decode(sample_streams.LOSSLESS, device="cpu")
print(any("encod" in name for name in sys.modules if name.startswith("numbagpu")))
htj2k.encode(np.zeros((4, 4), "uint8"), device="cpu")
print("numba.cuda" in sys.modules)
"""
    assert run(script) == "False\nFalse\n"


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_other_libraries_arrays(library):
    module, stack = pytest.importorskip(library), picture((4, 200, 300), "int16")
    theirs = module.asarray(stack, device="cuda") if library == "torch" else module.asarray(stack)
    expected = htj2k.encode_batch(stack // 2, device="cpu")
    driver.synchronize_context()
    stream = module.cuda.Stream()
    with module.cuda.stream(stream) if library == "torch" else stream:
        assert htj2k.encode_batch(theirs // 2) == expected
    assert htj2k.encode_batch(list(theirs // 2)) == expected


@pytest.mark.gpu
def test_a_batch_that_fills_the_device(monkeypatch):
    monkeypatch.setattr(device_engine, "PART_SAMPLES", 40 << 20)
    mosaic = np.tile(photograph(), (5, 5, 1))[:2160, :2500]
    stack = np.stack([np.roll(mosaic, 7 * k, 1) for k in range(8)])
    expected, images = htj2k.encode_batch(stack, device="cpu"), ng.to_device(stack)
    for _ in range(3):
        assert htj2k.encode_batch(images) == expected
    assert rms(ours(htj2k.encode(images[0], step=4)), ours(encode(stack[0], step=4))) < 0.1


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options", [{}, {"step": 2}, {"tile": (256, 256)}, {"container": "jph"}, {"levels": 1}], ids=str
)
def test_nvimagecodec_reads_the_streams(options):
    pytest.importorskip("nvidia.nvimgcodec")
    from bench.cases.support import nvimagecodec

    large = np.tile(photograph(1), (5, 5))
    images = [photograph(), photograph()[:100, :77], large, picture((512, 512), "uint16")]
    streams = htj2k.encode_batch([*map(ng.to_device, images)], **options)
    for stream, image in zip(streams, nvimagecodec._decoder(0)(streams, None), strict=True):
        error = np.abs(nvimagecodec._on_host(image).astype(int) - ours(stream)).max()
        # Decoders round the 9/7 differently, and the more so the more bits a sample has.
        assert error <= (3 * ours(stream).itemsize if "step" in options else 0)
