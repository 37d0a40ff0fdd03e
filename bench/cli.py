"""The command line."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from bench import DOCUMENT, RESULTS, ROOT, soak
from bench.cases import GROUPS
from bench.harness import environment, runner
from bench.report import document
from bench.soak import command, report


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    if options.docs:
        old = DOCUMENT.read_text(encoding="utf-8")
        DOCUMENT.write_text(document.regenerate(old, GROUPS, options.output), encoding="utf-8")
        if options.output == RESULTS or report.load(options.output):
            old = soak.DOCUMENT.read_text(encoding="utf-8")
            soak.DOCUMENT.write_text(report.regenerate(old, options.output), encoding="utf-8")
        if options.output == RESULTS:
            document.update_readme(RESULTS)
        return 0
    commit = options.commit or environment.commit(ROOT)
    if commit == environment.UNKNOWN:
        print("git does not know this tree's commit; --commit records one", file=sys.stderr)
    if options.names == [soak.NAME]:
        # The saved results are a real card's.
        folder = None if options.rig and options.output == RESULTS else options.output
        return command.main(soak.Settings(**_soak_options(options)), commit, folder)
    modules = {name: GROUPS[name] for name in options.names or GROUPS}
    if failed := runner.run_groups(modules, commit, options.output):
        print(f"\nfailed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _soak_options(options: argparse.Namespace) -> dict[str, Any]:
    given = {field.name: getattr(options, field.name) for field in fields(soak.Settings)}
    return {name: value for name, value in given.items() if value is not None}


def _add_soak_options(parser: argparse.ArgumentParser) -> None:
    usual = soak.Settings()
    group = parser.add_argument_group(
        "python -m bench soak", "Mixes every family on many threads under faults, and checks it."
    )
    group.add_argument("--seconds", type=float, help=f"how long (default: {usual.seconds})")
    group.add_argument("--threads", type=int, help=f"and streams (default: {usual.threads})")
    group.add_argument("--seed", type=int, help=f"of data and choices (default: {usual.seed})")
    group.add_argument(
        "--family", action="append", dest="families", metavar="NAME", help="only this; may repeat"
    )
    group.add_argument(
        "--emulator",
        action="store_const",
        const="tests.bench.soak_rig",
        dest="rig",
        help="use the tests' emulated device, and save nothing in bench/results",
    )


def _check_soak(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    given = _soak_options(options)
    if soak.NAME in options.names and len(options.names) > 1:
        parser.error("soak runs alone, so it takes no other NAME")
    if given and soak.NAME not in options.names:
        parser.error("--seconds, --threads, --seed, --family and --emulator are options of soak")
    settings = soak.Settings(**given)
    if not 0 < settings.seconds < math.inf or settings.threads < 1 or settings.seed < 0:
        parser.error("--seconds and --threads must be positive, and --seed not negative")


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
        help="run nothing; regenerate the tables in docs/ from the saved results",
    )
    _add_soak_options(parser)
    options = parser.parse_intermixed_args(argv)
    known = [*GROUPS, soak.NAME]
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no group is named {', '.join(unknown)}; choose from {', '.join(known)}")
    _check_soak(parser, options)
    if options.docs and options.names:
        parser.error("--docs regenerates every table, so it takes no NAME")
    if options.docs and options.output != RESULTS and not options.output.is_dir():
        parser.error(f"there is no folder {options.output}")
    return options
