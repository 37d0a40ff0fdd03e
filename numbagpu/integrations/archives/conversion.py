"""Takes files through reading, coding and writing, in batches of frames that span files.

The same source always gives the same bytes. So a result that an earlier run left is recognised by
making it again and comparing, and nothing has to be remembered between runs.
"""

from __future__ import annotations

import contextlib
import dataclasses
import stat
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.integrations.archives import coding
from numbagpu.integrations.archives.coding import Picture, Stream
from numbagpu.integrations.archives.destination import Destination, open_destination
from numbagpu.integrations.archives.outcomes import Foreign, Outcome, Skipped, Status, describe
from numbagpu.integrations.archives.sources import Source, Sources

# A batch's samples, and the files that they come from, are all in memory at once.
BATCH_BYTES = 256 << 20
BATCH_ITEMS = 1024  # Frames and files.


class Conversion(NamedTuple):
    """How one file is converted. ``assemble`` makes the result from the coded ``frames``.

    ``size`` is the file's. ``rename`` gives the result's name from the file's.
    """

    frames: Iterable[Picture | Stream]
    assemble: Callable[[list[bytes]], bytes]
    size: int
    rename: Callable[[Path], Path] = Path
    status: Status = "converted"


Reader = Callable[[Path], Conversion]


@dataclasses.dataclass
class _Job:
    source: Source
    conversion: Conversion | None = None
    coded: list[bytes] = dataclasses.field(default_factory=list)
    outcome: Outcome | None = None

    @contextlib.contextmanager
    def surviving(self) -> Iterator[None]:
        try:
            yield
        except (Skipped, OSError, ValueError, MemoryError) as error:
            self.stop(error)

    def stop(self, error: Exception) -> None:
        is_misnamed = isinstance(error, Foreign) and not self.source.is_in_folder
        status: Status = "skipped" if isinstance(error, Skipped) and not is_misnamed else "failed"
        self.outcome = self.outcome or Outcome(self.source.path, status, reason=describe(error))

    def frames(self, read: Reader) -> Iterator[Picture | Stream]:
        with self.surviving():
            if not stat.S_ISREG(self.source.path.stat().st_mode):
                raise Foreign("it is not an ordinary file; save it as one first")
            self.conversion = read(self.source.path)
            for frame in self.conversion.frames:
                if self.outcome:
                    break
                yield frame


def convert(
    sources: Sources, destination: Path, read: Reader, *, device: str, force: bool
) -> Generator[Outcome, None, None]:
    """Each file's outcome, in order, once its result is safely on disk."""
    coding.stream_on(device)  # So that a missing GPU is one error, and not one for each file.
    with open_destination(destination, sources, force) as folder:
        yield from sources.unsearched
        for jobs in _coded(sources.files, read, device):
            yield from _save(jobs, folder)


def _coded(files: list[Source], read: Reader, device: str) -> Iterator[list[_Job]]:
    """Runs of jobs that have all their frames coded, or have stopped."""
    batch: list[tuple[_Job, Picture | Stream]] = []
    jobs: list[_Job] = []
    held = 0

    def is_full() -> bool:
        return held >= BATCH_BYTES or max(len(batch), len(jobs)) >= BATCH_ITEMS

    def flush() -> list[_Job]:
        nonlocal batch, jobs, held
        results = coding.code([frame for _, frame in batch], device)
        for (job, _), result in zip(batch, results, strict=True):
            if isinstance(result, Exception):
                job.stop(result)
            else:
                job.coded.append(result)
        finished, batch, jobs, held = jobs, [], [], 0
        return finished

    for job in map(_Job, files):
        for frame in job.frames(read):
            if is_full():
                yield flush()
            batch.append((job, frame))
            held += frame.nbytes
        jobs.append(job)
        held += job.conversion.size if job.conversion else 0
        if is_full():
            yield flush()
    yield flush()


def _save(jobs: list[_Job], folder: Destination) -> list[Outcome]:
    staged: dict[int, tuple[Path | None, Path, Outcome]] = {}

    def stage(number: int) -> None:
        """On the pool's threads, so that their waits for the disk overlap."""
        job = jobs[number]
        if job.outcome or not (conversion := job.conversion):
            return
        with job.surviving():
            path, target = job.source.path, folder.path / conversion.rename(job.source.name)
            data = conversion.assemble(job.coded)
            file = folder.stage(number, data, target, path)
            status = conversion.status if file else "present"
            outcome = Outcome(path, status, target, "", conversion.size, len(data))
            staged[number] = file, target, outcome

    map_tasks(stage, len(jobs))
    for number, (file, target, outcome) in sorted(staged.items()):
        with jobs[number].surviving():
            folder.publish(file, target, outcome.source)
    try:
        folder.sync()
    except OSError as error:
        for job in jobs:
            job.stop(error)
    outcomes = [job.outcome or staged[number][2] for number, job in enumerate(jobs)]
    jobs.clear()  # Or their files would stay in memory beside the next batch.
    return outcomes
