"""Brings sources into memory, as many at a time as the host budget allows, and reads headers."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from numbagpu.htj2k.addresses import bytes_of
from numbagpu.htj2k.codestream.headers import read_headers
from numbagpu.htj2k.codestream.index import Index, index_of, is_worth_indexing, tiles_near
from numbagpu.htj2k.large_files import LARGE_BYTES, LargeFile, files_among
from numbagpu.htj2k.options import Options
from numbagpu.htj2k.pipeline.admission import is_small, refusals
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.sources import OpenSource, expanded, is_path, take_source
from numbagpu.htj2k.tables import Matrix, Vector
from numbagpu.htj2k.transform.outputs import PICTURE, describe
from numbagpu.jit.host import host_function

_READ_BYTES_A_THREAD = 1 << 20
_MOST_OPEN_FILES = 64  # In a load.


class Load:
    """Consecutive images of a batch, the first being number ``start``. Its indices start at 0."""

    def __init__(
        self,
        sources: list[Any],
        start: int,
        buffers: list[Any],
        errors: dict[int, Exception],
        regions: np.ndarray[Any, Any] | None,
        options: Options,
    ) -> None:
        self.start, self.count = start, len(buffers)
        self.options = options
        self._regions = None if regions is None else regions[start : start + self.count]
        self.is_partial = _is_partial(regions, options)
        self.files = files_among(buffers)
        self.headers, self.held = read_headers(buffers)
        self.describe(options.dtype)
        outputs = self.outputs
        # An image's first error is the cause of any others.
        self.errors: dict[int, Exception] = outputs.errors | self.headers.errors | errors
        largest = _largest(outputs.shapes, outputs.arena_words, outputs.pictures)
        self.is_small = is_small(largest * len(outputs.shapes))
        if not self.is_small:
            self.errors = refusals(self.headers, outputs) | self.errors
        # At most what goes to a device. Blocks are no longer than the words that they decode to.
        self.staged_bytes = self.headers.images["length"]
        if self.is_partial:
            self.staged_bytes = np.minimum(self.staged_bytes, 4 * outputs.arena_words)
            self._use_indexes(sources, buffers)
        if self.errors:
            self.errors |= self.changes(0, self.count)

    def _use_indexes(self, sources: list[Any], buffers: list[Any]) -> None:
        """A buffer that is in the load several times is indexed once."""
        headers, windows, reduce = self.headers, self.outputs.windows, self.options.reduce
        made: dict[int, Index] = {}
        for k, is_indexed in enumerate(is_worth_indexing(headers.images).tolist()):
            source, index, parsed = sources[self.start + k], None, None
            if isinstance(source, OpenSource):
                index, parsed = source._index, source._parsed
            if not (is_indexed or parsed) or k in self.errors:
                continue
            image = headers.images[k]
            first = image["first_component"]
            near = tiles_near(image, headers.components[first], windows[first].tolist(), reduce)
            if is_indexed:
                data = buffers[k]
                key = id(data) if k in self.files else image["address"]
                index = index or made.get(key)
                try:
                    if index is None or not index.suits(image):
                        index = made[key] = index_of(data, image)
                    index.add_packets(data, image, *near)
                except OSError as error:
                    self.errors[k] = error.with_traceback(None)
                    continue
                image["index"] = index.address
            if parsed:
                image["parsed_tiles"] = parsed.add(headers, k, reduce, windows, near, index)
            self.held += [index, parsed]

    def source(self, index: int) -> memoryview:
        """An image's bytes, with its container. The view is valid until ``release``."""
        return bytes_of(self.held[index])

    def describe(self, dtype: Any) -> None:
        reduce, _, layout, raw, *_ = self.options
        self.outputs = describe(
            self.headers, reduce=reduce, regions=self._regions, dtype=dtype, layout=layout, raw=raw
        )

    def changes(self, first: int, stop: int) -> dict[int, Exception]:
        """For when some images have been read. A large file may have been written to meanwhile."""
        files = {index: file for index, file in self.files.items() if first <= index < stop}
        changed = {file for file in set(files.values()) if file.has_changed()}
        return {index: file.change_error() for index, file in files.items() if file in changed}

    def release(self) -> None:
        """Lets go of the sources, once all is staged or decoded."""
        self.held, self.files = [], {}


@host_function
def _largest(shapes: Matrix, arena_words: Vector, pictures: Annotated[Any, PICTURE, 1]) -> float:
    """The most samples, words or pixels of one image or output. It may not fit an integer."""
    largest = 0.0
    for k in range(len(shapes)):
        largest = max(largest, float(shapes[k, 0]) * shapes[k, 1] * shapes[k, 2])
    for k in range(len(pictures)):
        largest = max(largest, float(max(arena_words[k], pictures[k].pixels)))
    return largest


def _is_partial(regions: Any, options: Options) -> bool:
    return bool(options.reduce) or regions is not None


def load_one(source: Any, regions: np.ndarray[Any, Any] | None, options: Options) -> Load:
    sources = [source]
    if type(source) is bytes:
        return Load(sources, 0, sources, {}, regions, options)
    read = _read_some(sources, 0, 0, _is_partial(regions, options))
    return Load(sources, 0, *read, regions, options)


def loads_of(
    sources: list[Any],
    regions: np.ndarray[Any, Any] | None,
    options: Options,
    budget: int,
    *,
    in_memory: bool = False,
) -> Iterator[Load]:
    """What is in memory already costs nothing, so a batch of buffers is a single load.

    The file of an open image is left unread, unless the caller needs all bytes ``in_memory``.
    """
    if set(map(type, sources)) == {bytes}:
        yield Load(sources, 0, sources, {}, regions, options)
        return
    start, partly = 0, _is_partial(regions, options)
    while start < len(sources):
        read = _read_some(sources, start, budget, partly, in_memory)
        load = Load(sources, start, *read, regions, options)
        del read  # Or its buffers and files would outlast the load's release.
        start += load.count
        yield load


def _read_some(
    sources: list[Any], start: int, budget: int, partly: bool, in_memory: bool = False
) -> tuple[list[Any], dict[int, Exception]]:
    """The next sources' buffers, and the errors of those that could not be read."""
    buffers: list[Any] = []
    errors: dict[int, Exception] = {}
    paths: dict[Any, list[int]] = {}

    def read(source: Any, indices: list[int]) -> None:
        try:
            is_open = isinstance(source, OpenSource) and not in_memory
            data = take_source(source, partly=partly or is_open)
        except (OSError, ValueError) as error:  # The latter for a closed file or a null byte.
            errors.update({index: copy.copy(error) for index in indices})
        else:
            for index in indices:
                buffers[index] = data

    total = opened = 0
    for index in range(len(sources) - start):
        source = sources[start + index]
        path: Any = os.fspath(source) if is_path(source) else None
        if in_memory and isinstance(source, OpenSource) and type(source._data) is LargeFile:
            path = source  # It is read whole, as its path would be.
        if path is not None and path not in paths:
            size = _file_size(path)
            if partly and size > LARGE_BYTES:
                opened += 1
            else:
                total += size
        if index and (total > budget or opened > _MOST_OPEN_FILES):
            break
        buffers.append(b"")
        if path is not None:
            paths.setdefault(path, []).append(index)
            continue
        read(source, [index])  # Here and in order, since open files may share their state.
        if hasattr(source, "read") and not isinstance(source, OpenSource):
            if type(buffers[index]) is LargeFile:
                opened += 1
            else:
                total += len(buffers[index])

    def read_paths(task: int) -> None:
        for path, indices in listed[task::tasks]:
            read(path, indices)

    listed = list(paths.items())
    tasks = min(len(listed), 1 + total // _READ_BYTES_A_THREAD, map_tasks.threads)
    map_tasks(read_paths, tasks)
    return buffers, errors


def _file_size(path: Any) -> int:
    if isinstance(path, OpenSource):
        return len(path._data or b"")
    try:
        return os.stat(expanded(path)).st_size
    except (OSError, ValueError):  # Reading it will say why.
        return 0
