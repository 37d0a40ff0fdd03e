"""The rows that the README shows, chosen from the saved results."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from bench.harness import results
from bench.harness.rows import COPY, CUPY, NUMBA, OURS, TORCH, Row

_COMPILERS = ("torch.compile", "cupy.fuse")
_DECODERS = ("nvImageCodec", "OpenJPH", "pydicom")
_PEERS = (TORCH, CUPY, NUMBA, "nvmath-python", *_COMPILERS, *_DECODERS)

# A bar's title, its group and its row's label, in which * stands for a detail that may vary.
# There are at most a dozen, and ties and losses belong here as much as wins.
_BARS = (
    ("Five whole programs, mean", "programs", "geometric mean of the five programs"),
    ("Fused a * b + c", "arrays", "fused a [*] b + c"),
    ("FFT of rows of 4,096", "fft", "fft, 16384 x 4096 complex64"),
    ("Filter of rows of 1,000", "lengths", "spectral_filter, 1,000 complex64"),
    ("Welch's spectrum", "signal", "welch, 1024 by hops of 256"),
    ("einsum, mean of 16", "einsum", "geometric mean, untuned"),
    ("HTJ2K, 512 CT slices", "htj2k", "512 CT slices, decode_batch"),
    ("HTJ2K, one slice on one CPU thread", "htj2k", "CPU, one thread: one CT slice"),
    ("Classic JPEG 2000, 512 CT slices", "part1", "512 CT slices, lossless"),
    ("DICOM series, peer in many processes", "dicom", "* processes"),
    ("A small rfft on PyTorch's tensors", "calls", "rfft, allocating, on PyTorch arrays"),
    ("A small x + y of a new shape", "shapes", "x + y, new shape"),
)


class Bar(NamedTuple):
    """``speed`` is the peer's time over ours."""

    work: str
    peer: str
    speed: float
    card: str


def bars(folder: Path) -> list[Bar]:
    """Against each row's fastest peer, best first. A group without results has none."""
    found = []
    for work, group, label in _BARS:
        if (saved := results.load(group, folder)) is None:
            continue
        found.append(Bar(work, *_against_fastest(_row(saved, label)), saved.environment.card))
    return sorted(found, key=lambda bar: -bar.speed)


def table(folder: Path) -> str:
    """In Markdown, what each family is for and how it compares."""

    def row(group: str, label: str) -> Row:
        if (saved := results.load(group, folder)) is None:
            raise ValueError(f"the README needs results of {group}; run python -m bench {group}")
        return _row(saved, label)

    def speed(group: str, label: str, against: str | None = None) -> str:
        found = row(group, label)
        if against is None:
            return ratio(*_against_fastest(found))
        return ratio(against, found.values[against] / found.values[OURS])

    def on_their_arrays(call: str) -> str:
        speeds = (speed("calls", f"{call}, allocating, on {peer} arrays") for peer in (TORCH, CUPY))
        return f"{' and '.join(speeds)} on their own arrays"

    circle = row("circle", "evaluate, 2^20 x 256").values
    commit, prove = (row("commitments", f"{x}, 2^20 x 256").values for x in ("commit", "prove"))
    fused = "fused a [*] b + c"
    families = (
        (
            "[Arrays](docs/arrays.md) and [arithmetic](docs/arithmetic.md)",
            "NumPy's operators, reductions and indexing",
            f"A large sum is {speed('arrays', 'sum')}. "
            f"A small `scale` is {on_their_arrays('scale')}",
        ),
        (
            "[Fusion](docs/fusion.md)",
            "Several steps in one kernel",
            f"`a * b + c` is {speed('arrays', fused, TORCH)} "
            f"and {speed('arrays', fused, 'torch.compile')}",
        ),
        (
            "[Transfers](docs/transfers.md)",
            "Moving NumPy arrays to the GPU and back",
            f"An upload is {speed('transfers', 'pageable upload')}, "
            f"or {speed('transfers', 'pinned upload')} from pinned memory",
        ),
        (
            "[FFT](docs/fft.md)",
            "Fourier, cosine and sine transforms",
            f"A large `fft` is {speed('fft', 'fft, 16384 x 4096 complex64')}, "
            f"and its inverse {speed('fft', 'ifft, 16384 x 4096 complex64')}. "
            f"A small `rfft` is {on_their_arrays('rfft')}",
        ),
        (
            "[Filters](docs/filters.md)",
            "Convolving and filtering signals and images",
            "Convolving a long signal with 257 taps is "
            f"{speed('filters', 'convolve, 2^26 float32 with 257 taps')}",
        ),
        (
            "[Signals](docs/signal.md)",
            "SciPy's spectrograms, power spectra and resampling",
            f"`stft` is {speed('signal', 'stft, 1024 by hops of 256')}",
        ),
        (
            "[Contractions](docs/contractions.md)",
            "`einsum` and matrix products",
            f"The mean of 16 large ones is {speed('einsum', 'geometric mean, untuned')}. "
            "A small `matmul` of a new shape is only "
            f"{speed('shapes', 'matmul, new rows by 64 x 64*')}",
        ),
        (
            "[Circle FFT](docs/circle.md)",
            "The transforms of circle STARKs",
            f"256 columns of 2^20 take as long as {circle[OURS] / circle[COPY]:.1f} copies of them",
        ),
        (
            "[Commitments](docs/commitments.md)",
            "Turning a trace into a proof that stwo accepts",
            f"256 columns of 2^20 take {1e3 * commit[OURS]:.1f} ms to commit to, "
            f"and {1e3 * prove[OURS]:.1f} ms to prove",
        ),
        (
            "[JPEG 2000](docs/htj2k.md)",
            "Decoding batches of images, and parts of huge ones",
            f"512 CT slices are {speed('htj2k', '512 CT slices, decode_batch')} as HTJ2K, "
            f"and {speed('part1', '512 CT slices, lossless')} as classic JPEG 2000",
        ),
        (
            "[Encoding](docs/encoding.md)",
            "Writing HTJ2K, and [converting archives](docs/archives.md) to it",
            f"512 CT slices are {speed('encoding', '512 CT slices, lossless')}",
        ),
        (
            "[DICOM](docs/dicom.md)",
            "Reading a folder of slices as one volume",
            f"An HTJ2K series is {speed('dicom', '* processes')} with a process on each core",
        ),
        (
            "[Your kernels](docs/kernels.md) and [graphs](docs/graphs.md)",
            "Launching `@cuda.jit` kernels with less of Python's time",
            f"A launch on Numba's arrays is {speed('graphs', 'ng.launch, on Numba?s arrays')}. "
            f"A graph of 20 steps is {speed('graphs', '20 steps as a graph', NUMBA)}, "
            f"and {speed('graphs', '20 steps as a graph', TORCH)}'s graph",
        ),
    )
    lines = (f"| {name} | {use} | {comparison} |" for name, use, comparison in families)
    return "\n".join(["| Family | What it is for | Its speed |", "|---|---|---|", *lines])


def ratio(peer: str, speed: float) -> str:
    """With more decimals near 1, where they decide between a win and a loss."""
    return f"{speed:.{0 if speed >= 10 else 1 if speed >= 2 else 2}f}x {peer}"


def _against_fastest(row: Row) -> tuple[str, float]:
    peer = min((name for name in _PEERS if name in row.values), key=row.values.__getitem__)
    return peer, row.values[peer] / row.values[OURS]


def _row(saved: results.Results, label: str) -> Row:
    for row in saved.rows:
        if fnmatchcase(row.label, label):
            return row
    raise ValueError(
        f"{saved.name} has no row {label!r}; choose another in bench/report/headlines.py"
    )
