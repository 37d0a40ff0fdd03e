"""The batched cleanup pass, on blocks from an independent encoder."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu import htj2k
from numbagpu.htj2k.blockcoder import kernels, lookup
from numbagpu.htj2k.codestream.headers import read_headers
from numbagpu.htj2k.codestream.planning import plan
from numbagpu.jit import compiler
from numbagpu.jit.language import types
from tests.htj2k.end_to_end import encode, if_supported, picture
from tests.jit.test_machine_code import stack_bytes

JUNK = 0x5A5A5A5A


def doubled(lines):
    """Lines whose 5/3 low-pass band is these, and whose high-pass band is zero."""
    result = np.repeat(lines, 2, axis=0)[:-1]
    result[1::2] = (lines[:-1].astype(int) + lines[1:]) >> 1
    return result


def block_of(samples, nominal):
    """One block's segment, S and Mb. With no wavelet level, its coefficients are the samples."""
    stream = encode(samples.copy(), resolutions=1, **if_supported(block_size=nominal))
    if htj2k.info(stream).levels:  # An older encoder makes one, so the block becomes its LL band.
        samples = doubled(doubled(samples.T).T)
        stream = encode(samples, resolutions=1)
    headers, _ = read_headers([stream])
    window = np.array([[0, 0, *samples.shape[::-1]]])
    blocks = plan(headers, 0, 1, 0, window, np.zeros(1, np.int64), {}).blocks
    row = blocks[blocks["cleanup_length"].argmax()]  # Any others are empty.
    segment = stream[row["cleanup"] :][: row["cleanup_length"]]
    return segment, row["skipped_planes"], row["skipped_planes"] + row["plane"] + 1


def coded(shape, block=(64, 64), dtype="int16", seed=0):
    """Coefficients, their payload and its jobs."""
    samples = np.maximum(picture(shape, dtype, seed), np.iinfo(dtype).min + 1)
    samples[:, : shape[1] // 4] = 0
    payload, jobs = b"\xff\xff", []
    for y, x in itertools.product(range(0, shape[0], block[1]), range(0, shape[1], block[0])):
        piece = samples[y : y + block[1], x : x + block[0]]
        segment, *planes = block_of(piece, block)
        jobs.append((len(payload), len(segment), 0, x, y, *piece.shape[::-1], *planes, 0))
        payload += segment
    return samples, np.frombuffer(payload, np.uint8), np.array(jobs, htj2k.JOB_DTYPE)


def can_encode(block):
    return max(block) <= 64 or bool(if_supported(block_size=block))


def junk(*shape):
    return ng.fill(ng.empty(shape, "int32"), JUNK)


@given(
    st.sampled_from([(4, 4), (8, 512), (32, 32), (64, 64), (128, 32), (1024, 4), (4, 1024)]).filter(
        can_encode
    ),
    st.integers(1, 70),
    st.integers(1, 200),
    st.sampled_from(["int8", "int16"]),
    st.integers(0, 3),
)
def test_blocks_of_any_shape_fill_just_their_region(block, height, width, dtype, margin):
    samples, payload, jobs = coded((height, width), block, dtype, seed=width)
    whole, inner = junk(height + 2, width + margin + 1), np.s_[1:-1, margin:-1]
    statistics = htj2k.cleanup(ng.to_device(payload), jobs, [whole[inner]]).finish()
    expected = np.full(whole.shape, JUNK)
    expected[inner] = samples
    np.testing.assert_array_equal(ng.to_host(whole), expected)
    assert (statistics.launches, statistics.blocks) == (2, len(jobs))
    assert statistics.bytes == jobs["length"].sum()


@pytest.mark.parametrize(("shape", "block"), [((5, 1024), (1024, 4)), ((200, 200), (4, 4))])
def test_the_widest_blocks_and_enough_blocks_to_share_warps(shape, block):
    if not can_encode(block):
        pytest.skip("this imagecodecs cannot set block_size")
    samples, payload, jobs = coded(shape, block)
    target = junk(*shape)
    htj2k.cleanup(ng.to_device(payload), jobs, [target]).finish()
    np.testing.assert_array_equal(ng.to_host(target), samples)


def test_one_dispatch_serves_integer_and_real_targets_side_by_side():
    samples, payload, jobs = coded((20, 70))
    coarse, real = jobs.copy(), jobs.copy()
    coarse["magnitude_planes"] += 2
    real["target"], real["step"] = 1, 0.25
    both = junk(20, 140)
    targets = [both[:, :70], both[:, 70:].view("float32")]
    htj2k.cleanup(ng.to_device(payload), np.concatenate([coarse, real]), targets).finish()
    middle = samples + 0.5 * np.sign(samples)
    np.testing.assert_array_equal(ng.to_host(targets[0]), 4 * middle)
    np.testing.assert_array_equal(ng.to_host(targets[1]), 0.25 * middle)


def test_no_jobs_means_no_launch():
    handle = htj2k.cleanup(ng.empty(0, "uint8"), np.zeros(0, htj2k.JOB_DTYPE), [])
    assert handle.finish().launches == 0


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("offset", -1, "job 1 reaches outside the payload"),
        ("offset", 2**63 - 1, "job 1 reaches outside the payload"),
        ("length", 1 << 20, "job 1 reaches outside the payload"),
        ("target", 1, "job 1 names none of the 1 targets"),
        ("x", 33, "job 1 reaches outside its target"),
        ("y", -1, "job 1 reaches outside its target"),
        ("x", 31, "jobs 0 and 1 overlap in target 0"),
        ("y", 1, "jobs 1 and 3 overlap in target 0"),
        ("width", 0, "job 1 needs sides"),
        ("height", 129, "job 1 needs sides"),
        ("magnitude_planes", 32, "job 1 needs 0 <= skipped_planes"),
    ],
)
def test_bad_jobs_are_refused_before_any_launch(field, value, message):
    _, payload, jobs = coded((64, 64), (32, 32))
    jobs[field][1], target = value, junk(64, 64)
    with pytest.raises(ValueError, match=message):
        htj2k.cleanup(ng.to_device(payload), jobs, [target])
    assert (ng.to_host(target) == JUNK).all()


@given(
    st.lists(st.tuples(*[st.integers(0, 5)] * 2, *[st.integers(1, 4)] * 2), min_size=2, max_size=4),
    st.booleans(),
)
def test_overlap_is_found_exactly(rectangles, as_targets):
    cover, whole = np.zeros((10, 9), int), junk(10, 9)
    jobs, targets = np.zeros(len(rectangles), htj2k.JOB_DTYPE), []
    for number, (job, (x, y, width, height)) in enumerate(zip(jobs, rectangles, strict=True)):
        cover[y : y + height, x : x + width] += 1
        job["width"], job["height"] = width, height
        targets.append(whole[y : y + height, x : x + width])
        job["target"], job["x"], job["y"] = (number, 0, 0) if as_targets else (0, x, y)
    arguments = ng.empty(0, "uint8"), jobs, targets if as_targets else [whole]
    if cover.max() > 1:
        with pytest.raises(ValueError, match="overlap"):
            htj2k.cleanup(*arguments)
    else:
        htj2k.cleanup(*arguments).finish()
        np.testing.assert_array_equal(ng.to_host(whole) == 0, cover == 1)


def test_bad_buffers_are_refused():
    _, payload, jobs = coded((8, 8))
    on_device, target = ng.to_device(payload), junk(8, 8)
    for arguments, error, message in [
        ((payload, jobs, [target]), TypeError, "to_device"),
        ((on_device[::2], jobs, [target]), ValueError, "contiguous"),
        ((on_device, jobs.tolist(), [target]), TypeError, "JOB_DTYPE"),
        ((on_device, jobs, target), TypeError, "list"),
        ((on_device, jobs, [target.T]), ValueError, "rows must be contiguous"),
        ((on_device, jobs, [target.view("uint32")]), TypeError, "int32 or float32"),
        ((on_device, jobs, [target.view("float32")]), ValueError, "positive step"),
        ((target.ravel().view("uint8"), jobs, [target]), ValueError, "overlaps the payload"),
    ]:
        with pytest.raises(error, match=message):
            htj2k.cleanup(*arguments)


@pytest.mark.emulated
def test_a_target_of_another_device_is_refused(emulator):
    _, payload, jobs = coded((8, 8))
    on_device = ng.to_device(payload)
    with emulator.device(1):
        target = junk(8, 8)
    with pytest.raises(ValueError, match="different devices"):
        htj2k.cleanup(on_device, jobs, [target])


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [("length", 1, "shorter than 2"), ("offset", 0, "Scup"), ("skipped_planes", 2, "exponent")],
)
def test_the_first_bad_block_is_named_and_the_rest_decoded(field, value, reason):
    samples, payload, jobs = coded((64, 64), (32, 32))
    jobs[field][[1, 3]] = value
    if field == "offset":
        jobs["length"][[1, 3]] = 2
    target = junk(64, 64)
    handle = htj2k.cleanup(ng.to_device(payload), jobs, [target])
    for _ in range(2):
        with pytest.raises(htj2k.DecodeError, match=f"job 1 .*{reason}.*2 bad of 4"):
            handle.finish()
    samples[:, 32:] = 0
    np.testing.assert_array_equal(ng.to_host(target), samples)


@given(
    st.binary(min_size=2, max_size=300), st.integers(1, 130), st.integers(1, 9), st.integers(0, 30)
)
def test_any_bytes_stay_in_bounds(data, width, height, skipped):
    suffix = 2 + sum(data) % (len(data) - 1)
    payload = np.frombuffer(
        data[:-2] + bytes([data[-2] & 0xF0 | suffix & 15, suffix >> 4]), np.uint8
    )
    jobs = np.array([(0, payload.size, 0, 1, 1, width, height, skipped, 31, 0)], htj2k.JOB_DTYPE)
    target = junk(height + 2, width + 2)
    handle = htj2k.cleanup(ng.to_device(payload), jobs, [target])
    found = ng.to_host(target)
    assert (found == JUNK).sum() == found.size - width * height
    if found[1:-1, 1:-1].any():
        assert handle.finish().blocks == 1


@pytest.mark.emulated
def test_dispatches_share_one_status_read(emulator):
    _, payload, jobs = coded((40, 40), (32, 32))
    bad, on_device = jobs.copy(), ng.to_device(payload)
    bad["length"][3] = 1
    handles = [
        htj2k.cleanup(on_device, each, [junk(40, 40)]) for each in (jobs, jobs[:0], jobs, bad)
    ]
    before = emulator.calls["cuMemcpyDtoHAsync"]
    with pytest.raises(htj2k.DecodeError, match="dispatch 3: job 3"):
        htj2k.finish_all(handles)
    assert [each.blocks for each in htj2k.finish_all(handles[:3])] == [4, 0, 4]
    assert emulator.calls["cuMemcpyDtoHAsync"] == before + 1


def test_it_does_not_wait_and_a_dropped_handle_is_safe(new_stream, stall):
    stream, cases = new_stream(blocking=False), [coded((33, 33), seed=seed) for seed in range(3)]
    payloads = [ng.to_device(payload) for _, payload, _ in cases]
    targets = [junk(33, 33) for _ in cases]
    htj2k.cleanup(payloads[0], cases[0][2], [junk(33, 33)], stream=stream).finish()
    # Pinning may wait for the device, so the pool gets room for each call's tables first.
    room = [ng.pinned_empty(lookup.TABLE.nbytes + 256, "uint8") for _ in cases]
    del room
    with stall(stream):
        for (_, _, jobs), target in zip(cases, targets, strict=True):
            htj2k.cleanup(payloads.pop(0), jobs, [target], stream=stream)
    for (samples, _, _), target in zip(cases, targets, strict=True):
        np.testing.assert_array_equal(ng.to_host(target), samples)


@pytest.mark.parametrize("cc", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("quads", ()), ("refinements", ()), ("magnitudes", (False,)), ("magnitudes", (True,))],
)
def test_machine_code(name, options, cc):
    function = getattr(kernels, name)(*options)
    words = (types.int64,) * function.__code__.co_argcount
    ptx = compiler.compile_ptx(function, words, cc, kernels.THREADS)
    assert stack_bytes(compiler.assemble(ptx, cc)) == 0
    assert ".f64" not in ptx
