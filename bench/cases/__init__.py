"""One module for each group of benchmarks, with a generator ``rows()``.

A group is imported only when it runs, so it may import CuPy and PyTorch at the top.
"""

GROUPS = {
    name: f"{__name__}.{name}"
    for name in (
        "calls",
        "shapes",
        "arrays",
        "programs",
        "bandwidth",
        "bit_reverse",
        "transfers",
        "fft",
        "filters",
        "lengths",
        "signal",
        "einsum",
        "products",
        "circle",
        "htj2k",
        "patches",
        "part1",
        "encoding",
        "dicom",
        "graphs",
        "sweep",
        "startup",
        "churn",
    )
}
