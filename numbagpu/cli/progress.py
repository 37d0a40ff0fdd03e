"""The progress bar of the commands that take many files."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from numbagpu.cli.errors import CommandError, describe, printable


class Progress:
    """Counts finished files, and reports those that fail. The bar shows only on a terminal."""

    def __init__(self, total: int) -> None:
        self.bar = tqdm(total=total, unit="file", disable=None, leave=False)
        self.failures = 0

    def say(self, line: str) -> None:
        self.bar.write(printable(line), file=sys.stderr)

    def fail(self, source: Path, error: BaseException) -> None:
        self.failures += 1
        self.say(f"numbagpu: {source}: {describe(error)}")
        self.bar.update()

    @contextlib.contextmanager
    def surviving(self, source: Path) -> Iterator[None]:
        try:
            yield
        except (CommandError, OSError, ValueError, MemoryError) as error:
            self.fail(source, error)
