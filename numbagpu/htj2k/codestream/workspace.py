"""Runs compiled parsing over a batch: lends it memory, and turns its faults into errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from numbagpu.htj2k.codestream.state import (
    BUFFER,
    BUFFER_COUNT,
    LARGEST_COUNT,
    LIMITS,
    PAGES_BYTES,
    STATE,
    BadRequest,
    Damaged,
    NoRoom,
    OverLimit,
    Unreadable,
    Unsupported,
)
from numbagpu.htj2k.errors import DecodeError, UnsupportedError
from numbagpu.htj2k.large_files import PREAD
from numbagpu.htj2k.limits import Limits, limits, most_bytes, over_decoded_bytes, over_limit
from numbagpu.jit.host import NotLinked

_FIELDS = {name: index for index, name in enumerate(STATE.names or ())}
_ADDRESS, _CAPACITY, _USED, _MARK = range(4)
_FIRST_BYTES = 1 << 18
_KEPT_BYTES = 32 << 20
_KEPT_WORKSPACES = 16
_SHARED_LIMITS = ("precincts", "packets", "blocks", "parsing_steps")
_ERRORS = {
    Damaged: DecodeError,
    Unsupported: UnsupportedError,
    BadRequest: ValueError,
    Unreadable: OSError,
}

_idle: list[Workspace] = []


class Workspace:
    """Only its memory outlasts a call, which spares the next one the page faults."""

    def __init__(self, budget: int | None = None) -> None:
        """To need more bytes than a ``budget`` is an image's error, whatever the limits are."""
        self._budget = budget
        words = np.zeros((STATE.itemsize + BUFFER_COUNT * BUFFER.itemsize) // 8, np.int64)
        self._address = words.ctypes.data
        self._state = words.data
        self._used = words[len(_FIELDS) + _USED :: BUFFER.itemsize // 8]
        self._records = [
            words[len(_FIELDS) :].reshape(BUFFER_COUNT, -1)[which].data
            for which in range(BUFFER_COUNT)
        ]
        self["buffers"] = self._address + STATE.itemsize
        self._pages = np.empty(PAGES_BYTES // 8, np.int64)
        self["pread"], self["pages"] = PREAD, self._pages.ctypes.data
        self._buffers = [memoryview(b"")] * BUFFER_COUNT
        self._size = 0
        self._limits: tuple[Limits, int] | None = None
        self.share = (0, 1)  # Which of how many equal runs of each image's tiles to parse.
        self["kept_tile"] = -1
        for which in range(BUFFER_COUNT):
            self._resize(which, _FIRST_BYTES)

    @staticmethod
    def borrow() -> Workspace:
        try:
            return _idle.pop()
        except IndexError:
            return Workspace()

    def give_back(self) -> None:
        self.share = (0, 1)
        if self._size <= _KEPT_BYTES and len(_idle) < _KEPT_WORKSPACES:
            _idle.append(self)

    def __getitem__(self, field: str) -> int:
        return self._state[_FIELDS[field]]

    def __setitem__(self, field: str, value: int) -> None:
        self._state[_FIELDS[field]] = value

    def used(self, which: int) -> int:
        return int(self._records[which][_USED])

    def rows(self, which: int, dtype: np.dtype[Any], copy: bool = True) -> np.ndarray[Any, Any]:
        """What was written to a buffer."""
        used = self._buffers[which][: self._records[which][_USED]]
        return np.frombuffer(bytearray(used) if copy else used, dtype)

    def run(
        self, function: Callable[..., None], ranges: Iterable[tuple[int, int]], *arguments: int
    ) -> dict[int, Exception]:
        """Calls ``function(state, first, stop, *arguments)`` until every image has had its turn.

        Tables go by address, since Numba never releases a function's arrays if its callee raises.
        """
        self.reset()
        errors: dict[int, Exception] = {}
        for first, stop in ranges:
            while first < stop:
                try:
                    function(self._address, first, stop, *arguments)
                    break
                except NotLinked as missing:
                    first = self["image"]
                    missing.link()
                except (NoRoom, OverLimit, *_ERRORS) as fault:
                    first = self["image"]
                    error = self._enlarge() if type(fault) is NoRoom else self._explain(fault)
                    if error and self["index"]:  # It may be TLM or PLT that is wrong.
                        self["unindexed_image"] = first
                    elif error:
                        errors[first] = error
                        first += 1
                self._undo_image()
        return errors

    def reset(self) -> int:
        """Returns the address of the state."""
        state = self._state
        state[_FIELDS["arena_words"]] = state[_FIELDS["part1_words"]] = 0
        state[_FIELDS["mapped_images"]] = 0
        state[_FIELDS["bytes_seen"]], state[_FIELDS["unindexed_image"]] = 0, -1
        self._used.fill(0)
        state[_FIELDS["share"]], state[_FIELDS["shares"]] = self.share
        current, shares = limits(), self.share[1]
        state[_FIELDS["max_words"]] = min(current.image_bytes // 4 // shares, LARGEST_COUNT)
        if (current, shares) != self._limits:
            for name in LIMITS.split():
                limit = min(getattr(current, name), LARGEST_COUNT)
                state[_FIELDS[f"max_{name}"]] = limit // shares if name in _SHARED_LIMITS else limit
            self._limits = current, shares
        return int(self._address)

    def _undo_image(self) -> None:
        self["arena_words"], self["part1_words"] = self["arena_mark"], self["part1_mark"]
        for record in self._records:
            record[_USED] = record[_MARK]

    def _enlarge(self) -> DecodeError | None:
        """Unless the image, or the images so far, would take too much memory for their length."""
        words, shares = self["arena_words"] + self["part1_words"], self.share[1]
        earlier_words = self["arena_mark"] + self["part1_mark"]
        taken = shares * (4 * words + sum(record[_USED] for record in self._records))
        before = 4 * earlier_words + sum(record[_MARK] for record in self._records)
        coded, all_coded = self["length"], self["bytes_seen"] + self["length"]
        error = over_decoded_bytes(taken - before, coded, whole_call=False)
        spare = before + most_bytes(coded, whole_call=False) - taken
        if before:
            error = error or over_decoded_bytes(taken, all_coded, whole_call=True)
            spare = min(spare, most_bytes(all_coded, whole_call=True) - taken)
        if error:
            return error
        if self._budget is not None and (spare := min(spare, self._budget - taken)) < 0:
            return DecodeError("its tables are over the budget")
        if words > LARGEST_COUNT:
            raise MemoryError(f"decoding would take {taken:,} bytes")
        self["max_words"] = min(words + spare // 4 // shares, LARGEST_COUNT)
        for which, record in enumerate(self._records):
            if record[_USED] > record[_CAPACITY]:
                self._resize(which, record[_USED] + min(2 * record[_USED], spare))
        return None

    def _resize(self, which: int, size: int) -> None:
        record, old, new = self._records[which], self._buffers[which], np.empty(size, np.uint8)
        new.data[: record[_MARK]] = old[: record[_MARK]]
        record[_ADDRESS], record[_CAPACITY] = new.ctypes.data, size
        self._buffers[which] = new.data
        self._size += size - len(old)

    def _explain(self, fault: Exception) -> Exception:
        if isinstance(fault, OverLimit):
            return over_limit(fault.args[0], self["value"])
        places = [
            f"{name} {self[name]}"
            for name in ("tile", "component", "resolution", "layer")
            if self[name] >= 0
        ]
        if not isinstance(fault, BadRequest):
            places.append(f"byte {self['start'] + self['at']}")
        return _ERRORS[type(fault)](f"{fault.args[0].format_map(self)} ({', '.join(places)})")


class TrustingWorkspace(Workspace):
    """For a stream that the encoder wrote. It stands for data that exists, so no limit applies."""

    def reset(self) -> int:
        address = super().reset()
        for name in (*LIMITS.split(), "words"):
            self[f"max_{name}"] = LARGEST_COUNT
        return address

    def _enlarge(self) -> None:
        for which, record in enumerate(self._records):
            if record[_USED] > record[_CAPACITY]:
                self._resize(which, 3 * record[_USED])
