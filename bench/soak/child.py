"""The process that soaks: ``python -m bench.soak.child SETTINGS COMMIT FOLDER``."""

from __future__ import annotations

import importlib
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

from bench.harness import environment
from bench.soak import Settings, report
from numbagpu.core.errors import MissingLibraryError, NoDeviceError

_SWITCH_SECONDS = 1e-4  # At the usual 5 ms, few calls would be interrupted half-way.


def main(settings: Settings, commit: str, folder: Path) -> object:
    """Returns what must still be alive when the interpreter exits."""
    rig = importlib.import_module(settings.rig).Rig()  # First, as it may replace the device.
    host, date = environment.describe(), datetime.now(UTC).date().isoformat()
    from bench.soak.families import FAMILIES
    from bench.soak.run import Soak

    if unknown := [name for name in settings.families if name not in FAMILIES]:
        sys.exit(f"no family is named {', '.join(unknown)}; choose from {', '.join(FAMILIES)}")
    soak = Soak(settings, rig, {name: FAMILIES[name] for name in settings.families or FAMILIES})
    sys.setswitchinterval(_SWITCH_SECONDS)
    outcome = soak.run()
    busy = 0
    if not outcome.failures:
        busy = soak.leave_work_queued()
        outcome.failures.extend(soak.failures())
        if not busy:
            outcome.failures.append("never happened: an exit with work queued")
    found = report.Report(commit, date, host, settings.threads, settings.seed, busy, outcome)
    report.save(found, folder)
    return soak


if __name__ == "__main__":
    try:
        alive = main(Settings(**json.loads(sys.argv[1])), sys.argv[2], Path(sys.argv[3]))
    except (NoDeviceError, MissingLibraryError) as error:
        sys.exit(str(error))
