"""A group's results as a JSON file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.harness.environment import Environment
from bench.harness.rows import Row, Target


@dataclass(frozen=True)
class Results:
    name: str
    commit: str
    date: str
    environment: Environment
    rows: Sequence[Row]


def save(results: Results, folder: Path) -> Path:
    record = asdict(results) | {"rows": [_row_record(row) for row in results.rows]}
    path = folder / f"{results.name}.json"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return path


def load(name: str, folder: Path) -> Results | None:
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    record = json.loads(path.read_text(encoding="utf-8"))
    environment = Environment(**record["environment"])
    rows = [_row_from(row) for row in record["rows"]]
    return Results(record["name"], record["commit"], record["date"], environment, rows)


def _row_record(row: Row) -> dict[str, Any]:
    targets = [
        asdict(target) | {"reached": target.reached(row.values), "met": target.is_met(row.values)}
        for target in row.targets
    ]
    return asdict(row) | {"targets": targets}


def _row_from(record: dict[str, Any]) -> Row:
    # The saved verdicts are for other readers of the file; ours come from the measurements.
    targets = tuple(
        Target(target["measure"], target["against"], target["relation"], target["bound"])
        for target in record["targets"]
    )
    fields: dict[str, Any] = record | {"targets": targets, "samples": tuple(record["samples"])}
    return Row(**fields)
