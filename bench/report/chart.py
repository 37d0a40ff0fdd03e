"""The README's chart: our speed over the peers', as bars on a logarithmic axis."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

from bench.report.headlines import Bar, ratio

_LEVEL = 1.05  # Within this factor of 1, a bar counts as a tie.
_FASTER, _TIED, _SLOWER, _INK, _GRID = "#2a78c2", "#8c959f", "#d9662b", "#1f2328", "#e4e7eb"


def caption(bar: Bar) -> str:
    return ratio(bar.peer, bar.speed)


def description(bars: Sequence[Bar]) -> str:
    """All that the chart says. The file holds it, so it can be checked without redrawing."""
    return "; ".join([_title(bars), *(f"{bar.work}: {caption(bar)}" for bar in bars)])


def svg(bars: Sequence[Bar]) -> str:
    """The same bars give the same text, under one version of Matplotlib."""
    from matplotlib import style

    text = io.StringIO()
    with style.context(["default", {"svg.hashsalt": "numbagpu", "font.size": 9}]):
        metadata = {"Date": None, "Creator": None, "Description": description(bars)}
        figure(bars).savefig(text, format="svg", metadata=metadata)
    return text.getvalue()


def figure(bars: Sequence[Bar]) -> Any:
    """It has its own white ground, so that it reads on a dark page too."""
    from matplotlib.figure import Figure

    page = Figure(figsize=(7.6, 0.75 + 0.2 * len(bars)), facecolor="white", layout="constrained")
    axes = page.add_subplot(xscale="log")
    speeds = [bar.speed for bar in bars]
    for place, bar in enumerate(bars):
        axes.barh(place, bar.speed - 1, left=1, height=0.68, color=_colour(bar.speed))
        tip = (max(bar.speed, 1), place)
        axes.annotate(caption(bar), tip, (4, 0), textcoords="offset points", va="center", c=_INK)
    low, high = min(1, *speeds) / 1.2, max(1, *speeds) * 3.2  # With room for the captions.
    ticks = [2.0**k for k in range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(bars)), [bar.work for bar in bars])
    axes.set(xlim=(low, high), ylim=(len(bars) - 0.4, -0.6), axisbelow=True)
    axes.minorticks_off()
    axes.tick_params(length=0, colors=_INK)
    axes.grid(axis="x", color=_GRID)
    axes.axvline(1, color=_INK, linewidth=0.9)
    axes.spines[:].set_visible(False)
    page.suptitle(_title(bars), color=_INK, fontweight="bold", fontsize=10)
    return page


def _title(bars: Sequence[Bar]) -> str:
    cards = " and ".join(sorted({bar.card for bar in bars}))
    return f"Speed against the fastest peer measured, on {cards}"


def _colour(speed: float) -> str:
    return _FASTER if speed > _LEVEL else _SLOWER if speed < 1 / _LEVEL else _TIED
