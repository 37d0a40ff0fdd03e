"""The command line."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import DOCUMENT, RESULTS, ROOT, document, environment, runner
from bench.groups import GROUPS


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    if options.docs:
        old = DOCUMENT.read_text(encoding="utf-8")
        DOCUMENT.write_text(document.regenerate(old, GROUPS, options.output), encoding="utf-8")
        return 0
    commit = options.commit or environment.commit(ROOT)
    if commit == environment.UNKNOWN:
        print("git does not know this tree's commit; --commit records one", file=sys.stderr)
    modules = {name: GROUPS[name] for name in options.names or GROUPS}
    if failed := runner.run_groups(modules, commit, options.output):
        print(f"\nfailed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Checks and times numbagpu beside its peers, and saves the results.",
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"groups to run (default: {' '.join(GROUPS)})"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=RESULTS,
        metavar="DIR",
        help="the folder of results (default: bench/results)",
    )
    parser.add_argument("--commit", help="the commit to record (default: ask git)")
    parser.add_argument(
        "--docs",
        action="store_true",
        help="run nothing; regenerate the tables in docs/benchmarks.md from the saved results",
    )
    options = parser.parse_intermixed_args(argv)
    if unknown := [name for name in options.names if name not in GROUPS]:
        parser.error(f"no group is named {', '.join(unknown)}; choose from {', '.join(GROUPS)}")
    if options.docs and options.names:
        parser.error("--docs regenerates every table, so it takes no NAME")
    if options.docs and options.output != RESULTS and not options.output.is_dir():
        parser.error(f"there is no folder {options.output}")
    return options
