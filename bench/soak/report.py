"""The soak's findings, as JSON, for the terminal and for the manual."""

from __future__ import annotations

import json
import textwrap
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.harness.environment import Environment
from bench.report import document
from bench.soak import NAME
from bench.soak.tally import MOST_FAILURES


@dataclass(frozen=True)
class Level:
    """A quantity after the warm-up, early in the soak and at its end."""

    name: str
    start: int
    early: int
    late: int
    most: int

    def has_leaked(self) -> bool:
        return self.late > self.most

    def complaint(self) -> str:
        return f"a leak: {self.name}: {self.late:,} at the end, where {self.most:,} is the most"


@dataclass(frozen=True)
class Outcome:
    warm_up_seconds: float
    seconds: float
    checked: dict[str, int]
    events: dict[str, int]
    levels: list[Level]
    failures: list[str]


@dataclass(frozen=True)
class Report:
    commit: str
    date: str
    environment: Environment
    threads: int
    seed: int
    busy_at_exit: int
    outcome: Outcome


def save(report: Report, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{NAME}.partial"
    partial.write_text(json.dumps(asdict(report), indent=2) + "\n", encoding="utf-8")
    partial.replace(folder / f"{NAME}.json")


def load(folder: Path) -> Report | None:
    path = folder / f"{NAME}.json"
    if not path.exists():
        return None
    record = json.loads(path.read_text(encoding="utf-8"))
    record["outcome"]["levels"] = [Level(**level) for level in record["outcome"]["levels"]]
    record["outcome"] = Outcome(**record["outcome"])
    record["environment"] = Environment(**record["environment"])
    return Report(**record)


def text(report: Report) -> str:
    parts = []
    for table in _tables(report.outcome):
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in table)
        parts.append("\n".join("  ".join(line) for line in lines))
    failures = [f"FAILED: {failure}" for failure in report.outcome.failures[:MOST_FAILURES]]
    return "\n\n".join([*parts, *failures, _summary(report)])


def regenerate(page: str, folder: Path) -> str:
    report = load(folder)
    if report is None:
        return document.fill(page, NAME, "No run is saved; `python -m bench soak` makes one.")
    return document.fill(page, NAME, _summary(report))


def _summary(report: Report) -> str:
    outcome, host = report.outcome, report.environment
    verdict = f"**Failures: {len(outcome.failures)}.**" if outcome.failures else "No failures."
    summary = (
        f"{verdict} {report.threads} threads checked {sum(outcome.checked.values()):,} results in "
        f"{outcome.seconds:.0f} s, after a warm-up of {outcome.warm_up_seconds:.0f} s, and the "
        f"process exited with work queued on {report.busy_at_exit} streams. Seed {report.seed}, "
        f"on {report.date} at commit `{report.commit}`: {host.card}, driver {host.driver}."
    )
    return textwrap.fill(summary, 100, break_on_hyphens=False)


def _tables(outcome: Outcome) -> list[list[list[str]]]:
    def row(name: str, *numbers: int) -> list[str]:
        return [name, *(f"{number:,}" for number in numbers)]

    levels = (row(x.name, x.start, x.early, x.late, x.most) for x in outcome.levels)
    return [
        [["Family", "Results checked"], *(row(*item) for item in outcome.checked.items())],
        [["Event", "Times"], *(row(*item) for item in outcome.events.items())],
        [["Level", "Start", "Early", "End", "Most allowed"], *levels],
    ]
