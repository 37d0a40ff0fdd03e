"""The rows that the README shows, chosen from the saved results."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from bench.harness import results
from bench.harness.rows import COPY, CUPY, NUMBA, OURS, TORCH, Row

_PEERS = (TORCH, CUPY, NUMBA, "nvmath-python", "nvImageCodec", "OpenJPH", "pydicom")

# A bar's title, its group, and a pattern for its row's label, or None for the first with a target.
# Ties and losses belong here as much as wins.
_BARS = (
    ("Five whole programs, mean", "programs", "geometric mean of the five programs"),
    ("Fused a * b + c", "arrays", "fused a [*] b + c"),
    ("sum of 2^27", "arrays", "sum"),
    ("sort of 2^24", "arrays", "sort, 2^24"),
    ("A small x + y", "arrays", "x + y, 1,024 items"),
    ("convolve, 2^26 samples, 257 taps", "filters", "convolve, 2^26 float32 with 257 taps"),
    ("dct, n = 1,024", "filters", "dct, type 2, n = 1,024, float32"),
    ("spectral_filter, n = 1,024", "filters", "spectral_filter, n = 1,024, complex64"),
    ("ifft, n = 1,024", "filters", "ifft, n = 1,024, complex64"),
    ("fft, n = 4,096", "fft", "fft, 16384 x 4096 complex64"),
    ("rfft2, 8192 x 16384", "fft", "rfft2, 8192 x 16384 float32"),
    ("einsum, mean of 16, tuned", "einsum", "geometric mean, tuned"),
    ("einsum, mean of 16, untuned", "einsum", "geometric mean, untuned"),
    ("HTJ2K, 512 CT slices", "htj2k", "512 CT slices, decode_batch"),
    ("HTJ2K, 32 lossless 4K frames", "htj2k", "32 4K frames, lossless, 10.6 MB"),
    ("HTJ2K, a CT slice on one CPU thread", "htj2k", "CPU, one thread: one CT slice"),
    ("DICOM series, peer in one process", "dicom", None),
    ("DICOM series, peer in many processes", "dicom", "* processes"),
    ("Upload of ordinary memory", "transfers", "pageable upload"),
    ("Launch of your own kernel", "graphs", "ng.launch, on Numba's arrays"),
    ("20 steps as a graph", "graphs", "20 steps as a graph"),
    ("A small rfft on CuPy's arrays", "calls", "rfft, allocating, on CuPy arrays"),
    ("A small rfft on PyTorch's tensors", "calls", "rfft, allocating, on PyTorch arrays"),
    ("A small scale on PyTorch's tensors", "calls", "scale, out=, on PyTorch arrays"),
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
        row = _row(saved, label)
        peers = [name for name in _PEERS if name in row.values] or [row.targets[0].against]
        peer = min(peers, key=row.values.__getitem__)
        found.append(Bar(work, peer, row.values[peer] / row.values[OURS], saved.environment.card))
    return sorted(found, key=lambda bar: -bar.speed)


def table(folder: Path) -> str:
    """In Markdown, the headline figures that the chart does not have."""

    def speed(group: str, label: str, against: str) -> float:
        if (saved := results.load(group, folder)) is None:
            raise ValueError(f"the README needs results of {group}; run python -m bench {group}")
        values = _row(saved, label).values
        return values[against] / values[OURS]

    copies = 1 / speed("circle", "evaluate, 2^20 x 256", COPY)
    untuned, tuned = (speed("einsum", f"geometric mean, {k}", TORCH) for k in ("untuned", "tuned"))
    graph = speed("graphs", "20 steps as a graph", NUMBA)
    return f"""\
| Work | numbagpu's speed |
|---|---|
| Circle FFT of 256 columns of 2^20 | The time of {copies:.1f} device copies |
| `einsum`, geometric mean of 16 contractions | {untuned:.1f} times PyTorch, and {tuned:.1f} tuned |
| 20 steps as a graph | {graph:.0f} times Numba's launches |"""


def _row(saved: results.Results, label: str | None) -> Row:
    for row in saved.rows:
        if fnmatchcase(row.label, label) if label else row.targets:
            return row
    wanted = "with a target" if label is None else repr(label)
    raise ValueError(
        f"{saved.name} has no row {wanted}; choose another in bench/report/headlines.py"
    )
