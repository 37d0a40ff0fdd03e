"""Compiles what the disk cache lacks: once among all processes, and side by side where it can."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Protocol

from numbagpu.core import forks
from numbagpu.jit.cache import disk_cache, notices

# How long to wait for another process's compilation. It may be stopped, as in a debugger.
PATIENCE_SECONDS = 60.0

_precompiling = forks.lock()


class Job(Protocol):
    """How to make an entry of the disk cache. It pickles, to go to a helper.

    A helper works out the key again, so one with other sources or settings spoils no entry.
    """

    @property
    def title(self) -> str:
        """What a notice calls it."""

    def key(self) -> str: ...
    def build(self) -> bytes: ...


def fetch(job: Job) -> bytes:
    """The job's entry: from the disk, from a process that is building it, or else built here."""
    key = job.key()
    if (code := disk_cache.load(key)) is not None:
        return code
    with notices.waiting(job.title), disk_cache.claim(key, PATIENCE_SECONDS):
        return rebuild(job) if (code := disk_cache.load(key)) is None else code


def rebuild(job: Job) -> bytes:
    with notices.compiling(job.title):
        code = job.build()
    disk_cache.store(job.key(), code)
    return code


def precompile(needed: Sequence[Job], likely: Sequence[Job] = ()) -> None:
    """Builds the missing entries side by side, in this process and in helpers. It never fails.

    The longest jobs should come first. ``likely`` ones go only to helpers that would be idle.
    Whatever is still missing afterwards is left to ``fetch``, which also reports its errors.
    """
    # Other threads would claim the jobs, only to queue for Numba's lock while the helpers idle.
    with _precompiling:
        if len(needed := _missing(needed)) > 1 and not disk_cache.problem():
            _build_side_by_side(needed, _missing(likely))


def _build_side_by_side(needed: Sequence[Job], likely: Sequence[Job]) -> None:
    from numbagpu.jit.cache import helpers

    tasks = [functools.partial(_build_unclaimed, job) for job in (*needed, *likely)]
    # Of the processes that share a cache, one has helpers. The others only share out the jobs.
    with notices.waiting(needed[0].title), disk_cache.claim("helpers") as is_first:
        count = min(helpers.process_count(), len(tasks)) - 1 if is_first else 0
        with helpers.Helpers(tasks[1:], count) as team:
            tasks[0]()  # This process has done its imports, so it takes the longest.
            while (index := team.take()) is not None and index + 1 < len(needed):
                tasks[index + 1]()
            team.cancel_waiting()
            for _ in team.results(PATIENCE_SECONDS):
                pass


def _missing(jobs: Sequence[Job]) -> list[Job]:
    unique = {job.key(): job for job in jobs}
    return [job for key, job in unique.items() if not disk_cache.contains(key)]


def _build_unclaimed(job: Job) -> None:
    key = job.key()
    with contextlib.suppress(Exception), disk_cache.claim(key) as is_ours:
        if is_ours and not disk_cache.contains(key):
            rebuild(job)
