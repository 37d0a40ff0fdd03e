"""Sample values, from ``read_series`` and from the plug-in."""

import io
import types

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.pixels import convert_color_space, get_decoder, iter_pixels, pixel_array

from numbagpu import htj2k
from numbagpu.integrations import dicom
from numbagpu.integrations.dicom import plugin
from numbagpu.integrations.dicom.pixels import jpeg2000
from numbagpu.jit import compiler
from numbagpu.runtime.dispatch import launcher
from tests.htj2k.end_to_end import (
    DATA,
    assert_pixels,
    encode,
    fetch,
    needs_data,
    on_both,
    picture,
)
from tests.htj2k.streams import box, container
from tests.integrations.dicom.files import (
    as_bytes,
    image,
    part_1,
    uncompressed,
    volume,
    with_precision,
)
from tests.jit.test_machine_code import stack_bytes

pytestmark = pytest.mark.xdist_group("htj2k")

SYNTAXES = [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K]
RGB = np.random.default_rng(0).integers(0, 256, (50, 45, 3), np.uint8)  # Over one block's pixels.


def ours(dataset, device, **options):
    return pixel_array(dataset, decoding_plugin="numbagpu", numbagpu_device=device, **options)


def openjpeg(dataset, **options):
    return pixel_array(dataset, decoding_plugin="pylibjpeg", **options)


def stacked(*datasets, **options):
    return fetch(dicom.submit(dicom.read_frames(map(as_bytes, datasets)), **options).finish())


def assert_within_one(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.abs(actual.astype(int) - expected).max() <= 1


def reread(value, bits, signed):
    """By way of text, to share nothing with the code under test."""
    digits = format(value % 2**32, "032b")[-bits:]
    return int(digits, 2) - (2**bits if signed and digits[0] == "1" else 0)


@st.composite
def disagreeing(draw, allocations):
    """A dataset and its values, which have the codestream's precision and the header's sign."""
    precision, coded_signed = draw(st.integers(1, 16)), draw(st.booleans())
    allocated, signed = draw(st.sampled_from(allocations))
    stored = draw(
        st.sampled_from([min(precision, allocated), allocated]) | st.integers(1, allocated)
    )
    low = -(2 ** (precision - 1)) if coded_signed else 0
    samples = np.random.default_rng(stored).integers(low, low + 2**precision, (33, 35))
    samples[0, :2] = low, low + 2**precision - 1
    dataset = image(
        samples,
        codestreams=[with_precision(samples, precision, coded_signed)],
        BitsAllocated=allocated,
        BitsStored=stored,
        PixelRepresentation=int(signed),
    )
    values = [[reread(v, precision, signed) for v in row] for row in samples.tolist()]
    return dataset, np.array(values, f"{'ui'[signed]}{(max(allocated, precision) + 7) // 8}")


@on_both
@given(data=st.data())
def test_any_signedness_and_depth(device, data, pytestconfig):
    allocations = [(16, False), (16, True), (8, False)]
    if (
        pytestconfig.getoption("--gpu") or settings().max_examples > 100
    ):  # Each dtype is a compilation.
        allocations += [(8, True), (32, False), (32, True)]
    dataset, expected = data.draw(disagreeing(allocations))
    assert_pixels(stacked(dataset, device=device)[0], expected)
    if 8 * expected.itemsize == dataset.BitsAllocated:
        assert_pixels(ours(dataset, device), expected)
        assert_pixels(openjpeg(dataset), expected)


@on_both
def test_values_beyond_bits_stored_are_kept(device):
    samples = np.linspace(0, 15_600, 64).astype(np.uint16).reshape(8, 8)
    dataset = image(samples, BitsStored=12)
    for actual in (stacked(dataset, device=device)[0], ours(dataset, device), openjpeg(dataset)):
        assert_pixels(actual, samples)
    narrow = image(samples, BitsAllocated=8, BitsStored=8)
    assert_pixels(stacked(narrow, device=device)[0], samples)
    with pytest.raises(RuntimeError, match="more than the 8 bits of BitsAllocated"):
        ours(narrow, device)


@on_both
def test_each_slice_has_its_own_bits_and_rescaling(device):
    samples = picture((50, 45), "int16")
    lines = [(16, 0.1, -1024.5), (12, -3.25, 7), (9, 1, 0)]
    datasets = [
        uncompressed(samples, BitsStored=b, RescaleSlope=m, RescaleIntercept=c) for b, m, c in lines
    ]
    stored = np.array([np.vectorize(reread)(samples.astype(int), b, True) for b, *_ in lines])
    assert_pixels(stacked(*datasets, device=device), stored.astype(np.int16))
    expected = [each * m + c for each, (_, m, c) in zip(stored, lines, strict=True)]
    actual = stacked(*datasets, device=device, rescale=True)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, rtol=6e-8, atol=1e-11)


def test_slices_of_two_dtypes_lose_nothing():
    frames = [picture((8, 8), dtype) for dtype in ("uint16", "int16")]
    assert_pixels(stacked(*map(image, frames), device="cpu"), np.stack(frames))
    relabelled = image(frames[1], PixelRepresentation=0)
    expected = np.stack([frames[1].view(np.uint16), frames[1]])
    assert_pixels(stacked(relabelled, image(frames[1]), device="cpu"), expected)


def test_no_kernel_where_a_cast_will_do(monkeypatch):
    monkeypatch.setattr(jpeg2000, "convert", None)
    (pixels,) = volume(1)
    twelve = image(pixels, codestreams=[with_precision(pixels, 12, True)], BitsStored=12)
    assert_pixels(stacked(twelve)[0], pixels)
    assert_pixels(stacked(twelve, rescale=True)[0], pixels.astype(np.float32))
    assert_pixels(stacked(image(pixels, PixelRepresentation=0))[0], pixels.view(np.uint16))


@on_both
def test_lossy_undershoot_of_unsigned_pixels_saturates(device):
    edges = (np.indices((40, 40)).sum(axis=0) // 7 % 2 * 4095).astype(np.int16)
    codestream = encode(edges, level=0.002)
    dataset = image(edges, codestreams=[codestream], BitsStored=12, PixelRepresentation=0)
    unclipped = fetch(htj2k.decode(codestream, device=device))
    assert unclipped.min() < 0
    assert_pixels(stacked(dataset, device=device)[0], unclipped.clip(0).astype(np.uint16))


def test_one_bit_allocated():
    mask = (picture((9, 9)) > 100).astype(np.uint8)
    codestreams = [with_precision(mask, 1, False)]
    dataset = image(mask, codestreams=codestreams, BitsAllocated=1, BitsStored=1)
    assert_pixels(stacked(dataset, device="cpu")[0], mask)
    assert_pixels(ours(dataset, "cpu"), mask)


@on_both
@pytest.mark.parametrize("photometric", ["RGB", "YBR_RCT", "YBR_ICT", "YBR_FULL"])
def test_colour_is_as_with_openjpeg(device, photometric):
    options = {"level": 0.01} if photometric == "YBR_ICT" else {}
    codestream = encode(RGB, rgb=photometric.endswith("CT"), **options)
    dataset = image(RGB, codestreams=[codestream], PhotometricInterpretation=photometric)
    compare = assert_within_one if options else assert_pixels
    for raw in (True, False):
        expected, described = get_decoder(uid.HTJ2KLossless).as_array(dataset, raw=raw)
        actual, properties = get_decoder(uid.HTJ2KLossless).as_array(
            dataset, raw=raw, decoding_plugin="numbagpu", numbagpu_device=device
        )
        compare(actual, expected)
        assert properties == described
    series = dicom.read_series(as_bytes(dataset), device=device)
    assert series.photometric == "RGB"
    assert_within_one(fetch(series.pixels)[0], expected)
    assert (fetch(series.pixels)[0] != actual).mean() < 0.002


@on_both
@pytest.mark.parametrize("label", ["RGB", "YBR_RCT", "YBR_ICT", "YBR_FULL", "YBR_FULL_422"])
def test_a_colour_transform_gives_rgb_whatever_the_label(device, label):
    codestreams = [encode(RGB, rgb=True)] * 2
    dataset = image(RGB, RGB, codestreams=codestreams, PhotometricInterpretation=label)
    assert_pixels(stacked(dataset, device=device), np.stack([RGB, RGB]))
    assert_pixels(ours(dataset, device), np.stack([RGB, RGB]))


@on_both
@pytest.mark.parametrize("label", ["YBR_ICT", "YBR_FULL", "YBR_FULL_422"])
def test_ycbcr_without_a_colour_transform_is_converted(device, label):
    codestreams = [encode(convert_color_space(RGB, "RGB", "YBR_FULL"), rgb=False)] * 2
    dataset = image(RGB, RGB, codestreams=codestreams, PhotometricInterpretation=label)
    assert_within_one(stacked(dataset, device=device), np.stack([RGB, RGB]))
    assert_within_one(ours(dataset, device), np.stack([RGB, RGB]))


def test_frames_of_one_file_with_and_without_a_colour_transform():
    luma = convert_color_space(RGB, "RGB", "YBR_FULL")
    codestreams = [encode(RGB, rgb=True), encode(luma, rgb=False)]
    dataset = image(RGB, RGB, codestreams=codestreams, PhotometricInterpretation="YBR_ICT")
    for actual in (stacked(dataset, device="cpu"), ours(dataset, "cpu")):
        assert_within_one(actual, np.stack([RGB, RGB]))
    dataset.PhotometricInterpretation = "YBR_FULL"
    assert_within_one(stacked(dataset, device="cpu"), np.stack([RGB, RGB]))
    if pydicom.__version__.startswith("3.0"):
        with pytest.raises(RuntimeError, match="only some of the frames"):
            ours(dataset, "cpu")


def test_a_label_that_needs_a_missing_colour_transform_is_doubted():
    codestreams = [encode(RGB, rgb=False)]
    coded = image(RGB, codestreams=codestreams, PhotometricInterpretation="YBR_RCT")
    for dataset in (coded, uncompressed(RGB, PhotometricInterpretation="YBR_ICT")):
        with pytest.warns(UserWarning, match="no colour transform.*taken for RGB"):
            assert_pixels(stacked(dataset, device="cpu")[0], RGB)


def test_a_stated_planar_configuration_is_ignored():
    assert_pixels(ours(image(RGB, PlanarConfiguration=1), "cpu"), RGB)


def test_ybr_that_a_container_converts_is_not_converted_twice():
    codestream = encode(RGB, rgb=False)
    boxed = container(codestream, box(b"colr", b"\1\0\0\0\0\0\x12"))
    bare, dataset = (
        image(RGB, codestreams=[each], PhotometricInterpretation="YBR_FULL")
        for each in (codestream, boxed)
    )
    assert_within_one(ours(dataset, "cpu"), openjpeg(bare))
    assert_within_one(stacked(dataset, device="cpu")[0], openjpeg(bare))


def test_every_frame_is_described_to_pydicom():
    frames = np.stack([RGB, RGB[::-1], 255 - RGB])
    codestreams = [encode(frame, rgb=True) for frame in frames]
    dataset = image(
        *frames, codestreams=codestreams, PhotometricInterpretation="YBR_RCT", PlanarConfiguration=1
    )
    for index, expected in [(None, frames), (2, frames[2])]:
        actual, properties = get_decoder(uid.HTJ2KLossless).as_array(
            dataset, index=index, decoding_plugin="numbagpu", numbagpu_device="cpu"
        )
        assert_pixels(actual, expected)
        assert properties["photometric_interpretation"] == "RGB"


def test_a_runner_with_options_for_each_frame_is_told_through_those():
    """As from pydicom 3.1, which no longer looks for a frame's properties in the shared options."""
    told = {}
    runner = types.SimpleNamespace(
        index=4,
        rows=50,
        columns=45,
        samples_per_pixel=3,
        bits_allocated=8,
        bits_stored=8,
        pixel_representation=0,
        photometric_interpretation="YBR_RCT",
        get_option={"numbagpu_device": "cpu"}.get,
        set_frame_option=lambda index, name, value: told.setdefault(index, {}).update(
            {name: value}
        ),
    )
    assert plugin.decode_frame(encode(RGB, rgb=True), runner) == RGB.tobytes()
    assert told == {
        4: {
            "bits_allocated": 8,
            "decoding_plugin": "numbagpu",
            "j2k_is_signed": False,
            "photometric_interpretation": "RGB",
            "planar_configuration": 0,
        }
    }


@needs_data
@pytest.mark.parametrize("name", ["dicom_HTJ2KLossless_08_RGB", "medical_CT1", "medical_NM1"])
def test_real_codestreams(name):
    codestream = (DATA / f"{name}.j2c").read_bytes()
    dataset = image(pytest.importorskip("openjpeg").decode(codestream), codestreams=[codestream])
    assert_pixels(ours(dataset, "cpu"), openjpeg(dataset))
    assert_pixels(stacked(dataset, device="cpu")[0], openjpeg(dataset))


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_the_ways_into_the_plug_in(syntax):
    frames = volume(3)
    codestreams = [(encode if "HT" in syntax.keyword else part_1)(each) for each in frames]
    data = as_bytes(image(*frames, codestreams=codestreams, syntax=syntax))
    assert_pixels(ours(io.BytesIO(data), "gpu"), frames)
    assert_pixels(ours(io.BytesIO(data), "cpu", index=1), frames[1])
    assert_pixels(np.stack([*iter_pixels(io.BytesIO(data), decoding_plugin="numbagpu")]), frames)
    dataset = pydicom.dcmread(io.BytesIO(data))
    dataset.decompress(decoding_plugin="numbagpu")
    assert dataset.PixelData == frames.tobytes()


def test_sign_correction_can_be_turned_off():
    samples = picture((9, 9), "uint16", bits=12)
    codestreams = [with_precision(samples, 12, False)]
    dataset = image(samples, codestreams=codestreams, BitsStored=12, PixelRepresentation=1)
    assert_pixels(ours(dataset, "cpu", apply_j2k_sign_correction=False), samples.astype(np.int16))
    assert ours(dataset, "cpu").min() < 0


def test_register(monkeypatch):
    monkeypatch.setattr(plugin, "_device", plugin._device)
    for decoder in map(get_decoder, SYNTAXES):
        monkeypatch.setattr(decoder, "_available", dict(decoder._available))
    devices, (pixels,) = [], volume(1)

    def submit(frames, device):
        devices.append(device)
        return dicom.submit(frames, device=device)

    monkeypatch.setattr(plugin, "submit", submit)
    dicom.register()
    assert {"numbagpu", "pylibjpeg"} <= set(get_decoder(uid.JPEG2000).available_plugins)
    with pytest.raises(ValueError, match="device must be"):
        dicom.register("auto")
    for arguments in ({"exclusive": True}, {"device": "cpu"}, {}):
        dicom.register(**arguments)
        assert_pixels(image(pixels).pixel_array, pixels)
    assert devices == ["gpu", "cpu", "cpu"]


def test_the_kernel_compiles_and_stays_in_registers(monkeypatch):
    launches, bind = [], launcher.Launch.bind
    monkeypatch.setattr(launcher.Launch, "bind", lambda s, *a: launches.append(s) or bind(s, *a))
    stacked(image(picture((3, 71), "int16"), RescaleSlope=2), rescale=True)
    (launch,) = launches
    make, specialization, threads, *_ = launch.kernel
    for cc in (8, 0), (9, 0):
        ptx = compiler.compile_ptx(make(*specialization), launch.parameter_types(), cc, threads)
        assert stack_bytes(compiler.assemble(ptx, cc)) == 0
