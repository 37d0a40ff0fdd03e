"""Device memory, kept in host memory, and the pools that it is drawn from."""

import bisect
import collections
import dataclasses

import numpy as np

from tests.emulator.contexts import DEVICE_COUNT, Context, Handles
from tests.emulator.faults import Refusal, require

ALIGNMENT = 256
JUNK = 0xFF  # NaN in every floating-point type.
DEFAULT_CAPACITY = 4 << 30

_JUNK_BYTES = 64 << 20  # The rest of a larger block costs nothing until it is touched.
_QUARANTINE_BYTES = 64 << 20


@dataclasses.dataclass(eq=False)
class Pool:
    context: Context
    ordinal: int
    threshold: int = 0
    used: int = 0
    reserved: int = 0

    def trim(self, keep):
        self.reserved = max(self.used, min(self.reserved, keep))


class Allocation:
    def __init__(self, nbytes, pool):
        # The margin keeps an overrun from landing in a neighbour.
        padded = np.empty(nbytes + 2 * ALIGNMENT, np.uint8)
        self.bytes = padded[-padded.ctypes.data % ALIGNMENT :][:nbytes]
        self.bytes[:_JUNK_BYTES] = JUNK
        self.start = self.bytes.ctypes.data
        self.end = self.start + nbytes
        self.pool = pool
        self.freed = False


class Memory:
    """An allocation exists from the call on, but is usable only between its places in streams."""

    def __init__(self):
        self.capacity = DEFAULT_CAPACITY
        self.pools = Handles("pool", 0xB_0000_0000)
        self.allocations = {}
        self._usable = [[] for _ in range(DEVICE_COUNT)]
        self._quarantine = collections.deque()
        self._quarantined_bytes = 0

    def reserved(self, ordinal):
        return sum(pool.reserved for pool in self.pools.values() if pool.ordinal == ordinal)

    def allocate(self, pool, nbytes):
        require(nbytes > 0, "an allocation of no bytes", "INVALID_VALUE")
        growth = max(0, pool.used + nbytes - pool.reserved)
        if self.reserved(pool.ordinal) + growth > self.capacity:
            raise Refusal("OUT_OF_MEMORY")
        allocation = Allocation(nbytes, pool)
        pool.used += nbytes
        pool.reserved += growth
        self.allocations[allocation.start] = allocation
        return allocation

    def activate(self, allocation):
        bisect.insort(self._usable[allocation.pool.ordinal], (allocation.start, allocation.end))

    def claim_for_free(self, address):
        allocation = self.allocations.get(address)
        message = f"{address:#x} is freed twice or is not the start of an allocation"
        require(allocation and not allocation.freed, message, "INVALID_VALUE")
        allocation.freed = True
        return allocation

    def release(self, allocation):
        usable, bounds = self._usable[allocation.pool.ordinal], (allocation.start, allocation.end)
        require(bounds in usable, "memory is freed before its stream has allocated it")
        usable.remove(bounds)
        del self.allocations[allocation.start]
        allocation.pool.used -= allocation.bytes.size
        # While the host keeps the address from being reused, a stale pointer is recognised.
        self._quarantine.append(allocation)
        self._quarantined_bytes += allocation.bytes.size + 2 * ALIGNMENT
        while self._quarantined_bytes > _QUARANTINE_BYTES or len(self._quarantine) > 256:
            self._quarantined_bytes -= self._quarantine.popleft().bytes.size + 2 * ALIGNMENT

    def trim_to_thresholds(self):
        for pool in self.pools.values():
            pool.trim(pool.threshold)

    def forget(self, context):
        self.pools.forget(context)
        for start, allocation in list(self.allocations.items()):
            if allocation.pool.context is context:
                del self.allocations[start]
        for usable in self._usable:
            usable[:] = [bounds for bounds in usable if bounds[0] in self.allocations]

    def owner(self, address):
        return next((a for a in self.allocations.values() if a.start <= address < a.end), None)

    def bounds(self, ordinal, own):
        """The sorted (start, end) pairs of what a kernel may touch now, with its ``own`` memory."""
        return sorted([*own, *self._usable[ordinal]])

    def bytes_at(self, ordinal, address, nbytes, what):
        usable = self._usable[ordinal]
        index = bisect.bisect(usable, (address + 1,))
        start, end = usable[index - 1] if index else (0, 0)
        if address + nbytes > end:
            require(False, f"{what} of {nbytes} bytes is {self.describe(ordinal, address)}")
        return self.allocations[start].bytes[address - start :][:nbytes]

    def describe(self, ordinal, address):
        """Where a bad access lies, for a fault's message."""
        known = [*self.allocations.values(), *self._quarantine]
        nearest = min(known, key=lambda a: max(a.start - address, address - a.end), default=None)
        place = f"outside live memory at {address:#x}"
        if nearest is None:
            return place
        if nearest.start not in self.allocations:
            state = "freed"
        elif nearest.pool.ordinal != ordinal:
            state = "other device's"
        elif (nearest.start, nearest.end) not in self._usable[ordinal]:
            state = "not yet allocated (in stream order)"
        else:
            state = "live"
        offset, size = address - nearest.start, nearest.bytes.size
        return f"{place}, offset {offset} of the nearest block: {state}, {size} bytes"
