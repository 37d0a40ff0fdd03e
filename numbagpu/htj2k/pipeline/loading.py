"""Brings sources into memory, as many at a time as the host budget allows, and reads headers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from numbagpu.htj2k.addresses import hold
from numbagpu.htj2k.codestream.headers import read_headers
from numbagpu.htj2k.codestream.planning import plan
from numbagpu.htj2k.limits import limits, over_limit
from numbagpu.htj2k.options import Options
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.sources import read_source
from numbagpu.htj2k.tables import Matrix
from numbagpu.htj2k.transform.outputs import describe
from numbagpu.jit.host import host_function

_READ_BYTES_A_THREAD = 1 << 20
_UNQUESTIONED_SAMPLES = 1 << 20
_PLAUSIBLE_SAMPLES_A_BYTE = 256


class Load:
    """Consecutive images of a batch, the first being number ``start``. Its indices start at 0."""

    def __init__(
        self,
        start: int,
        buffers: list[Any],
        errors: dict[int, Exception],
        regions: np.ndarray[Any, Any] | None,
        options: Options,
    ) -> None:
        self.start, self.count = start, len(buffers)
        self.options = options
        self._regions = None if regions is None else regions[start : start + self.count]
        self.is_partial = bool(options.reduce) or regions is not None
        self.held, addresses, lengths = hold(buffers)
        self.headers = read_headers(addresses, lengths)
        self.describe(options.dtype)
        # An image's first error is the cause of any others.
        self.errors: dict[int, Exception] = self.outputs.errors | self.headers.errors | errors
        if _largest(self.outputs.shapes) > min(_UNQUESTIONED_SAMPLES, limits().samples):
            self._question()

    def _question(self) -> None:
        """Parses a stream far smaller than its picture now, before anything is allocated for it."""
        images, outputs, most = self.headers.images, self.outputs, limits().samples
        sizes = outputs.shapes.prod(axis=1, dtype=np.float64)
        owners = np.repeat(np.arange(self.count), np.diff(outputs.first_output))
        totals = np.bincount(owners, sizes, self.count)
        plausible = np.minimum(_PLAUSIBLE_SAMPLES_A_BYTE * images["length"], most)
        for index in np.flatnonzero(totals > plausible).tolist():
            if totals[index] > most:  # Repetition and palettes add to what the headers count.
                self.errors.setdefault(index, over_limit("samples", int(totals[index])))
            arguments = (self.options.reduce, outputs.windows, images["address"], self.errors)
            self.errors |= plan(self.headers, index, index + 1, *arguments).errors

    def describe(self, dtype: Any) -> None:
        reduce, _, layout, raw, *_ = self.options
        self.outputs = describe(
            self.headers, reduce=reduce, regions=self._regions, dtype=dtype, layout=layout, raw=raw
        )

    def release(self) -> None:
        """Lets go of the sources, once all is staged or decoded."""
        self.held = []


@host_function
def _largest(shapes: Matrix) -> float:
    """The most samples in one output, as a float, since the product may not fit an integer."""
    largest = 0.0
    for k in range(len(shapes)):
        largest = max(largest, float(shapes[k, 0]) * shapes[k, 1] * shapes[k, 2])
    return largest


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def load_one(source: Any, regions: np.ndarray[Any, Any] | None, options: Options) -> Load:
    buffers, errors = ([source], {}) if type(source) is bytes else _read_some([source], 0, 0)
    return Load(0, buffers, errors, regions, options)


def loads_of(
    sources: list[Any], regions: np.ndarray[Any, Any] | None, options: Options, budget: int
) -> Iterator[Load]:
    """What is in memory already costs nothing, so a batch of buffers is a single load."""
    if set(map(type, sources)) == {bytes}:
        yield Load(0, sources, {}, regions, options)
        return
    start = 0
    while start < len(sources):
        load = Load(start, *_read_some(sources, start, budget), regions, options)
        start += load.count
        yield load


def _read_some(
    sources: list[Any], start: int, budget: int
) -> tuple[list[Any], dict[int, Exception]]:
    """The next sources' buffers, and the errors of those that could not be read."""
    buffers: list[Any] = []
    errors: dict[int, Exception] = {}
    paths: list[int] = []

    def read(index: int) -> None:
        try:
            buffers[index] = read_source(sources[start + index])
        except (OSError, ValueError) as error:  # The latter for a closed file or a null byte.
            errors[index] = error

    total = 0
    for index in range(len(sources) - start):
        source = sources[start + index]
        named = is_path(source)
        total += _file_size(source) if named else 0
        if index and total > budget:
            break
        buffers.append(b"")
        if named:
            paths.append(index)
        else:  # Open files are read here and in order, since several may share their state.
            read(index)
            total += len(buffers[index]) if hasattr(source, "read") else 0

    def read_paths(task: int) -> None:
        for index in paths[task::tasks]:
            read(index)

    tasks = min(len(paths), 1 + total // _READ_BYTES_A_THREAD, map_tasks.threads)
    map_tasks(read_paths, tasks)
    return buffers, errors


def _file_size(path: Any) -> int:
    try:
        return os.stat(path).st_size
    except (OSError, ValueError):  # Reading it will say why.
        return 0
