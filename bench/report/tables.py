"""Rows as tables, for the terminal and for Markdown."""

from __future__ import annotations

from collections.abc import Sequence

from bench.harness.rows import COPY, MIB, OURS, Row, Target, Unit


def quantity(value: float, unit: Unit) -> str:
    if unit == "bytes":
        return f"{value / MIB:,.1f} MiB"
    if abs(value) < 1e-3:
        return f"{value * 1e6:.1f} µs"
    if abs(value) < 0.1:
        return f"{value * 1e3:.2f} ms"
    return f"{value:.2f} s"


def verdict(target: Target, row: Row) -> str:
    reached = target.reached(row.values)
    if target.measure == "excess":
        claim = f"{quantity(reached, row.unit)} over {target.against}"
        bound = quantity(target.bound, row.unit)
    else:
        suffix = " speed" if target.measure == "speed" else ""
        claim = f"{reached:.3f}x {target.against}{suffix}"
        bound = f"{target.bound:g}"
    outcome = "met" if target.is_met(row.values) else "MISSED"
    return f"{outcome}: {claim} ({target.relation} {bound})"


def text(rows: Sequence[Row]) -> str:
    columns = _columns(rows)
    padded = []
    for title, cells in columns.items():
        width = max(map(len, [title, *cells]))
        pad = str.ljust if _holds_words(title) else str.rjust
        padded.append([pad(cell, width) for cell in [title, *cells]])
    lines = ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
    return "\n".join([*lines, *_footnotes(rows)])


def markdown(rows: Sequence[Row]) -> str:
    columns = _columns(rows)
    rule = ["---" if _holds_words(title) else "--:" for title in columns]
    lines = [list(columns), rule, *zip(*columns.values(), strict=True)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([table, *_footnotes(rows)])


def _holds_words(title: str) -> bool:
    return title in ("Work", "Target")


def _columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    """The cells under each title. A column that no row fills is left out."""
    notes = _notes(rows)
    columns = {
        "Work": [
            row.label + (f" [{notes.index(row.note) + 1}]" if row.note else "") for row in rows
        ]
    }
    for name in dict.fromkeys([OURS, *(name for row in rows for name in row.values)]):
        columns[name] = [
            quantity(row.values[name], row.unit) if name in row.values else "" for row in rows
        ]
    columns["Our GB/s"] = [
        f"{row.bytes_moved / row.values[OURS] / 1e9:,.0f}" if row.bytes_moved else ""
        for row in rows
    ]
    columns["Copies"] = [
        f"{row.values[OURS] / row.values[COPY]:.2f}" if COPY in row.values else "" for row in rows
    ]
    columns["Target"] = ["; ".join(verdict(target, row) for target in row.targets) for row in rows]
    return {title: cells for title, cells in columns.items() if any(cells)}


def _notes(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row.note for row in rows if row.note))


def _footnotes(rows: Sequence[Row]) -> list[str]:
    return [f"[{number}] {note}" for number, note in enumerate(_notes(rows), 1)]
