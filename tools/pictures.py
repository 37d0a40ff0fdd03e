"""Draws the pictures in the guides. Run it after changing the first example of one of them.

Each function repeats that example on ``numbagpu.reference``, so no GPU is needed.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import numbagpu.reference as ng

FOLDER = Path(__file__).resolve().parent.parent / "docs" / "pictures"
BLUE, GREY = "#2a78c2", "#8c959f"


def fft(figure: Any) -> None:
    t = np.arange(256) / 256
    recording = np.sin(2 * np.pi * 45 * t) + np.random.default_rng(0).standard_normal((8, 256))[3]
    left, right = figure.subplots(1, 2)
    left.plot(t, recording, color=GREY, linewidth=1)
    left.set(title="The fourth recording", xlabel="Time (s)")
    right.plot(abs(ng.fft.rfft(recording)), color=BLUE, linewidth=1)
    right.set(title="The magnitude of its spectrum", xlabel="Frequency (Hz)")


def filters(figure: Any) -> None:
    t = np.arange(1000) / 1000
    x = np.sin(2 * np.pi * 5 * t) + 0.5 * np.sin(2 * np.pi * 200 * t)
    clean = ng.fft.spectral_filter(x, np.float32(np.fft.rfftfreq(1000, 1 / 1000) < 50))
    axes = figure.subplots()
    axes.plot(t[:400], x[:400], color=GREY, linewidth=0.7, label="x")
    axes.plot(t[:400], clean[:400], color=BLUE, linewidth=2.5, label="clean")
    axes.set(xlabel="Time (s)")
    figure.legend(loc="outside right center", frameon=False)


def signal(figure: Any) -> None:
    t = np.arange(4000) / 1000
    whistle = np.sin(2 * np.pi * (100 * t + 37.5 * t**2))
    noise = 0.5 * np.random.default_rng(0).standard_normal(t.size)
    f, times, power = ng.signal.spectrogram(whistle + noise, fs=1000, nperseg=64)
    axes = figure.subplots()
    figure.colorbar(axes.pcolormesh(times, f, power, cmap="Blues"), label="Power per Hz")
    axes.set(xlabel="Time (s)", ylabel="Frequency (Hz)")


def circle(figure: Any) -> None:
    terms = [1, 1]
    while len(terms) < 64:
        terms.append((terms[-2] + terms[-1]) % ng.circle.P)
    extension = ng.circle.lde(ng.circle.to_storage_order(np.array(terms, "uint32")), 1)
    changed = extension.copy()
    changed[5] += 1
    cases = {"The true extension": extension, "With one value changed": changed}
    for axes, title in zip(figure.subplots(1, 2, sharey=True), cases, strict=True):
        axes.plot(ng.circle.interpolate(cases[title]) / ng.circle.P, ".", color=BLUE, markersize=4)
        axes.set(title=title, xlabel="Index", ylabel="Coefficient / P", xticks=range(0, 129, 32))
        axes.label_outer()


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for draw in fft, filters, signal, circle:
        figure = Figure(figsize=(8, 2.5), layout="constrained")
        draw(figure)
        figure.savefig(FOLDER / f"{draw.__name__}.png", dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
