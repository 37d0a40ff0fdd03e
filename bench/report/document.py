"""Fills the marked parts of ``docs/benchmarks.md`` and the README from saved results."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from bench import ROOT
from bench.harness import results
from bench.report import chart, headlines, tables

README = ROOT / "README.md"
CHART = ROOT / "docs" / "ratios.svg"


def regenerate(document: str, names: Iterable[str], folder: Path) -> str:
    for name in names:
        document = fill(document, name, _section(name, folder))
    return document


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


def _section(name: str, folder: Path) -> str:
    saved = results.load(name, folder)
    if saved is None:
        return f"No results are saved; `python -m bench {name}` measures them."
    host = saved.environment
    versions = ", ".join(f"{package} {version}" for package, version in host.versions.items())
    origin = (
        f"`python -m bench {name}` on {saved.date} at commit `{saved.commit}`: "
        f"{host.card}, driver {host.driver}, {host.cpu}. {versions}."
    )
    return f"{tables.markdown(saved.rows)}\n\n{textwrap.fill(origin, 100, break_on_hyphens=False)}"
