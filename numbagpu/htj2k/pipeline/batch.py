"""Works through a batch, part by part, and collects its results and its errors."""

from __future__ import annotations

import collections
import copy
import dataclasses
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from numbagpu.core import forks
from numbagpu.htj2k.errors import DecodeError
from numbagpu.htj2k.limits import Limits, limits
from numbagpu.htj2k.options import Options
from numbagpu.htj2k.pipeline.admission import Tally
from numbagpu.htj2k.pipeline.host_engine import HostEngine
from numbagpu.htj2k.pipeline.loading import Load, load_one, loads_of
from numbagpu.htj2k.pipeline.parts import Part
from numbagpu.htj2k.pipeline.placement import Placement, Stacked
from numbagpu.htj2k.sources import name_of

__all__ = ["BatchStatistics", "Decoding"]

if TYPE_CHECKING:
    from numbagpu.htj2k.pipeline.device_engine import DeviceEngine

Engine: TypeAlias = "HostEngine | DeviceEngine"

# For a caller who will wait anyway, more would only take more pinned memory.
_ENOUGH_PARTS_AHEAD = 2


@dataclasses.dataclass(frozen=True)
class BatchStatistics:
    """What `Decoding.statistics` counts.

    Attributes
    ----------
    parts : int
        The pieces into which the batch was cut, each with its own launches.
    launches : int
        The kernels that were launched, so none on the host.
    blocks : int
        The code-blocks that were decoded.
    bytes : int
        The length of the codestreams whose headers were sound.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> ng.htj2k.submit([data]).statistics.parts
    1
    """

    parts: int
    launches: int
    blocks: int
    bytes: int


class Decoding:
    """A batch that `submit` has queued. Dropping it is safe: its memory outlives the work.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
    >>> pending = ng.htj2k.submit([data, data])
    >>> [picture.shape for picture in pending.finish()]
    [(8, 8), (8, 8)]
    """

    def __init__(self, sources: list[Any], options: Options, placement: Placement) -> None:
        self._sources = sources
        self._options = options
        self._placement = placement
        self._pending: collections.deque[Part] = collections.deque()
        self._errors: dict[int, Exception] = {}
        self._totals = (0, 0, 0, 0)
        self._lock = forks.lock()

    @property
    def statistics(self) -> BatchStatistics:
        """The parts, launches, blocks and bytes of the batch. It does not wait."""
        return BatchStatistics(*self._totals)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Decoding cannot be pickled; pickle what its finish() returns")

    def finish(self) -> Any:
        """Waits for the batch, and checks every block. Later calls give the same answer.

        Returns
        -------
        list, Array or numpy.ndarray
            What `decode_batch` would return, or with ``stack=True`` what `decode_stack` would.

        Raises
        ------
        DecodeError
            For the first bad image, unless the batch was submitted with ``errors="return"``.
        """
        with self._lock:
            while self._pending:
                self._collect_oldest()
            self._sources = []
        result = self._placement.result
        if self._errors and self._options.strict:
            raise _copy(self._errors[min(self._errors)])
        for index, error in self._errors.items():
            result[index] = error
        return result

    def _queue(self, engine: Engine, regions: np.ndarray[Any, Any] | None, patient: bool) -> None:
        budgets, placement = limits(), self._placement
        tally = Tally(len(self._sources), is_stack=isinstance(placement, Stacked))
        with engine.working():
            for load in loads_of(self._sources, regions, self._options, budgets.host_bytes):
                try:
                    if placement.allocates and not (load.is_small and load.count == tally.count):
                        load.errors |= tally.add(load.headers, load.outputs, load.errors)
                    self._queue_load(engine, load, budgets, patient)
                finally:
                    load.release()
                if self._is_lost():
                    return

    def _queue_load(self, engine: Engine, load: Load, budgets: Limits, patient: bool) -> None:
        self._note(load, load.errors)
        if self._is_lost():
            # Only what is wrong with a stream waits for ``finish``.
            for _, error in sorted(self._errors.items()):
                if not isinstance(error, DecodeError):
                    raise _copy(error)
            return
        places = self._placement.place(load, engine)
        ranges = collections.deque(engine.cut(load, budgets))
        while ranges:
            first, stop = ranges.popleft()
            part = engine.part(load, first, stop)
            self._make_room(part, budgets, patient)
            if self._is_lost():
                return
            engine.decode(part, places)
            self._pending.append(part)
            if part.is_too_large:
                middle = (first + stop) // 2
                ranges.extendleft([(middle, stop), (first, middle)])
                continue
            self._note(load, part.tables.errors | load.changes(first, stop))
            parts, launches, blocks, nbytes = self._totals
            blocks += 0 if part.statuses is None else part.statuses.size
            self._totals = parts + 1, launches + part.launches, blocks, nbytes + part.nbytes

    def _make_room(self, part: Part, budgets: Limits, patient: bool) -> None:
        """Each pending part holds its codestreams, on the host and on the device."""
        pending = self._pending
        room = min(budgets.host_bytes, budgets.device_bytes) - part.staged_bytes
        while pending and (
            (patient and len(pending) > _ENOUGH_PARTS_AHEAD)
            or sum(earlier.staged_bytes for earlier in pending) > room
            or pending[0].is_done()
        ):
            self._collect_oldest()

    def _collect_oldest(self) -> None:
        part = self._pending[0]
        part.wait()
        self._note(part.load, part.damage())
        self._pending.popleft()

    def _is_lost(self) -> bool:
        return self._options.strict and bool(self._errors)

    def _note(self, load: Load, errors: dict[int, Exception]) -> None:
        for index, error in errors.items():
            number = load.start + index
            if number not in self._errors:
                self._errors[number] = named(error, self._sources[number], number)


def named(error: Exception, source: Any, number: int | None = None) -> Exception:
    """``number`` is the image's place in its batch."""
    if isinstance(error, OSError):  # It has the path already, and a form of its own.
        if number is not None:
            error.add_note(f"while reading image {number}")
        return error
    name = name_of(source)
    if number is not None:
        name = f"image {number} ({name})" if name else f"image {number}"
    return type(error)(f"{name}: {error}") if name else error


def _copy(error: Exception) -> Exception:
    """Raising the kept error itself would tie its traceback, and so the pixels, into a cycle."""
    return copy.copy(error)


def start(
    engine: Engine,
    sources: list[Any],
    regions: np.ndarray[Any, Any] | None,
    options: Options,
    placement: Placement,
    patient: bool,
) -> Decoding:
    """``patient`` says that the caller will finish it at once."""
    decoding = Decoding(sources, options, placement)
    decoding._queue(engine, regions, patient)
    return decoding


def decode_one(
    engine: Engine,
    source: Any,
    regions: np.ndarray[Any, Any] | None,
    options: Options,
    placement: Placement,
) -> Any:
    """A lone image is one load and one part, so it needs none of a batch's bookkeeping."""
    with engine.working():
        load = load_one(source, regions, options)
        try:
            if not (errors := load.errors):
                part = engine.part(load, 0, 1)
                engine.decode(part, placement.place(load, engine))
                errors = load.changes(0, 1)
        finally:
            load.release()
    if not errors:
        part.wait()
        errors = part.tables.errors or part.damage()
    if errors:
        raise _copy(named(errors[0], source))
    return placement.result
