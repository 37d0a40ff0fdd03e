"""Page-locked host memory, which a device reads and writes in stream order."""

import collections
import dataclasses

import numpy as np

from tests.emulator.contexts import Context
from tests.emulator.faults import require
from tests.emulator.memory import JUNK

_PAGE = 4096


@dataclasses.dataclass(eq=False)
class Pages:
    context: Context
    bytes: np.ndarray
    freed: bool = False

    def at(self, address, nbytes):
        require(not self.freed, "pinned memory is freed before a copy has run")
        found = self.bytes[address - self.bytes.ctypes.data :][:nbytes]
        require(found.size == nbytes, f"a copy of {nbytes} bytes overruns its pinned memory")
        return found


class Pinned(dict):
    """Live allocations, by address."""

    def __init__(self):
        super().__init__()
        # Views that outlive their memory should give wrong data, not crash the test run.
        self._quarantine = collections.deque(maxlen=8)

    def allocate(self, context, nbytes):
        require(nbytes > 0, "an allocation of no bytes", "INVALID_VALUE")
        padded = np.full(nbytes + 2 * _PAGE, JUNK, np.uint8)
        pages = Pages(context, padded[-padded.ctypes.data % _PAGE :][:nbytes])
        self[pages.bytes.ctypes.data] = pages
        return pages.bytes.ctypes.data

    def free(self, address):
        message = f"{address:#x} is freed twice or is not the start of pinned memory"
        require(address in self, message, "INVALID_VALUE")
        pages = self.pop(address)
        pages.bytes[:], pages.freed = JUNK, True
        self._quarantine.append(pages)

    def owner(self, address):
        """The allocation of an address, even if lately freed, or None for pageable memory."""
        for pages in (*self.values(), *self._quarantine):
            if 0 <= address - pages.bytes.ctypes.data < pages.bytes.size:
                return pages
        return None

    def forget(self, context):
        for address in [address for address, pages in self.items() if pages.context is context]:
            self.free(address)
