"""What ``numbagpu encode`` and ``numbagpu transcode`` share: the run, and its report."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from numbagpu.cli.devices import choose_device
from numbagpu.cli.errors import CommandError, describe, printable
from numbagpu.cli.progress import Progress
from numbagpu.integrations.archives.conversion import Conversion, convert
from numbagpu.integrations.archives.outcomes import Outcome
from numbagpu.integrations.archives.sources import Sources
from numbagpu.jit.cache import notices

_WORDS = {
    "converted": "converted",
    "copied": "copied unchanged",
    "present": "there already",
    "skipped": "skipped",
    "failed": "failed",
}


def run(
    verb: str,
    paths: Sequence[Path],
    output: Path,
    read: Callable[[Path, str], Conversion],
    *,
    device: str,
    force: bool,
) -> None:
    """``read`` takes a file and the device."""
    device, title = choose_device(device)
    sources = Sources(paths)
    print(f"{verb} on {title}.", flush=True)
    progress, outcomes = Progress(len(sources)), []
    pending = convert(sources, output, lambda path: read(path, device), device=device, force=force)
    try:
        with progress.bar, notices.redirected(progress.say), contextlib.closing(pending):
            for outcome in pending:
                outcomes.append(outcome)
                if outcome.reason:
                    progress.say(f"numbagpu: {outcome.source}: {outcome.status}: {outcome.reason}")
                progress.bar.update()
    except (OSError, ValueError) as error:
        raise CommandError(printable(describe(error))) from error
    _report(outcomes, output)


def _report(outcomes: list[Outcome], output: Path) -> None:
    counts = collections.Counter[str](outcome.status for outcome in outcomes)
    total = f"{len(outcomes)} file{'s' * (len(outcomes) != 1)}"
    if counts["skipped"] == len(outcomes):
        raise CommandError(f"found nothing to convert among {total}; check the paths")
    print(f"Of {total}: {', '.join(f'{counts[k]} {_WORDS[k]}' for k in _WORDS if counts[k])}.")
    if before := sum(outcome.bytes_before for outcome in outcomes):
        after = sum(outcome.bytes_after for outcome in outcomes)
        sizes = f"{_size(before)} became {_size(after)} ({after / before:.0%})"
        print(printable(f"{sizes} in {output}"))
    if counts["failed"]:
        raise CommandError(f"{counts['failed']} of {total} failed")


def _size(nbytes: int) -> str:
    return str(tqdm.format_sizeof(nbytes, "B"))


def renamed(name: Path, old: Sequence[str], new: str) -> Path:
    """Any other ending is part of the name, as in one that is a UID."""
    return name.with_name((name.stem if name.suffix.lower() in old else name.name) + new)
