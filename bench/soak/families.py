"""Every family's cases. Shapes are few, so that the warm-up compiles all that will run."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import cuda

import numbagpu as ng
from bench.harness import checks
from bench.soak import proofs, reuse, transfers
from bench.soak.cases import Case, Host, Samples, computed
from numbagpu import reference

N = 1024  # Our block FFTs take this length.
AWKWARD = 1000  # They take this one only at a card's sizes.


def arrays(sample: Samples) -> Iterator[Case]:
    def fill(xp: Any, x: Any) -> Any:
        xp.fill(x[:, 1::3], 7)
        return x

    def transpose(xp: Any, x: Any) -> Any:
        return xp.copy(x.T, out=xp.empty(x.T.shape, x.dtype))

    x = sample("float32", sample.rows, N)
    yield computed("fill", fill, x, tolerance=0)
    yield computed("scale", lambda xp, x: xp.scale(x, 2, out=x), x, tolerance=0)
    yield computed("copy", transpose, x, tolerance=0)
    yield computed("bit_reverse", lambda xp, x: xp.bit_reverse(x), x, tolerance=0)


def arithmetic(sample: Samples) -> Iterator[Case]:
    def add_and_square(_: Any, x: Any, row: Any) -> Any:
        x += row
        return x * x

    x, words = sample("float32", sample.rows, N), sample("int32", 2 * sample.rows * AWKWARD)
    yield computed("operators", add_and_square, x, sample("float32", N), tolerance=0)
    yield computed("sums of rows", lambda _, x: x.sum(axis=1), x)
    yield computed("one long sum", lambda _, x: x.sum(keepdims=True), words)
    yield computed("cumulative_sum", lambda xp, x: xp.cumulative_sum(x), words, on_host=np.cumsum)
    yield computed("mask", lambda _, x: x[x > 0], x, tolerance=0)
    yield computed("sort", lambda xp, x: xp.sort(x), words, on_host=np.sort)
    stable = functools.partial(np.argsort, kind="stable")
    yield computed("argsort of rows", lambda xp, x: xp.argsort(x), x, on_host=stable)


def fusion(sample: Samples) -> Iterator[Case]:
    def accumulate(total: Any, x: Any, row: Any) -> Any:
        total += 0.5 * x * row
        return total

    def power(xp: Any, x: Any, window: Any) -> Any:
        spectra = xp.fft.rfft((x - x.mean(axis=1, keepdims=True)) * window)
        return (abs(spectra) ** 2).sum(axis=0)

    total, x = (sample("float32", sample.rows, N) for _ in range(2))
    row = sample("float32", N)
    in_place, in_steps = ng.fuse(accumulate), ng.fuse(lambda x, window: power(ng, x, window))
    yield computed("in place", lambda _, *xs: in_place(*xs), total, x, row, on_host=accumulate)
    on_host = functools.partial(power, np)
    yield computed("round an FFT", lambda _, *xs: in_steps(*xs), x, row, on_host=on_host)


def _halved(x: Any, i: int) -> Any:
    return x[i] * np.float32(0.5)


def fft(sample: Samples) -> Iterator[Case]:
    z, x = sample("complex64", sample.rows, N), sample("float32", sample.rows, AWKWARD)
    yield computed("fft", lambda xp, z: xp.fft.fft(z), z)
    yield computed("ifft in place", lambda xp, z: xp.fft.ifft(z, out=z), z)
    yield computed("rfft2 and back", lambda xp, x: xp.fft.irfft2(xp.fft.rfft2(x)), x)
    yield computed(
        "odd length", lambda xp, z: xp.fft.ifft(z), sample("complex64", sample.rows, 945)
    )
    prime = sample("complex128", sample.rows, 1009)
    yield computed("prime length", lambda xp, z: xp.fft.fft(z), prime, tolerance=checks.DOUBLE)
    long_prime = sample("complex64", sample.rows // 4, 10007)  # In passes, with cached tables.
    yield computed("long prime length", lambda xp, z: xp.fft.fft(z), long_prime)
    tiles = sample("float32", sample.rows, 32, 32)
    yield computed("rfft2 of tiles", lambda xp, x: xp.fft.rfft2(x), tiles)

    def brief(_: Any, x: Any) -> Any:
        with ng.fft.Plan(x.shape, x.dtype, kind="rfft", axes=(1,)) as plan:
            return plan.execute(x)

    yield computed("Plan, closed at once", brief, x, on_host=np.fft.rfft)
    shared = ng.fft.Plan(z[0].shape, "complex64", axes=(1,), load=_halved)
    yield computed(
        "Plan with a load", lambda _, z: shared.execute(z), z, on_host=lambda z: np.fft.fft(z / 2)
    )


def filters(sample: Samples) -> Iterator[Case]:
    def apply(xp: Any, x: Any, response: Any) -> Any:
        return xp.fft.spectral_filter(x, response)

    for n in (N, 28 * 37):  # Only cuFFT takes the second.
        operands = sample("complex64", sample.rows, n), sample("complex64", n)
        yield computed(f"spectral_filter of {n}", apply, *operands)


def convolution(sample: Samples) -> Iterator[Case]:
    x, taps = sample("float32", sample.rows * AWKWARD), sample("float32", 65)
    yield computed("convolve", lambda xp, a, b: xp.fft.convolve(a, b, "same"), x, taps)
    picture, patch = sample("float32", sample.rows + 8, 200), sample("float32", 5, 7)
    yield computed("correlate in 2-D", lambda xp, a, b: xp.fft.correlate(a, b), picture, patch)


def cosines(sample: Samples) -> Iterator[Case]:
    yield computed("dct", lambda xp, x: xp.fft.dct(x), sample("float32", sample.rows, N))
    x = sample("float32", sample.rows, AWKWARD)
    yield computed("idst of type 4", lambda xp, x: xp.fft.idst(x, 4, norm="ortho"), x)


def signal(sample: Samples) -> Iterator[Case]:
    def stft(xp: Any, x: Any) -> Any:
        return xp.signal.stft(x)[2]

    x = sample("float32", 2, sample.rows * AWKWARD // 2)
    yield computed("welch", lambda xp, x: xp.signal.welch(x)[1], x)
    yield computed("stft", stft, x)
    yield computed("stft and back", lambda xp, x: xp.signal.istft(stft(xp, x))[1], x)


def contractions(sample: Samples) -> Iterator[Case]:
    def product(xp: Any, a: Any, b: Any) -> Any:
        return xp.einsum("ij,jk->ik", a, b)

    square = [sample("float32", 256, 256) for _ in range(2)]
    yield computed("einsum on cuBLAS", product, *square, on_host=np.matmul)
    whole = sample("int32", sample.rows + 16, 40), sample("int32", 40, 48)
    yield computed("einsum of integers", product, *whole, on_host=np.matmul)
    a, b = sample("complex64", sample.rows, 12, 20), sample("complex64", sample.rows, 20, 9)
    axes = (((2,), (1,)), ((0,), (0,)))
    yield computed(
        "dot_general", lambda _, a, b: ng.dot_general(a, b, axes), a, b, on_host=np.matmul
    )
    chain = [sample("float64", *shape) for shape in ((sample.rows, 30), (30, 40), (40, 20))]
    shared = ng.Contraction("ij,jk,kl->il", *(ng.to_device(x[0]) for x in chain))
    yield computed(
        "Contraction",
        lambda _, *operands: shared(*operands),
        *chain,
        on_host=lambda a, b, c: a @ b @ c,
        tolerance=checks.DOUBLE,
    )


def circle(sample: Samples) -> Iterator[Case]:
    def at_point(xp: Any, x: Any) -> Any:
        return xp.circle.eval_at_point(xp.circle.interpolate(x, out=x), (1, 2, 3, 4), (5, 6, 7, 8))

    columns = sample("uint32", 4, 64 * sample.rows)
    yield computed("lde", lambda xp, x: xp.circle.lde(x, 1), columns)
    yield computed("interpolate and eval_at_point", at_point, columns)


def htj2k(sample: Samples) -> Iterator[Case]:
    from bench.soak import images  # Only this family and the next need imagecodecs.

    return images.cases(sample)


def encoding(sample: Samples) -> Iterator[Case]:
    from bench.soak import images

    return images.encodings(sample)


def _steps(xp: Any, z: Any, factor: float = 2.0) -> Any:
    return xp.scale(xp.fft.fft(xp.scale(z, factor)), 0.25)


def graphs(sample: Samples) -> Iterator[Case]:
    def expected(z: Host) -> Any:
        return _steps(reference, z)

    def brief(_: Any, z: Any) -> Any:
        with ng.Graph() as graph:
            _steps(ng, z, 3.0)
        graph.launch()
        with graph.update():
            result = _steps(ng, z)
        graph.launch()
        graph.close()
        return result

    z = sample("complex64", sample.rows, AWKWARD)
    yield computed("Graph, updated and closed", brief, z, on_host=expected)

    inbox, lock = ng.to_device(z[0]), threading.Lock()
    with ng.Graph() as shared:
        outbox = _steps(ng, inbox)

    def replay(_: Any, z: Any) -> Any:
        with lock:  # It orders the calls. Ordering the streams is up to the library.
            ng.copy(z, out=inbox)
            shared.launch()
            return ng.copy(outbox)

    yield computed("Graph, shared", replay, z, on_host=expected)
    graphed = ng.graphed(lambda z: _steps(ng, z))
    yield computed("graphed", lambda _, z: graphed(z), z, on_host=expected)


@cuda.jit
def _add_multiple(factor: int, x: Any, y: Any) -> None:
    i = cuda.grid(1)
    if i < len(x):
        y[i] += factor * x[i]


def launch(sample: Samples) -> Iterator[Case]:
    def add(_: Any, x: Any, y: Any) -> Any:
        ng.launch(_add_multiple, *ng.launch_dims(len(x)), 3, x[::-1], y)
        return y

    x, y = (sample("int64", sample.rows * AWKWARD) for _ in range(2))
    yield computed("launch", add, x, y, on_host=lambda x, y: y + 3 * x[::-1])


FAMILIES: dict[str, Callable[[Samples], Iterator[Case]]] = {
    "transfers": transfers.cases,
    "reuse": reuse.cases,
    "arrays": arrays,
    "arithmetic": arithmetic,
    "fusion": fusion,
    "fft": fft,
    "filters": filters,
    "convolution": convolution,
    "cosines": cosines,
    "signal": signal,
    "contractions": contractions,
    "circle": circle,
    "commitments": proofs.cases,
    "htj2k": htj2k,
    "encoding": encoding,
    "graphs": graphs,
    "launch": launch,
}
