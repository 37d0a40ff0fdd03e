"""Fills the marked parts of ``docs/benchmarks.md`` and the README from saved results."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench import ROOT
from bench.harness import results
from bench.report import chart, headlines, tables

README = ROOT / "README.md"
CHART = ROOT / "docs" / "ratios.svg"


def regenerate(document: str, names: Iterable[str], folder: Path) -> str:
    groups = {name: results.load(name, folder) for name in names}
    for name, saved in groups.items():
        document = fill(document, name, _section(name, saved))
    return fill(document, "machines", _machines([saved for saved in groups.values() if saved]))


def with_headlines(readme: str, folder: Path) -> str:
    return fill(readme, "headlines", headlines.table(folder))


def update_readme(folder: Path, readme: Path = README, picture: Path = CHART) -> None:
    """Rewrites its figures and redraws its chart."""
    text = with_headlines(readme.read_text(encoding="utf-8"), folder)
    picture.write_text(chart.svg(headlines.bars(folder)), encoding="utf-8")
    readme.write_text(text, encoding="utf-8")


def fill(document: str, name: str, content: str) -> str:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    marked = re.search(f"{re.escape(begin)}(.*?){re.escape(end)}", document, re.DOTALL)
    if marked is None:
        raise ValueError(f"the document has no place for {name}; add {begin} and {end}")
    return f"{document[: marked.start(1)]}\n\n{content}\n\n{document[marked.end(1) :]}"


def _section(name: str, saved: results.Results | None) -> str:
    if saved is None:
        return f"No results are saved; `python -m bench {name}` measures them."
    origin = f"Group `{name}`: {saved.environment.card}, {saved.date}, commit `{saved.commit}`."
    return f"{tables.markdown(saved.rows)}\n\n{origin}"


def _machines(groups: Sequence[results.Results]) -> str:
    """Each part of the set-up once. Where groups differ, the rarer values name their groups."""
    users: dict[str, dict[str, list[str]]] = {}
    for saved in groups:
        host = saved.environment
        for part, value in {"Driver": host.driver, "CPU": host.cpu, **host.versions}.items():
            users.setdefault(part, {}).setdefault(value, []).append(saved.name)
    lines = ["| Part | Version |", "| --- | --- |"]
    for part, values in users.items():
        usual, *others = sorted(values, key=lambda value: -len(values[value]))
        exceptions = (f"{value} for {', '.join(values[value])}" for value in others)
        lines.append(f"| {part} | {'; '.join([usual, *exceptions])} |")
    return "\n".join(lines)
