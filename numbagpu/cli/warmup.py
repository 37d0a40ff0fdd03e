"""``numbagpu warmup``: fills the kernel cache, in several processes."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import numbagpu
from numbagpu.cli import info, workloads
from numbagpu.cli.errors import CommandError, describe
from numbagpu.cli.workloads import Task
from numbagpu.jit.cache import disk_cache, helpers, notices

MOST_JOBS_BY_DEFAULT = 8  # Each holds a CUDA context, of about half a gigabyte.
_ON_THE_CPU = "htj2k, encoding and dicom"


class Outcome(NamedTuple):
    compilations: int
    error: str | None


Finished = Generator[tuple[Task, Outcome], None, None]


def run(
    families: Sequence[str],
    *,
    device: str,
    double: bool,
    lengths: Sequence[int] | None,
    jobs: int | None,
) -> None:
    if unknown := [name for name in families if name not in workloads.FAMILIES]:
        known = ", ".join(sorted(workloads.FAMILIES))
        raise CommandError(f"no family is named {', '.join(unknown)}; choose from {known}")
    devices, title = _choose_devices(
        device, needs_gpu=bool({*families} - {*workloads.CPU_FAMILIES})
    )
    lengths = lengths and sorted(set(lengths))
    if lengths and "circle" in families and not any(map(workloads.is_column_length, lengths)):
        raise CommandError(
            "the circle FFT needs --lengths that are powers of two; add one, or leave out circle"
        )
    families = _choose_families(families, devices)
    tasks = workloads.tasks(families, workloads.Choices(double, lengths, devices))
    _check_cache()
    jobs = min(jobs or min(helpers.process_count(), MOST_JOBS_BY_DEFAULT), len(tasks))
    print(f"Compiling for {title}, in {jobs} process{'es' * (jobs > 1)}.", flush=True)
    if lengths and "circle" in families:
        _note_skipped_columns(lengths)

    start = time.monotonic()
    outcomes: dict[str, list[tuple[Task, Outcome]]] = {task.family: [] for task in tasks}
    finished = _finished(tasks, jobs)
    with _progress(len(tasks)) as advance, contextlib.closing(finished):
        for task, outcome in finished:
            outcomes[task.family].append((task, outcome))
            advance(f"{task.family}: {task.title}")
    failed = [family for family, found in outcomes.items() if not _report(family, found)]
    print(f"Took {time.monotonic() - start:.0f} s. The cache is {disk_cache.directory()}")
    if failed:
        raise CommandError(f"{', '.join(failed)} could not be warmed in full")


def _choose_devices(wanted: str, needs_gpu: bool) -> tuple[list[str], str]:
    """The decoder's ``device`` options, and how to tell the user."""
    if wanted == "cpu":
        if needs_gpu:
            raise CommandError(f"only {_ON_THE_CPU} run on the CPU; leave out the other families")
        return ["cpu"], "the CPU"
    try:
        name = numbagpu.device_info().name
    except numbagpu.NoDeviceError as error:
        if wanted == "auto" and not needs_gpu:
            return ["cpu"], f"the CPU, which runs only {_ON_THE_CPU} ({info.reason(error)})"
        advice = "`numbagpu warmup --device cpu` compiles the image decoders for the CPU"
        raise CommandError(f"{info.reason(error)}; {advice}") from error
    return (["gpu", "cpu"] if wanted == "auto" else ["gpu"]), name


def _choose_families(named: Sequence[str], devices: Sequence[str]) -> Sequence[str]:
    families = named or (list(workloads.FAMILIES) if "gpu" in devices else workloads.CPU_FAMILIES)
    if "dicom" in families:
        try:
            importlib.import_module("numbagpu.integrations.dicom")
        except ImportError as error:
            if named:
                raise CommandError(str(error)) from error
            return [name for name in families if name != "dicom"]
    return families


def _note_skipped_columns(lengths: Sequence[int]) -> None:
    if skipped := [str(n) for n in lengths if not workloads.is_column_length(n)]:
        print(f"circle skips {', '.join(skipped)}: its lengths are powers of two.", flush=True)


def _check_cache() -> None:
    """An ordinary call does without a cache that it cannot write. Here that would waste it all."""
    if problem := disk_cache.problem():
        raise CommandError(problem)


def _attempt(task: Task) -> Outcome:
    before, problem = notices.compilations(), None
    try:
        with notices.redirected(lambda line: None):
            task.run()
    except (numbagpu.Error, MemoryError) as error:
        problem = describe(error)
    except Exception as error:  # Numba raises many types, as when one of its libraries is missing.
        problem = f"{type(error).__name__}: {error}"
    return Outcome(notices.compilations() - before, problem)


def _finished(tasks: Sequence[Task], jobs: int) -> Finished:
    died = Outcome(0, "a process died, perhaps short of memory; try fewer --jobs")
    attempts = [functools.partial(_attempt, task) for task in tasks]
    with helpers.Helpers(attempts, jobs if jobs > 1 else 0) as team:
        for index, outcome in team.results():
            yield tasks[index], outcome or died
        while (left := team.take()) is not None:
            yield tasks[left], attempts[left]()


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[str], None]]:
    """Gives a function that counts a finished task: on a bar, or without tqdm in plain lines."""
    try:
        from tqdm import tqdm
    except ImportError:
        numbers = iter(range(1, total + 1))

        def count(title: str) -> None:
            if sys.stderr.isatty():
                print(f"[{next(numbers)}/{total}] {title}", file=sys.stderr)

        yield count
        return
    with tqdm(total=total, unit="task", disable=None, leave=False, smoothing=0) as bar:

        def advance(title: str) -> None:
            bar.set_postfix_str(title, refresh=False)
            bar.update()

        yield advance


def _report(family: str, found: Sequence[tuple[Task, Outcome]]) -> bool:
    """Prints a family's line and each of its errors once. Says whether it had none."""
    count = sum(outcome.compilations for _, outcome in found)
    errors = [(task.title, outcome.error) for task, outcome in found if outcome.error]
    summary = f"compiled {count}" if count or errors else "already in the cache"
    if errors:
        summary += f"; {len(errors)} of {len(found)} tasks failed"
    print(f"  {family:<10}{summary}", flush=True)
    for error, title in {error: title for title, error in reversed(errors)}.items():
        print(f"numbagpu: {family} ({title}): {error}", file=sys.stderr)
    return not errors
