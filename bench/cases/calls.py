"""The host's cost of one small call."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
import torch
from numba import cuda

import numbagpu as ng
from bench.harness import checks, peers, rounds
from bench.harness.rows import CUPY, NUMBA, OURS, TORCH, Row, faster_than, speed_at_least

ARRAYS = 64
PASSES = 8  # over those arrays in one timing
ROUNDS = 31

LENGTH = 1024
ALPHA = 2.5
MATRICES = (8, 16, 16)
SUBSCRIPTS = "bij,bjk->bik"
DIMENSIONS = (((2,), (1,)), ((0,), (0,)))

UPLOADS: dict[str, Callable[[np.ndarray], Any]] = {
    OURS: lambda host: ng.to_device(host, stream=peers.stream()),
    TORCH: lambda host: torch.from_numpy(host).cuda(),
    CUPY: cupy.asarray,
    NUMBA: lambda host: cuda.to_device(host, stream=peers.stream()),
}
FOREIGN = (CUPY, TORCH, NUMBA)
# Our least speed on a library's own arrays, against its own call.
ON_THEIR_ARRAYS = {TORCH: 0.85, CUPY: 1.0}

Function = Callable[..., Any]


class Form(NamedTuple):
    """Whose function is called on whose arrays, and whether the last of them takes the result."""

    library: str
    arrays: str
    has_out: bool


class Loop(NamedTuple):
    function: Function
    operand_sets: Sequence[Sequence[Any]]


def rows() -> Iterator[Row]:
    with peers.on_shared_stream():  # Our calls follow their operands' stream.
        yield from _scale_rows()
        yield from _fft_rows()
        yield from _rfft_rows()
        yield from _dot_general_rows()


def _scale_rows() -> Iterator[Row]:
    label = f"scale, {LENGTH:,} float32"
    inputs = _random((LENGTH,))
    with_out: dict[str, Function] = {
        OURS: lambda x, out: ng.scale(x, ALPHA, out=out),
        TORCH: lambda x, out: torch.mul(x, ALPHA, out=out),
        CUPY: lambda x, out: cupy.multiply(x, ALPHA, out=out),
        NUMBA: _plain_numba_scale(),
    }
    allocating: dict[str, Function] = {
        OURS: lambda x: ng.scale(x, ALPHA),
        TORCH: lambda x: torch.mul(x, ALPHA),
        CUPY: lambda x: cupy.multiply(x, ALPHA),
    }
    times = _time_forms(label, with_out, allocating, [inputs], inputs.astype(np.float64) * ALPHA)
    targets = [faster_than(TORCH), faster_than(CUPY), speed_at_least(3, NUMBA)]
    yield Row(f"{label}, out=", _with_out(times), targets)
    yield Row(f"{label}, allocating", _allocating(times), [speed_at_least(1, CUPY)])
    yield from _foreign_rows("scale", times, with_targets=[True])


def _fft_rows() -> Iterator[Row]:
    label = f"fft, {LENGTH:,} complex64"
    inputs = _random((2 * LENGTH,)).view(np.complex64)
    with_out: dict[str, Function] = {
        OURS: lambda x, out: ng.fft.fft(x, out=out),
        TORCH: lambda x, out: torch.fft.fft(x, out=out),
    }
    allocating: dict[str, Function] = {
        OURS: lambda x: ng.fft.fft(x),
        TORCH: lambda x: torch.fft.fft(x),
        CUPY: lambda x: cupy.fft.fft(x),
    }
    expected = np.fft.fft(inputs.astype(np.complex128))
    times = _time_forms(label, with_out, allocating, [inputs], expected)
    note = "cupy.fft.fft has no out=, so its time is that of the allocating call."
    targets = [faster_than(TORCH), faster_than(CUPY)]
    yield Row(f"{label}, out=", _with_out(times), targets, note=note)
    yield Row(f"{label}, allocating", _allocating(times), [speed_at_least(1, CUPY)])
    yield from _foreign_rows("fft", times)


def _rfft_rows() -> Iterator[Row]:
    label = f"rfft, {LENGTH:,} float32"
    inputs = _random((LENGTH,))
    allocating: dict[str, Function] = {
        OURS: lambda x: ng.fft.rfft(x),
        TORCH: lambda x: torch.fft.rfft(x),
        CUPY: lambda x: cupy.fft.rfft(x),
    }
    times = _time_forms(label, {}, allocating, [inputs], np.fft.rfft(inputs.astype(np.float64)))
    yield Row(f"{label}, allocating", _allocating(times), [speed_at_least(1, CUPY)])
    yield from _foreign_rows("rfft", times, with_targets=[False])


def _dot_general_rows() -> Iterator[Row]:
    label = f"dot_general, {' x '.join(map(str, MATRICES))} float32"
    lhs, rhs = _random(MATRICES), _random(MATRICES)
    with_out: dict[str, Function] = {
        OURS: lambda a, b, out: ng.dot_general(a, b, DIMENSIONS, out=out),
    }
    allocating: dict[str, Function] = {
        OURS: lambda a, b: ng.dot_general(a, b, DIMENSIONS),
        TORCH: lambda a, b: torch.einsum(SUBSCRIPTS, a, b),
        CUPY: lambda a, b: cupy.einsum(SUBSCRIPTS, a, b),
    }
    times = _time_forms(label, with_out, allocating, [lhs, rhs], lhs.astype(np.float64) @ rhs)
    note = "Neither peer's einsum has out=, so their times are those of the allocating call."
    targets = [speed_at_least(2.5, TORCH)]
    yield Row(f"{label}, out=", _with_out(times), targets, note=note)
    yield Row(f"{label}, allocating", _allocating(times), targets)
    yield from _foreign_rows("dot_general", times)


def _plain_numba_scale() -> Function:
    @cuda.jit
    def kernel(x: Any, alpha: float, out: Any) -> None:
        i = cuda.grid(1)
        if i < x.size:
            out[i] = alpha * x[i]

    with warnings.catch_warnings(action="ignore"):  # Numba warns of a grid this small.
        launch = kernel[LENGTH // 256, 256, peers.stream()]
    return lambda x, out: launch(x, ALPHA, out)


def _allocating(times: Mapping[Form, float]) -> dict[str, float]:
    own = [form for form in times if not form.has_out and form.library == form.arrays]
    return {form.library: times[form] for form in own}


def _with_out(times: Mapping[Form, float]) -> dict[str, float]:
    """Each library's time on its own arrays. One that has no ``out=`` allocates."""
    own = [form for form in times if form.has_out and form.library == form.arrays]
    return _allocating(times) | {form.library: times[form] for form in own}


def _foreign_rows(
    function: str, times: Mapping[Form, float], with_targets: Sequence[bool] = ()
) -> Iterator[Row]:
    """``with_targets`` says which of the two forms, by ``has_out``, have one."""
    for form in times:
        if form.library == OURS and (owner := form.arrays) != OURS:
            values, targets = {OURS: times[form]}, []
            if (native := Form(owner, owner, form.has_out)) in times:
                values[owner] = times[native]
            if form.has_out in with_targets and owner in ON_THEIR_ARRAYS:
                targets = [speed_at_least(ON_THEIR_ARRAYS[owner], owner)]
            how = "out=" if form.has_out else "allocating"
            yield Row(f"{function}, {how}, on {owner} arrays", values, targets)


def _random(shape: Sequence[int]) -> np.ndarray:
    return np.random.default_rng().standard_normal((ARRAYS, *shape), np.float32)


def _time_forms(
    label: str,
    with_out: Mapping[str, Function],
    allocating: Mapping[str, Function],
    inputs: Sequence[np.ndarray],
    expected: np.ndarray,
) -> dict[Form, float]:
    """Checks and times each form of one operation, on arrays of its own."""
    functions = {Form(name, name, True): function for name, function in with_out.items()}
    functions |= {Form(name, name, False): function for name, function in allocating.items()}
    functions |= {Form(OURS, owner, True): with_out[OURS] for owner in FOREIGN if with_out}
    functions |= {Form(OURS, owner, False): allocating[OURS] for owner in ON_THEIR_ARRAYS}
    poisoned = np.full(expected.shape, np.nan, inputs[0].dtype)
    loops = {}
    for form, function in functions.items():
        stacks = [*inputs, poisoned] if form.has_out else inputs
        upload = UPLOADS[form.arrays]
        sets = [tuple(map(upload, hosts)) for hosts in zip(*stacks, strict=True)]
        loops[form] = Loop(function, sets)
        actual = np.stack([_download(result) for result in _results(loops[form], form.has_out)])
        checks.require_close(f"{label}, {form}", actual, expected, checks.SINGLE)
    return rounds.medians(_seconds_per_call, loops, ROUNDS)


def _results(loop: Loop, has_out: bool) -> list[Any]:
    if has_out:
        for operands in loop.operand_sets:
            loop.function(*operands)
        return [operands[-1] for operands in loop.operand_sets]
    discarded = [loop.function(*operands) for operands in loop.operand_sets]
    while discarded:
        peers.poison_result(discarded.pop())
    return [loop.function(*operands) for operands in loop.operand_sets]


def _download(array: Any) -> np.ndarray:
    is_ours = isinstance(array, ng.Array)
    return np.asarray(ng.to_host(array) if is_ours else peers.as_tensor(array).cpu().numpy())


def _seconds_per_call(loop: Loop) -> float:
    function, schedule = loop.function, list(loop.operand_sets) * PASSES
    stream = peers.stream()
    stream.synchronize()
    started = time.perf_counter()
    for operands in schedule:
        function(*operands)
    stream.synchronize()
    return (time.perf_counter() - started) / len(schedule)
