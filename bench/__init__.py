"""Benchmarks of numbagpu beside its peers: ``python -m bench --help``."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("NUMBAGPU_TEST_DATA") or ROOT.parent / "shared" / "data")
RESULTS = ROOT / "bench" / "results"
DOCUMENT = ROOT / "docs" / "benchmarks.md"
