"""Sources, results, errors, budgets, threads and streams of the public HTJ2K functions."""

import concurrent.futures
import gc
import io
import sys
import threading

import numpy as np
import pytest

import numbagpu as ng
from numbagpu import htj2k
from numbagpu.htj2k.pipeline import device_engine, device_part, parts, uploads
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.stream_choice import as_stream
from numbagpu.runtime.memory.pinned import pinned_pool_of
from numbagpu.runtime.streams.events import Event
from tests.htj2k import streams
from tests.htj2k.end_to_end import (
    DATA,
    MANIFEST,
    assert_pixels,
    encode,
    fetch,
    if_supported,
    limited,
    needs_data,
    on_both,
    picture,
    place,
    sample_count,
    threads,
    with_bad_block,
)
from tests.runtime.helpers import Producer
from tests.test_imports import run, without_cuda

GREY = np.stack([picture((40, 56), "uint16", seed) for seed in range(6)])
COLOUR = np.stack([picture((33, 47, 3), seed=seed) for seed in range(3)])


@pytest.fixture(scope="module")
def grey():
    return [encode(pixels) for pixels in GREY]


@pytest.fixture(scope="module")
def colour():
    return [encode(pixels) for pixels in COLOUR]


@pytest.fixture
def files(grey, tmp_path):
    paths = [tmp_path / f"slice{index}.j2c" for index in range(len(grey))]
    for path, stream in zip(paths, grey, strict=True):
        path.write_bytes(stream)
    return paths


@pytest.fixture
def as_if_large(monkeypatch):
    """Small batches take the road of large ones: threads, pieces, the copy stream and parts."""
    monkeypatch.setattr(device_part, "SMALL_BYTES", 0)
    monkeypatch.setattr(uploads, "PIECE_BYTES", 1000)
    monkeypatch.setattr(device_part, "TILES_A_PARSER", 1)
    monkeypatch.setattr(device_engine, "PART_SAMPLES", 3 * GREY[0].size)
    monkeypatch.setattr(device_engine, "SLAB_BYTES", 10_000)
    monkeypatch.setattr(parts, "_PARSED_BYTES_A_THREAD", 1)
    with threads(4):
        yield


@pytest.fixture(params=["small", "large"])
def either_size(request):
    if request.param == "large":
        request.getfixturevalue("as_if_large")


@pytest.mark.parametrize("other", [(64, 64), (300, 300)])
def test_a_picture_that_is_kept_holds_little_of_its_batch(other):
    pixels = picture((64, 64))
    sources = [encode(picture(other))] * 20 + [encode(pixels)] + [encode(picture(other))] * 20
    kept = htj2k.decode_batch(sources)[20]
    assert_pixels(kept, pixels)
    assert kept._allocation.nbytes <= 16 * pixels.nbytes


def footprint(emulator):
    gc.collect()
    ng.memory.trim()
    return [emulator.live()[kind] for kind in ("allocated_bytes", "pinned")]


def assert_all(images, expected):
    for image, pixels in zip(images, expected, strict=True):
        assert_pixels(image, pixels)


# Sources and results


@on_both
def test_every_kind_of_source(device, grey, files):
    strided = np.repeat(np.frombuffer(grey[0], np.uint8), 2)[::2]
    with files[0].open("rb") as file:
        sources = [files[0], str(files[0]), file, io.BytesIO(grey[0]), bytearray(grey[0]), strided]
        sources += [memoryview(b"x" + grey[0])[1:], np.frombuffer(grey[0], np.uint8)]
        assert_all(htj2k.decode_batch(iter(sources), device=device), [GREY[0]] * len(sources))


def test_a_file_that_was_read_already_is_told_to_rewind(grey):
    file = io.BytesIO(grey[0])
    htj2k.info(file)
    with pytest.raises(htj2k.DecodeError, match=r"seek\(0\)"):
        htj2k.decode(file, device="cpu")


@on_both
def test_results_are_the_devices_arrays(device, grey):
    kind = np.ndarray if device == "cpu" else ng.Array
    results = [htj2k.decode(grey[0], device=device), htj2k.decode_stack(grey, device=device)]
    results += htj2k.decode_batch(grey, device=device)
    results += htj2k.decode_components(grey[0], device=device)
    assert all(type(x) is kind and x.flags["C_CONTIGUOUS"] for x in results)


@on_both
def test_components_are_planes(device, colour):
    assert_all(htj2k.decode_components(colour[0], device=device), COLOUR[0].transpose(2, 0, 1))


@on_both
def test_stacks_and_lists(device, grey, either_size):
    assert_pixels(htj2k.decode_stack(grey, device=device), GREY)
    assert_all(htj2k.decode_batch(grey, device=device), GREY)
    assert_pixels(htj2k.decode_stack(grey[:1], device=device), GREY[:1])


@on_both
def test_no_sources(device):
    assert htj2k.decode_batch([], device=device) == []
    assert htj2k.submit([], device=device).statistics == htj2k.BatchStatistics(0, 0, 0, 0)
    with pytest.raises(ValueError, match="at least one"):
        htj2k.decode_stack([], device=device)


@on_both
def test_channels_first(device, grey, colour):
    options = {"layout": "CHW", "device": device}
    assert_pixels(htj2k.decode_stack(colour, **options), COLOUR.transpose(0, 3, 1, 2))
    mixed = htj2k.decode_batch([grey[0], colour[0]], **options)
    assert_all(mixed, [GREY[0], COLOUR[0].transpose(2, 0, 1)])


@on_both
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float16", "float32", "float64"])
def test_dtype_is_a_plain_cast(device, dtype):
    pixels = picture((20, 30), "uint16", bits=12)
    decoded = htj2k.decode(
        encode(pixels, **if_supported(bitspersample=12)), dtype=dtype, device=device
    )
    assert_pixels(decoded, pixels.astype(dtype))


@on_both
def test_each_image_of_a_stack_has_its_own_region(device, grey, either_size):
    regions = np.array([(k, 2 * k, k + 9, 2 * k + 20) for k in range(len(grey))])
    expected = np.stack([GREY[k, k : k + 9, 2 * k : 2 * k + 20] for k in range(len(grey))])
    assert_pixels(htj2k.decode_stack(grey, regions=regions, device=device), expected)


@on_both
def test_unlike_images_do_not_stack(device, grey, colour):
    with pytest.raises(ValueError, match=r"image 2, uint8 of shape \(33, 47, 3\)"):
        htj2k.decode_stack([*grey[:2], colour[0]], device=device)
    narrow = GREY[1].astype(np.uint8)
    with pytest.raises(ValueError, match="image 1, uint8"):
        htj2k.decode_stack([grey[0], encode(narrow)], device=device)
    both = htj2k.decode_stack([grey[0], encode(narrow)], dtype="uint16", device=device)
    assert_pixels(both, np.stack([GREY[0], narrow]))


@on_both
@pytest.mark.parametrize("region", [None, (0, 0, 3, 5)])
def test_refinement_segments_that_come_in_pieces(device, region, grey, either_size):
    whole = streams.example([streams.CLEANUP])
    pieces = [streams.CLEANUP, streams.REFINEMENT[:1], streams.REFINEMENT[1:]]
    split = streams.example(pieces, counts=[2, 1], planes=8)
    sources = [split, whole, split, grey[0], split]
    images = htj2k.decode_batch(sources, regions=region and [region] * 5, device=device)
    assert_all(images[::2], [np.int8(streams.REFINED_SAMPLES)] * 3)
    assert_pixels(images[1], np.int8(streams.SAMPLES))


# out=


@on_both
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_a_strided_out_is_filled_and_nothing_else(device, layout, colour, either_size):
    def view(x):
        x = x[::-1, 1:67:2, 50:3:-1, 1:4]
        return x if layout == "HWC" else x.transpose(0, 3, 1, 2)

    expected = np.full((3, 70, 52, 5), 7, np.uint8)
    memory = place(expected, device)
    expected[::-1, 1:67:2, 50:3:-1, 1:4] = COLOUR
    out = view(memory)
    assert htj2k.decode_stack(colour, out=out, layout=layout, device=device) is out
    assert_pixels(memory, expected)


@on_both
def test_out_may_be_wider_but_narrower_only_on_request(device, grey):
    wide, narrow = (place(np.zeros(GREY[0].shape, kind), device) for kind in ("f4", "u1"))
    assert_pixels(htj2k.decode(grey[0], out=wide, device=device), GREY[0].astype("f4"))
    with pytest.raises(TypeError, match="cannot hold uint16"):
        htj2k.decode(grey[0], out=narrow, device=device)
    with pytest.raises(TypeError, match="dtype=uint16"):
        htj2k.decode(grey[0], out=wide, dtype="uint16", device=device)
    assert_pixels(
        htj2k.decode(grey[0], out=narrow, dtype="u1", device=device), GREY[0].astype("u1")
    )


@on_both
def test_errors_leave_out_untouched(device, grey):
    out = place(np.ones_like(GREY), device)
    for error, sources, options in [
        (ValueError, grey[:-1], {}),
        (ValueError, grey, {"reduce": 1}),
        (ValueError, grey, {"regions": [None] * 5 + [(0, 0, 41, 56)]}),
        (htj2k.DecodeError, [*grey[:-1], b"junk"], {}),
        (htj2k.DecodeError, [*grey[:-1], grey[-1][:-100]], {}),
    ]:
        with pytest.raises(error):
            htj2k.decode_stack(sources, out=out, device=device, **options)
    assert_pixels(out, np.ones_like(GREY))


def test_unfit_outs_are_refused(grey):
    host, shape = np.zeros_like(GREY[0]), GREY[0].shape
    with pytest.raises(ValueError, match="read-only"):
        htj2k.decode(grey[0], out=np.broadcast_to(host, shape), device="cpu")
    with pytest.raises(ValueError, match="overlap itself"):
        htj2k.decode(grey[0], out=np.ndarray(shape, "u2", host, strides=(0, 2)), device="cpu")
    with pytest.raises(ValueError, match="multiples of 2"):
        htj2k.decode(grey[0], out=np.ndarray(shape, "u2", bytearray(9999), 1), device="cpu")
    with pytest.raises(TypeError, match="to_device"):
        htj2k.decode(grey[0], out=host)
    with pytest.raises(TypeError, match="NumPy array"):
        htj2k.decode(grey[0], out=ng.to_device(host), device="cpu")


# Errors


@on_both
@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ValueError, {"reduce": -1}),
        (ValueError, {"reduce": 9}),
        (TypeError, {"reduce": 1.0}),
        (ValueError, {"layout": "WHC"}),
        (TypeError, {"dtype": object}),
        (ValueError, {"region": (0, 0, 5)}),
        (TypeError, {"region": (0, 0, 5.5, 5)}),
        (ValueError, {"region": (-1, -1, -1, -1)}),
        (ValueError, {"region": (0, 0, 40, 57)}),
        (ValueError, {"region": (0, 0, 1 << 70, 5)}),
        (ValueError, {"region": (9, 9, 3, 20)}),
    ],
    ids=str,
)
def test_bad_arguments(device, grey, error, options):
    with pytest.raises(error) as caught:
        htj2k.decode(grey[0], device=device, **options)
    assert not isinstance(caught.value, htj2k.DecodeError)


def test_bad_arguments_of_batches(grey):
    for error, message, sources, options in [
        (TypeError, "use decode", grey[0], {}),
        (TypeError, "use decode", "a.jph", {}),
        (TypeError, "not int", [grey[0], 3], {}),
        (ValueError, "1 entries", grey, {"regions": [None]}),
        (ValueError, "image 1", grey[:2], {"regions": [None, (0, 0, 99, 99)]}),
        (ValueError, "errors must", grey, {"errors": "ignore"}),
        (ValueError, "stack=False", grey, {"errors": "return", "stack": True}),
        (ValueError, "stack=True", grey, {"out": GREY.copy()}),
        (ValueError, "device must", grey, {"device": "tpu"}),
    ]:
        with pytest.raises(error, match=message):
            htj2k.submit(sources, **{"device": "cpu", **options})


@on_both
def test_bad_images_do_not_spoil_their_batch(device, grey, tmp_path, either_size):
    sources = [b"", grey[0], grey[1][:-200], with_bad_block(grey[2]), grey[3], tmp_path / "absent"]
    sources += [grey[4], grey[5]]
    regions = [None] * 6 + [(0, 0, 50, 50), None]
    results = htj2k.decode_batch(sources, regions=regions, errors="return", device=device)
    assert_all([results[1], results[4], results[7]], GREY[[0, 3, 5]])
    for index in (0, 2, 3):
        assert type(results[index]) is htj2k.DecodeError
        assert str(results[index]).startswith(f"image {index}: ")
    assert type(results[5]) is FileNotFoundError
    assert type(results[6]) is ValueError


@on_both
def test_a_batch_of_nothing_but_errors(device, grey):
    for sources in ([b"junk", b""], [grey[0][:-200]]):
        decoding = htj2k.submit(sources, errors="return", device=device)
        assert [type(x) for x in decoding.finish()] == [htj2k.DecodeError] * len(sources)
        assert decoding.statistics.launches == 0


@on_both
@pytest.mark.parametrize("spoil", [with_bad_block, lambda s: s[:-200], lambda s: s[:20]])
def test_finish_names_the_bad_image_every_time(device, files, spoil):
    files[4].write_bytes(spoil(files[4].read_bytes()))
    decoding = htj2k.submit(files, stack=True, device=device)
    for _ in range(2):
        with pytest.raises(htj2k.DecodeError, match=r"^image 4 \(.*slice4\.j2c\): "):
            decoding.finish()


def test_both_devices_say_where_and_why_a_block_is_bad(grey):
    sources = [grey[0], with_bad_block(grey[1])]
    errors = [htj2k.decode_batch(sources, errors="return", device=d)[1] for d in ("cpu", "gpu")]
    assert str(errors[0]) == str(errors[1])
    assert "code-block" in str(errors[0])
    assert "tile 0" in str(errors[0])


@on_both
def test_a_missing_file_is_an_os_error(device, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        htj2k.decode(tmp_path / "absent", device=device)


@on_both
def test_limits_refuse_an_image(device, grey):
    with limited(pixels=GREY[0].size - 1), pytest.raises(htj2k.DecodeError, match="pixels"):
        htj2k.decode(grey[0], device=device)


# Parts, launches and memory


@on_both
def test_finish_is_idempotent_and_counts_the_work(device, grey):
    decoding = htj2k.submit(grey, device=device)
    assert decoding.finish() is decoding.finish()
    one, statistics = htj2k.submit(grey[:1], device=device).statistics, decoding.statistics
    assert (statistics.parts, statistics.bytes) == (1, sum(map(len, grey)))
    assert statistics.blocks == len(grey) * one.blocks > 0
    assert (statistics.launches > 0) == (device == "gpu")


@pytest.mark.parametrize(
    ("device", "budget"), [("cpu", "host_bytes"), ("gpu", "host_bytes"), ("gpu", "device_bytes")]
)
def test_budgets_cut_a_batch_into_parts(device, budget, grey, files):
    def count_parts(sources, nbytes):
        with limited(**{budget: nbytes}):
            decoding = htj2k.submit(sources, stack=True, device=device)
        assert_pixels(decoding.finish(), GREY)
        return decoding.statistics.parts

    for sources in (grey, files):
        counts = [count_parts(sources, nbytes) for nbytes in (1, 12_000, 80_000, 1 << 70)]
        assert counts == sorted(counts, reverse=True)
        assert counts[0] == len(grey) > min(counts[1:3]) >= counts[-1] == 1


@on_both
def test_errors_keep_their_place_across_parts(device, files):
    files[3].write_bytes(with_bad_block(files[3].read_bytes()))
    files[5].unlink()
    with limited(host_bytes=2 * files[0].stat().st_size + 500):
        results = htj2k.decode_batch(files, errors="return", device=device)
    assert str(results[3]).startswith("image 3 (")
    assert isinstance(results[5], FileNotFoundError)
    assert_all(results[:3] + results[4:5], GREY[[0, 1, 2, 4]])


def test_scratch_does_not_grow_with_the_batch(grey):
    def peak_beyond_the_result(copies):
        gc.collect()
        ng.memory.trim()
        ng.memory.reset_peak()
        before = ng.memory.stats().peak
        with limited(device_bytes=1):
            result = htj2k.decode_stack(grey[:2] * copies)
        return ng.memory.stats().peak - before - result.nbytes

    assert peak_beyond_the_result(8) <= 1.05 * peak_beyond_the_result(1)


@pytest.mark.emulated
def test_driver_calls_do_not_grow_with_images_or_tiles(emulator):
    def calls(sources):
        before = emulator.calls.copy()
        decoding = htj2k.submit(sources)
        decoding.finish()
        made = emulator.calls - before
        assert made["cuLaunchKernelEx"] == decoding.statistics.launches
        assert made["cuMemcpyDtoHAsync"] == made["cuEventSynchronize"] == 1
        return made["cuLaunchKernelEx"], made["cuMemcpyHtoDAsync"]

    options = {"resolutions": 3, **if_supported(block_size=(8, 8))}
    plain, tiled = (encode(picture((64, 64)), tile=t, **options) for t in (None, (32, 32)))
    assert calls([plain] * 2) == calls([plain] * 12) == calls([tiled] * 12)


@pytest.mark.emulated
def test_a_small_call_makes_two_uploads_and_waits_once(emulator, grey):
    for call in (lambda: htj2k.decode(grey[0]), lambda: htj2k.decode_stack(grey)):
        before = emulator.calls.copy()
        call()
        made = emulator.calls - before
        assert (made["cuMemcpyHtoDAsync"], made["cuEventSynchronize"]) == (2, 1)


@pytest.mark.parametrize("options", [{"reduce": 2}, {"region": (0, 0, 9, 9)}], ids=str)
def test_only_the_blocks_that_are_needed_are_uploaded(options, as_if_large, monkeypatch):
    stream = encode(picture((800, 800)), **if_supported(block_size=(32, 32)))
    sizes, upload = [], uploads.Upload
    monkeypatch.setattr(device_part, "Upload", lambda n, on: sizes.append(n) or upload(n, on))
    assert_pixels(htj2k.decode(stream, **options), htj2k.decode(stream, device="cpu", **options))
    assert 0 < sum(sizes) < len(stream) / 4


# Streams


def test_submit_does_not_wait(grey, new_stream, stall, either_size):
    stream = new_stream(blocking=False)
    out = ng.zeros(GREY.shape, GREY.dtype, stream=stream)
    for decoding in [htj2k.submit(grey, stream=stream) for _ in range(4)]:
        decoding.finish()
    sources = [bytearray(source) for source in grey]
    with stall(stream):
        decoding = htj2k.submit(sources, stack=True, out=out)
        for source in sources:
            source[:] = bytes(len(source))
    assert decoding.finish() is out
    assert out.stream is stream
    assert_pixels(out, GREY)


def test_dropped_handles_keep_their_buffers(grey, new_stream, stall, either_size):
    stream, other = new_stream(blocking=False), new_stream(blocking=False)
    outs = [ng.zeros(GREY.shape, GREY.dtype, stream=stream) for _ in range(3)]
    for decoding in [htj2k.submit(grey, stream=s) for s in (stream, other) * 4]:
        decoding.finish()
    with stall(stream):
        for shift, out in enumerate(outs):
            htj2k.submit(grey[shift:] + grey[:shift], stack=True, out=out, stream=stream)
            gc.collect()
            assert_pixels(htj2k.decode_stack(grey[::-1], stream=other), GREY[::-1])
    assert_all(outs, [np.roll(GREY, -shift, axis=0) for shift in range(3)])


def test_a_foreign_out_is_ordered_with_its_own_stream(grey, new_stream, stall):
    home, ours = new_stream(blocking=False), new_stream(blocking=False)
    memory = ng.zeros(GREY.shape, GREY.dtype, stream=home)
    ng.fill(memory, 1)
    out = Producer(memory, home)
    htj2k.decode_stack(grey, out=out, stream=ours)
    with stall(home):
        ng.fill(memory, 9)
        decoding = htj2k.submit(grey, stack=True, out=out, stream=ours)
    assert decoding.finish() is out
    assert_pixels(memory, GREY)


def test_the_stream_may_be_raw_or_enclosing(grey, new_stream, either_size):
    stream = new_stream()
    assert_pixels(htj2k.decode_stack(grey, stream=int(stream)), GREY)
    with ng.stream(stream):
        assert int(htj2k.decode(grey[0]).stream) == int(stream)


@pytest.mark.emulated
def test_a_numbered_device(grey, as_if_large):
    image = htj2k.decode(grey[0], device="cuda:1")
    assert image.__dlpack_device__()[1] == 1
    assert_pixels(image, GREY[0])
    assert_pixels(htj2k.decode(grey[1], out=image), GREY[1])
    with pytest.raises(ValueError, match="out is on device 1"):
        htj2k.decode(grey[0], out=image, device="cuda:0")
    with pytest.raises(ValueError, match="no device 'cuda:7'"):
        htj2k.decode(grey[0], device="cuda:7")


@pytest.mark.emulated
@pytest.mark.parametrize("call", ["cuMemcpyHtoDAsync", "cuLaunchKernelEx", "cuMemcpyDtoHAsync"])
def test_a_failure_half_way_leaks_nothing(emulator, grey, call, as_if_large):
    before = footprint(emulator)
    with emulator.fail(call, "INVALID_VALUE", skip=1), pytest.raises(ng.VendorError):
        htj2k.decode_stack(grey)
    assert_pixels(htj2k.decode_stack(grey), GREY)
    assert footprint(emulator) == before


@pytest.mark.emulated
@pytest.mark.parametrize(
    "call", ["cuMemcpyHtoDAsync", "cuLaunchKernelEx", "cuMemcpyDtoHAsync", "cuEventSynchronize"]
)
def test_a_failure_with_a_lone_small_image_leaks_nothing(emulator, grey, call):
    before = footprint(emulator)
    with emulator.fail(call, "INVALID_VALUE"), pytest.raises(ng.VendorError):
        htj2k.decode(grey[0])
    assert_pixels(htj2k.decode(grey[0]), GREY[0])
    assert footprint(emulator) == before


# Pinned memory


def test_pinned_memory_is_reused_and_trimmed(grey):
    pool = pinned_pool_of(current_device())
    htj2k.decode_stack(grey)
    reserved = pool.reserved
    for _ in range(3):
        htj2k.decode_stack(grey)
    assert pool.reserved == reserved > 0
    gc.collect()
    ng.memory.trim()
    assert pool.reserved == 0


@pytest.mark.emulated
def test_pinned_memory_waits_for_its_events_and_is_bounded(new_stream, stall, monkeypatch):
    device, stream = current_device(), new_stream(blocking=False)
    ng.memory.trim()
    with stall(stream):
        buffer = pinned_pool_of(device).allocate(1 << 20)
        buffer.events = (Event(device.spare_events, as_stream(stream, device).handle),)
        address = buffer.address
        del buffer
        second = pinned_pool_of(device).allocate(1 << 20)
        assert second.address != address
    assert pinned_pool_of(device).allocate(1 << 20).address == address
    monkeypatch.setattr(pinned_pool_of(device), "limit", 0)
    assert pinned_pool_of(device).allocate(4 << 20).array.size == 4 << 20
    assert pinned_pool_of(device).reserved == 5 << 20


# Threads and processes


@on_both
def test_any_thread_may_call(device, grey, either_size):
    def decode(shift):
        return fetch(htj2k.decode_stack(grey[shift:] + grey[:shift], device=device))

    with concurrent.futures.ThreadPoolExecutor(3) as executor:
        assert_all(executor.map(decode, range(6)), [np.roll(GREY, -k, 0) for k in range(6)])


@pytest.mark.parametrize("count", [1, 3, 8])
def test_the_number_of_threads_does_not_change_the_pixels(count):
    pixels = picture((400, 600, 3))
    with threads(count):
        assert_pixels(htj2k.decode(encode(pixels), device="cpu"), pixels)


def test_tasks_run_side_by_side_and_their_errors_reach_the_caller():
    barrier, caller = threading.Barrier(3, timeout=30), threading.get_ident()

    def meet_and_fail(_):
        barrier.wait()
        if threading.get_ident() != caller:
            raise KeyError("from a helper")

    with threads(3), pytest.raises(KeyError, match="from a helper"):
        map_tasks(meet_and_fail, 3)
    with pytest.raises(ValueError, match="at least 1"):
        htj2k.set_threads(0)


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_forked_workers_decode_with_threads_of_their_own(tmp_path):
    pixels = picture((400, 600), "uint16")
    (tmp_path / "a.j2c").write_bytes(encode(pixels))
    script = """
import multiprocessing, threading
from numbagpu import htj2k

def work(_):
    return int(htj2k.decode("a.j2c", device="cpu").sum()), threading.active_count()

htj2k.set_threads(3)
results = [work(0)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    results += pool.map(work, range(4))
print(set(results))
"""
    assert run(script, cwd=tmp_path) == f"{ {(int(pixels.sum()), 3)} }\n"


@without_cuda
def test_without_a_device_only_the_cpu_decodes(prelude, files):
    script = """
import numbagpu as ng, pytest
with pytest.raises(ng.NoDeviceError, match="device='cpu'"):
    ng.htj2k.decode("slice0.j2c")
print(ng.htj2k.decode("slice0.j2c", device="cpu").sum())
"""
    assert run(prelude + script, cwd=files[0].parent) == f"{GREY[0].sum()}\n"


@pytest.mark.usefixtures("as_if_large")
def test_a_lone_images_tiles_are_shared_among_parsers():
    pixels = picture((40, 50, 3))
    stream = encode(pixels, tile=(16, 16), resolutions=2)
    assert_pixels(htj2k.decode(stream), pixels)
    blocks = htj2k.submit([stream]).statistics.blocks
    with limited(blocks=blocks):
        assert_pixels(htj2k.decode(stream), pixels)
    with limited(blocks=blocks - 1), pytest.raises(htj2k.DecodeError, match="over the limit"):
        htj2k.decode(stream)
    for damaged in (with_bad_block(stream), stream[: len(stream) * 3 // 4]):
        found, expected = (
            htj2k.decode_batch([damaged], errors="return", device=device)[0]
            for device in ("gpu", "cpu")
        )
        assert (type(found), str(found)) == (htj2k.DecodeError, str(expected))


def test_a_later_small_part_beside_bad_images(grey, monkeypatch):
    monkeypatch.setattr(device_engine, "PART_SAMPLES", 2 * GREY[0].size)
    sources = [grey[0], grey[1], grey[2], b"junk", grey[3][:-200], grey[4], grey[5]]
    images = htj2k.decode_batch(sources, errors="return")
    assert [type(error) for error in images[3:5]] == [htj2k.DecodeError] * 2
    assert_all(images[:3] + images[5:], GREY[[0, 1, 2, 4, 5]])


@needs_data
@pytest.mark.usefixtures("as_if_large")
def test_several_parsers_keep_refinements_and_their_spill(monkeypatch):
    monkeypatch.setattr(device_engine, "PART_SAMPLES", 1 << 30)
    small = [e for e in MANIFEST if e["expect"] != "refuse" and sample_count(e) <= 160_000]
    paths = [DATA / entry["file"] for entry in small]
    for path, image in zip(paths, htj2k.decode_batch(paths), strict=True):
        assert_pixels(image, fetch(htj2k.decode(path)))
