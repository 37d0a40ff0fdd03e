"""What ``numbagpu warmup`` runs: small calls through the public API, cut into tasks.

Kernels specialise on dtype, on the kind of layout and, for transforms, on length. So each task
makes the same calls on zeros that a program would make on its data.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import numbagpu as ng
from numbagpu.cli import sample_streams
from numbagpu.jit.cache import jobs

TRANSFORM_LENGTHS = tuple(1 << bits for bits in range(6, 15))
COLUMN_LENGTHS = tuple(1 << bits for bits in range(10, 23))

_INTEGERS = ("uint8", "int16", "uint16", "int32", "uint32", "int64")
_ROWS = 4
_AWKWARD_LENGTH = 1000  # A few rows of it go through cuFFT and the kernels around it.
_ITEMS_OF_A_LARGE_ARRAY = 1 << 18  # Enough for ``fft.block.planner.is_worth_compiling``.
_TAPS = (65, 257, 513)  # One for each of the usual lengths of a convolution's segments.
_WORDS_THAT_FILL_A_CARD = 1 << 23  # With fewer the circle FFT takes other, smaller tiles.
_BYTES_OF_A_LARGE_BATCH = 4 << 20  # It is staged and parsed by other code than a small one.


class Choices(NamedTuple):
    """``lengths`` replaces each family's usual ones. ``devices`` are those of ``CPU_FAMILIES``."""

    double: bool
    lengths: Sequence[int] | None
    devices: Sequence[str]

    @property
    def precisions(self) -> list[tuple[str, str]]:
        """Each one's real and complex dtype."""
        return [("float32", "complex64"), *[("float64", "complex128")] * self.double]

    @property
    def floats(self) -> list[str]:
        return [dtype for pair in self.precisions for dtype in pair]


class Task(NamedTuple):
    """It pickles, to go to another process."""

    family: str
    title: str
    run: Callable[[], object]


Work = Iterator[tuple[str, Callable[[], object]]]


def tasks(families: Sequence[str], choices: Choices) -> list[Task]:
    return [
        Task(family, title, run)
        for family, work in FAMILIES.items()
        if family in families
        for title, run in work(choices)
    ]


def _arrays(choices: Choices) -> Work:
    for dtype in (*_INTEGERS, "float16", *choices.floats):
        yield dtype, functools.partial(_move_items, dtype)


def _move_items(dtype: str) -> None:
    x = ng.zeros((256, 256), dtype)
    for view in (x, x[:, :128], x[:, ::2]):
        ng.fill(view, 1)
        ng.scale(view, 2)
        ng.copy(view)
    for axis in None, 0, 1:
        x.sum(axis)
        x.max(axis)
    for function in ng.add, ng.subtract, ng.multiply, ng.divide:
        function(x, x)
        function(x, 2)
    ng.copy(x.T)
    if x.dtype.kind != "c":
        x.astype("float32")
    for view, axis in ((x, 1), (x, 0), (x.ravel(), 0)):
        ng.bit_reverse(view, axis)
        ng.bit_reverse(view, axis, out=view)


def _for_each_length(
    choices: Choices, calls: Callable[[str, tuple[int, int]], None], dtypes: Sequence[str]
) -> Work:
    """A length that is no power of two has its own kernels only in large arrays."""
    for dtype in dtypes:
        for n in choices.lengths or (*TRANSFORM_LENGTHS, _AWKWARD_LENGTH):
            yield f"{dtype}, n = {n}", functools.partial(calls, dtype, (_ROWS, n))
            if choices.lengths and n.bit_count() > 1:
                shape = _ROWS + _ITEMS_OF_A_LARGE_ARRAY // n, n
                yield f"{dtype}, n = {n}, many rows", functools.partial(calls, dtype, shape)


def _fft(choices: Choices) -> Work:
    yield from _for_each_length(choices, _transform, choices.floats)
    if not choices.lengths:
        for real, complex_ in choices.precisions:
            yield f"{real}, two axes", functools.partial(_transform_planes, real, complex_)


def _transform(dtype: str, shape: tuple[int, int]) -> None:
    x = ng.zeros(shape, dtype)
    if x.dtype.kind == "c":
        ng.fft.ifft(ng.fft.fft(x))
    else:
        ng.fft.irfft(ng.fft.rfft(x), shape[1])


def _transform_planes(real: str, complex_: str) -> None:
    x = ng.zeros((512, 512), real)
    ng.fft.irfft2(ng.fft.rfft2(x))
    spectrum = ng.fft.fft2(x)
    ng.fft.ifft2(ng.fft.fftshift(spectrum))
    ng.fft.fftfreq(512, dtype=real)
    # It is too long for a block, and so normalises in a callback.
    with ng.fft.Plan(spectrum.size, complex_, kind="ifft") as plan:
        plan.execute(spectrum.ravel())


def _filters(choices: Choices) -> Work:
    yield from _for_each_length(choices, _filter, choices.floats)
    if not choices.lengths:
        for dtype in choices.floats:
            yield f"{dtype}, convolve", functools.partial(_convolve, dtype)


def _filter(dtype: str, shape: tuple[int, int]) -> None:
    x, n = ng.zeros(shape, dtype), shape[1]
    bins = n if x.dtype.kind == "c" else n // 2 + 1
    for response in (x.real.dtype, np.result_type(dtype, np.complex64)):
        ng.fft.spectral_filter(x, ng.zeros(bins, response))


def _convolve(dtype: str) -> None:
    for taps in _TAPS:
        ng.fft.convolve(ng.zeros(1 << 14, dtype), ng.zeros(taps, dtype))
    ng.fft.convolve(ng.zeros((100, 100), dtype), ng.zeros((9, 9), dtype), "same")


def _cosines(choices: Choices) -> Work:
    return _for_each_length(choices, _cosine, [real for real, _ in choices.precisions])


def _cosine(dtype: str, shape: tuple[int, int]) -> None:
    ng.fft.idct(ng.fft.dct(ng.zeros(shape, dtype)))


def _einsum(choices: Choices) -> Work:
    for dtype in ("int32", "int64", "float16", *choices.floats):
        yield dtype, functools.partial(_contract, dtype)


def _contract(dtype: str) -> None:
    x = ng.zeros((128, 128), dtype)  # Integers of this size are multiplied in tiles.
    for subscripts in ("ij->i", "ij->", "ij,ij->ij", "ij,ij->i", "ij,jk->ik"):
        ng.einsum(subscripts, *[x] * (1 + subscripts.count(",")))
    ng.einsum("ij,jk->ik", x[:32, :32], x[:32, :32])  # Small enough for our own kernel.


def is_column_length(n: int) -> bool:
    return n.bit_count() == 1


def _circle(choices: Choices) -> Work:
    for n in choices.lengths or COLUMN_LENGTHS:
        if is_column_length(n):
            yield f"columns of 2^{n.bit_length() - 1}", functools.partial(_extend, n)
    yield "commitments", _prove


def _extend(n: int) -> None:
    for columns in {1, max(1, _WORDS_THAT_FILL_A_CARD // n)}:
        values = ng.circle.to_storage_order(ng.zeros((columns, n), "uint32"))
        coefficients = ng.circle.interpolate(values)
        ng.circle.evaluate(coefficients)
        ng.circle.lde(values, 1)
        ng.circle.lde(values, 1, coefficients_out=coefficients)
        ng.circle.eval_at_point(coefficients, (1, 0, 0, 0), (0, 0, 0, 0))
    ng.circle.evaluate(ng.zeros((4, n), "uint32"), 1)  # For the quotient.


def _prove() -> None:
    pcs, columns = ng.circle.pcs, ng.zeros((1, 1 << 10), "uint32")
    prover = pcs.Prover(pcs.Config(pow_bits=0), pcs.Channel())
    prover.commit(columns)
    prover.prove([[[prover.channel.draw_point()]]])
    pcs.MerkleTree(columns)


def _pieces(choices: Choices, jobs_for: Callable[..., Iterable[list[jobs.Job]]]) -> Work:
    from numbagpu.runtime.devices import current_device

    kinds = [jobs_for(current_device() if name == "gpu" else None) for name in choices.devices]
    pieces = {job.key(): job for kind in kinds for group in kind for job in group}
    for number, job in enumerate(pieces.values(), 1):
        yield f"piece {number}", functools.partial(jobs.fetch, job)


def _htj2k(choices: Choices) -> Work:
    """The pieces are compiled side by side. The calls after them add those that few need."""
    from numbagpu.htj2k.pipeline.compiling import jobs_for

    yield from _pieces(choices, jobs_for)
    for device in choices.devices:
        yield f"for the {device.upper()}", functools.partial(_decode, device)


def _decode(device: str) -> None:
    streams = [sample_streams.LOSSLESS, sample_streams.LOSSY, sample_streams.REFINED]
    for stream in streams:
        ng.htj2k.info(stream)
        ng.htj2k.decode(stream, device=device)
    ng.htj2k.decode_components(streams[0], device=device)
    ng.htj2k.decode_stack(streams[:2], device=device)
    padded = [stream.ljust(_BYTES_OF_A_LARGE_BATCH, b"\0") for stream in streams[:2]]
    ng.htj2k.decode_batch([*padded, *streams * 64], device=device)
    ng.htj2k.decode(padded[0], region=(0, 0, 1, 1), reduce=1, device=device)


def _encoding(choices: Choices) -> Work:
    """Transcoding also needs the decoder, which is a family of its own."""
    from numbagpu.htj2k.encoder.compiling import jobs_for

    yield from _pieces(choices, jobs_for)
    for device in choices.devices:
        yield f"transcoding on the {device.upper()}", functools.partial(_transcode, device)


def _transcode(device: str) -> None:
    ng.htj2k.transcode(sample_streams.LOSSLESS, device=device)


def _dicom(choices: Choices) -> Work:
    """JPEG 2000 frames also need the decoder, which is a family of its own."""
    from numbagpu.integrations.dicom.parser import data_sets, items
    from numbagpu.jit.host import job_of

    for function in data_sets.parse_files, items.copy_frames, items.list_fragments:
        yield function.__name__, functools.partial(jobs.fetch, job_of(function))
    for device in choices.devices:
        yield f"for the {device.upper()}", functools.partial(_convert_samples, device)


def _convert_samples(device: str) -> None:
    """Each frame has a bit to drop, so it is converted with or without rescaling."""
    from numbagpu.integrations import dicom
    from numbagpu.integrations.dicom.syntaxes import LITTLE_ENDIAN

    for bits, signed in (8, False), (16, False), (16, True):
        stated = dicom.PixelFormat(4, 4, 1, bits, bits - 1, signed, "MONOCHROME2")
        frame = dicom.Frame("blank", bytes(2 * bits), stated, transfer_syntax=LITTLE_ENDIAN)
        for rescale in False, True:
            dicom.submit([frame], rescale=rescale, device=device).finish()


# Those with the longest tasks come first, so that several processes finish together.
FAMILIES: dict[str, Callable[[Choices], Work]] = {
    "htj2k": _htj2k,
    "encoding": _encoding,
    "dicom": _dicom,
    "circle": _circle,
    "arrays": _arrays,
    "filters": _filters,
    "fft": _fft,
    "cosines": _cosines,
    "einsum": _einsum,
}
CPU_FAMILIES = ("htj2k", "encoding", "dicom")
