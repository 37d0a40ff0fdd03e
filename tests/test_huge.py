"""Arrays of more than 2^32 elements.

PyTorch checks some whole, on the device. The others repeat a few rows, and are sampled on both
sides of 2^31 and 2^32 and at the end. Those take the exponent, so they can be tried at a small one.
"""

import gc
import time
import traceback

import numpy as np
import pytest
import scipy.fft

import numbagpu as ng
from numbagpu.tensor.backends import routes
from numbagpu.tensor.backends.kernels import fragments
from tests.circle import definitions
from tests.helpers import assert_transform, on_gpu, random_array

NEEDED_BYTES = 64 << 30
SIDE = 2**16
CHUNK = 2**28
PERIOD = 11  # An index that wraps round at a power of two lands on another row of the pattern.


@pytest.mark.gpu
@pytest.mark.unsanitized
@pytest.mark.xdist_group("huge")
def test_beyond_32_bit_indices():
    """One test, so that no two of these run at once, however the workers share the tests."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    whole = (check_fill, check_scale, check_copy, check_bit_reverse, check_fft, check_circle)
    whole += (check_array_functions,)
    release_memory(torch)
    if torch.cuda.mem_get_info()[0] < NEEDED_BYTES:
        pytest.skip(f"needs {NEEDED_BYTES >> 30} GiB of free device memory")
    failures = []
    for check in (*whole, *SAMPLED):
        began = time.perf_counter()
        try:
            check(torch if check in whole else 32)
        except Exception:
            traceback.print_exc()  # To keep the error would keep its arrays alive.
            failures.append(check.__name__)
        release_memory(torch)
        print(f"{check.__name__}: {time.perf_counter() - began:.1f} s")
    assert not failures


def release_memory(torch):
    gc.collect()
    ng.synchronize()
    ng.memory.trim()
    torch.cuda.empty_cache()


def shared(torch, shape, dtype="uint8"):
    """A new Array and a tensor over the same memory. Both libraries use the default stream."""
    array = ng.empty(shape, dtype)
    return array, torch.from_dlpack(array)


def random_bytes(torch, shape):
    array, tensor = shared(torch, shape)
    for part in tensor.view(-1).split(CHUNK):
        part.random_()
    return array, tensor


def assert_matches(actual, source, function=lambda part: part):
    """actual == function(source), in pieces along the first axis that keep temporaries small."""
    assert actual.shape == source.shape
    rows = max(1, CHUNK * len(actual) // actual.numel())
    for start in range(0, len(actual), rows):
        piece = slice(start, start + rows)
        assert actual[piece].equal(function(source[piece])), f"differs from index {start} on"


def assert_all(tensor, value):
    assert_matches(tensor, tensor, lambda part: part.new_full(part.shape, value))


def check_array_functions(torch):
    size = 2**32 + 1001
    x, places = ng.zeros(size, "uint8"), [5, 2**31 + 1, 2**32 + 7, size - 1]
    x[ng.to_device(places)] = [1, 2, 9, 3]
    assert (x.sum().item(), x.argmax().item(), (x + x[::-1]).sum().item()) == (15, places[2], 30)
    assert x[: 2**32].reshape(SIDE, SIDE).max(axis=0)[:6].tolist() == [0, 2, 0, 0, 0, 1]
    assert ng.cumulative_sum(x, dtype="uint8")[places].tolist() == [1, 3, 12, 15]
    assert (ng.nonzero(x)[0].tolist(), x[x > 1].tolist()) == (places, [2, 9, 3])


def check_fill(torch):
    x, tensor = shared(torch, 2**33 + 77)
    tensor.zero_()
    ng.fill(x[3:-5], 1)
    assert_all(tensor[3:-5], 1)
    assert tensor[:3].tolist() + tensor[-5:].tolist() == [0] * 8
    tensor.zero_()
    ng.fill(x[::2], 2)
    assert_all(tensor[::2], 2)
    assert_all(tensor[1::2], 0)


def check_scale(torch):
    x, source = random_bytes(torch, 2**32 + 1001)
    result = ng.scale(x, 3)
    tensor = torch.from_dlpack(result)
    assert_matches(tensor, source, lambda part: part * 3)
    ng.scale(result, 5, out=result)
    assert_matches(tensor, source, lambda part: part * 15)


def check_copy(torch):
    x, source = random_bytes(torch, (SIDE + 3, SIDE + 5))
    out, tensor = shared(torch, x.shape)
    ng.copy(x, out=out)
    assert_matches(tensor, source)

    ng.copy(x.T, out=out.reshape(x.shape[::-1]))
    assert_matches(tensor.view(x.shape[::-1]), source.T)

    tensor.zero_()
    ng.copy(x[1:, :0:-1], out=out[:-1, :-1])
    assert_matches(tensor[:-1, :-1], source[1:, 1:], lambda part: part.flip(1))
    assert_all(tensor[-1], 0)
    assert_all(tensor[:, -1], 0)


def reversed_bits(indices, log_n):
    return sum(((indices >> bit) & 1) << (log_n - 1 - bit) for bit in range(log_n))


def check_bit_reverse(torch):
    x, source = random_bytes(torch, 2**33)
    out, tensor = shared(torch, x.shape)
    ng.bit_reverse(x, out=out)
    sample = torch.randint(2**33, (2**22,), device=source.device)
    assert tensor[sample].equal(source[reversed_bits(sample, 33)])
    ng.bit_reverse(out, out=out)
    assert_matches(tensor, source)

    for log_n in (4, 16):
        shape = (2 ** (32 - log_n) + 3, 2**log_n)
        size = shape[0] * shape[1]
        ng.bit_reverse(x[:size].reshape(shape), out=out[:size].reshape(shape))
        order = reversed_bits(torch.arange(2**log_n, device=source.device), log_n)
        rows, expected = tensor[:size].view(shape), source[:size].view(shape)
        assert_matches(rows, expected, lambda part, order=order: part[:, order])


def check_fft(torch):
    """In place, because the array alone takes 32 GiB."""
    n, rows = 1024, 2**22 + 3
    x, tensor = shared(torch, (rows, n), "complex64")
    parts = torch.view_as_real(tensor).view(rows, 2 * n).split(2**17)
    for part in parts:
        part.normal_()
    picks = [0, 2**19, 2**20 - 1, 2**21 - 1, 2**21, 2**22 - 1, 2**22, rows - 1]
    before = np.stack([tensor[row].cpu().numpy() for row in picks])
    sums = torch.cat([part.view(-1, n, 2).sum(1) for part in parts])

    assert ng.fft.fft(x, out=x) is x

    assert_transform(np.stack([tensor[row].cpu().numpy() for row in picks]), "fft", before)
    # Bin 0 is the row's sum, which shows that every row was transformed exactly once.
    assert (torch.view_as_real(tensor[:, 0]) - sums).abs().max().item() < 1e-3

    ng.fft.ifft(x, out=x)  # Being normalised, it goes through our own kernel.

    after = np.stack([tensor[row].cpu().numpy() for row in picks])
    assert np.abs(after - before).max() < 1e-5
    assert (torch.cat([part.view(-1, n, 2).sum(1) for part in parts]) - sums).abs().max() < 1e-3


def check_circle(torch):
    """Five columns of the greatest length, each a multiple of the first."""
    log_n, point = 30, (1, 2, 3, 4)
    short = np.random.default_rng(0).integers(0, ng.circle.P, 1 << 12, np.uint32)
    scaled = (short * np.arange(1, 6, dtype=np.uint64)[:, None] % ng.circle.P).astype(np.int32)
    coefficients = ng.to_device(scaled)
    x = ng.circle.evaluate(coefficients, log_n - 12)
    last = 2**log_n - 1
    for column, index in (0, 1), (1, last), (2, 0), (3, 123456789), (3, last), (4, 0), (4, last):
        at = definitions.domain_point(log_n, index)
        assert x.item(column, index) == definitions.value_at(scaled[column].view("uint32"), *at)
    row = 2**log_n - 77
    ng.circle.from_storage_order(x, out=x)
    at = definitions.trace_point(log_n, row)
    assert x.item(4, row) == definitions.value_at(scaled[4].view("uint32"), *at)
    ng.circle.to_storage_order(x, out=x)
    ng.circle.lde(x, 0, out=x, check=True)
    ng.circle.interpolate(x, out=x)
    assert np.array_equal(ng.to_host(x[:, : 1 << 12]), scaled)
    assert not any(
        part.any() for column in torch.from_dlpack(x) for part in column[1 << 12 :].split(CHUNK)
    )
    sampled = [ng.to_host(ng.circle.eval_at_point(c, point, point)) for c in (x, coefficients)]
    assert np.array_equal(*sampled)
    del x
    release_memory(torch)

    short = short.astype(np.int32)
    x = ng.circle.evaluate(ng.to_device(short), log_n - 12, order="natural")
    ng.circle.evaluate(ng.circle.interpolate(x, order="natural"), out=x)
    at = definitions.domain_point(log_n, 987654321)
    assert x.item(987654321) == definitions.value_at(short.view("uint32"), *at)


def repeating(pattern, rows):
    """Row r is ``pattern[r % len(pattern)]``."""
    x = ng.empty((rows, *pattern.shape[1:]), pattern.dtype)
    ng.to_device(pattern, out=x[: len(pattern)])
    filled = len(pattern)
    while filled < rows:
        count = min(filled, rows - filled)
        ng.copy(x[:count], out=x[filled : filled + count])
        filled += count
    return x


def repeating_rows(bits, n, dtype):
    pattern = random_array((PERIOD, n), dtype)
    return pattern, repeating(pattern, 2**bits // n + 5)


def poisoned(shape, dtype):
    """Or a row that is never written could pass, with what an earlier result left there."""
    out = ng.empty(shape, dtype)
    ng.fill(out, np.nan if out.dtype.kind in "fc" else 99)
    return out


def assert_rows(x, pattern, bits, n=None, margin=0):
    """Looks at the ends, and at where x or an operand with rows of n items passes each limit."""
    limits = [2**bits >> shift for shift in range(4)]  # Of items, and of their bytes.
    places = {limit // width for limit in limits for width in (n or 1, pattern[0].size)}
    for place in sorted({0, len(x), *(place for place in places if place < len(x))}):
        start, stop = max(place - 2 - margin, margin), min(place + 3 + margin, len(x) - margin)
        actual, expected = ng.to_host(x[start:stop]), pattern[np.arange(start, stop) % len(pattern)]
        tolerance = 1e-5 * np.abs(pattern).max() if x.dtype.kind in "fc" else 0
        np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=f"from row {start}")


def check_transfers(bits):
    pattern = random_array(251, "uint8")
    host = np.tile(pattern, 2**bits // 251 + 5)
    x = ng.to_device(host)
    assert_rows(x, pattern, bits)
    assert np.array_equal(ng.to_host(x), host)
    pinned = ng.pinned_empty(host.shape, host.dtype)
    ng.to_host(x, out=pinned)
    ng.synchronize()
    assert np.array_equal(pinned, host)
    assert_rows(ng.to_device(pinned, out=poisoned(host.shape, "uint8")), pattern, bits)


def check_real_ffts(bits):
    for n in (1000, 1024):  # Normalised, they go through cuFFT and through our kernel.
        pattern, x = repeating_rows(bits, n, "float32")
        spectra = ng.fft.rfft(x, norm="ortho", out=poisoned((len(x), n // 2 + 1), "complex64"))
        assert_rows(spectra, np.fft.rfft(pattern, norm="ortho"), bits, n)
        ng.fill(x, np.nan)
        assert_rows(ng.fft.irfft(spectra, norm="ortho", out=x, overwrite_x=True), pattern, bits)
        del x, spectra
        ng.memory.trim()


def check_spectral_filter(bits):
    for n in (1000, 1024):
        pattern, x = repeating_rows(bits, n, "float32")
        response = random_array(n // 2 + 1, "float32")
        ng.fft.spectral_filter(x, ng.to_device(response), out=x)
        assert_rows(x, np.fft.irfft(np.fft.rfft(pattern) * response), bits)
        del x
        ng.memory.trim()


def check_cluster_filter(bits):
    n = 2 ** (bits // 2 - 1)
    pattern, response = random_array((PERIOD, n), "complex64"), random_array(n, "complex64", 1)
    x = repeating(pattern, 2**bits // n + 5)
    ng.fft.spectral_filter(x, ng.to_device(response), out=x)
    assert_rows(x, np.fft.ifft(np.fft.fft(pattern) * response), bits)


def check_convolve(bits):
    """One signal. Away from its ends, the result has the pattern's period."""
    pattern, taps = random_array(1009, "float32"), random_array(65, "float32", 1)
    x = repeating(pattern, 2**bits + 5000)
    out = ng.fft.convolve(x, ng.to_device(taps), "same", out=poisoned(x.shape, x.dtype))
    assert_rows(out, np.convolve(np.tile(pattern, 3), taps, "same")[1009:2018], bits, margin=32)
    end = np.convolve(ng.to_host(x[-200:]), taps, "same")[-100:]
    np.testing.assert_allclose(ng.to_host(out[-100:]), end, 0, 1e-3)


def check_cosines(bits):
    for n in (1000, 1024):
        pattern, x = repeating_rows(bits, n, "float32")
        assert_rows(ng.fft.dct(x, out=x), scipy.fft.dct(pattern), bits)
        del x
        ng.memory.trim()


def check_product(bits, n, dtype, route):
    pattern, x = repeating_rows(bits, n, dtype)
    matrix = random_array((n, n), dtype, 1)
    operands = x, ng.to_device(matrix)
    with ng.Contraction("ij,jk->ik", *operands) as product:
        assert [str(taken) for taken in product.routes] == [route]
        assert_rows(product(*operands, out=poisoned(x.shape, dtype)), pattern @ matrix, bits)


def check_cublas(bits):
    check_product(bits, 64, "float32", "cuBLAS")


def check_cutensor(bits):
    check_product(bits, 32, "float32", "cuTENSOR")


def check_integer_kernels(bits):
    check_product(bits, 64, "uint8", "cuBLAS")
    check_product(bits, 64, "uint16", "kernel")
    pattern, x = repeating_rows(bits, 64, "uint16")
    scaled = ng.einsum("ij,j->ij", x, x[0], out=poisoned(x.shape, x.dtype))
    assert_rows(scaled, pattern * pattern[0], bits)
    assert_rows(ng.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", pattern, pattern), bits, 64)
    squares = (pattern.astype(object) ** 2).sum(1)
    total = len(x) // PERIOD * squares.sum() + sum(squares[: len(x) % PERIOD])
    assert ng.einsum("ij,ij->", x, x).item() == total % 2**16


def check_htj2k(bits):
    imagecodecs = pytest.importorskip("imagecodecs")
    side = 2 ** (bits // 3)
    ramp = np.add.outer(np.arange(side), np.arange(side)) // 16  # Smooth, so the streams are short.
    pictures = np.stack([ramp + 9 * number for number in range(PERIOD)]).astype("uint8")
    streams = [bytes(imagecodecs.htj2k_encode(picture)) for picture in pictures]
    out = poisoned((2**bits // side**2 + 5, side, side), "uint8")
    ng.htj2k.decode_stack([streams[number % PERIOD] for number in range(len(out))], out=out)
    assert_rows(out, pictures, bits)


SAMPLED = (
    check_transfers,
    check_real_ffts,
    check_spectral_filter,
    check_cluster_filter,
    check_convolve,
    check_cosines,
    check_cublas,
    check_cutensor,
    check_integer_kernels,
    check_htj2k,
)
EMULATED = check_transfers, check_cublas, check_cutensor, check_integer_kernels


@pytest.mark.parametrize("check", [c if c in EMULATED else on_gpu(c) for c in SAMPLED])
def test_the_sampled_checks_at_a_small_size(check, monkeypatch):
    monkeypatch.setattr(routes, "MOST_TILED_PRODUCTS", 0)  # So that they take the same routes.
    monkeypatch.setattr(fragments, "MOST_PRODUCTS", 0)
    ng.cache.clear()
    check(18)
    ng.cache.clear()


@pytest.mark.parametrize("row", [0, 2**11 - 1, 2**11, 2**12 - 1, 2**12, -1])
def test_sampling_finds_a_wrong_row_beside_each_limit(row):
    pattern, x = repeating_rows(18, 64, "float32")
    assert_rows(x, pattern, 18)
    ng.copy(x[(row + 1) % PERIOD if row >= 0 else -2], out=x[row])
    with pytest.raises(AssertionError, match="from row"):
        assert_rows(x, pattern, 18)
