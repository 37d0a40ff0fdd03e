"""Lists the tests that a tool has found clean, so that a later run can go on from there."""

import hashlib
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "numbagpu"


def path(logs, tool):
    """Named after the package's source, since a clean run says nothing of other code."""
    digest = hashlib.sha256()
    for source in sorted(PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    return logs / f"{tool}-clean-{digest.hexdigest()[:12]}.txt"


def read(ledger):
    return set(ledger.read_text().splitlines()) if ledger.exists() else set()


def add(ledger, names):
    with ledger.open("a") as file:
        file.writelines(f"{name}\n" for name in sorted(names))
