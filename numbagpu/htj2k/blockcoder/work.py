"""The launches that decode a table of blocks."""

from __future__ import annotations

from collections.abc import Sequence

from numbagpu.htj2k.blockcoder import kernels
from numbagpu.htj2k.blockcoder.kernels import THREADS, WARPS
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, launch
from numbagpu.runtime.streams.stream import Stream

# The serial kernels wait on their own results, and a warp is as slow as all its lanes' branches
# together. So blocks share a warp only once each multiprocessor has this many warps.
_WARPS_TO_FILL = 8

QUADS = Kernel(kernels.quads, (), THREADS)
REFINEMENTS = Kernel(kernels.refinements, (), THREADS)
MAGNITUDES = [Kernel(kernels.magnitudes, (refined,), THREADS) for refined in (False, True)]


class BlockWork:
    """``totals`` is from ``joining.join``. The blocks and ``lookup.TABLE`` are uploaded."""

    def __init__(self, count: int, totals: Sequence[int], device: Device) -> None:
        self._count = count
        words, self._refinements, refined = totals
        self._refined = bool(refined)
        self.scratch_bytes = 4 * words
        self._lanes = min(WARP, -(-self._count // (_WARPS_TO_FILL * device.multiprocessors)))

    def queue(
        self,
        stream: Stream,
        upload_addresses: Sequence[int],
        payload_address: int,
        arena_address: int,
        scratch_address: int,
        status_address: int,
    ) -> int:
        """Returns the number of launches."""
        if not self._count:
            return 0
        blocks, lookup = upload_addresses
        serial_blocks = -(-self._count // (self._lanes * WARPS))
        serial = (blocks, self._count, self._lanes, payload_address)
        launch(QUADS, stream, serial_blocks, *serial, lookup, scratch_address, status_address)
        if self._refinements:
            launch(REFINEMENTS, stream, serial_blocks, *serial, scratch_address, status_address)
        kernel = MAGNITUDES[self._refined]
        addresses = (payload_address, scratch_address, arena_address, status_address)
        launch(kernel, stream, -(-self._count // WARPS), blocks, self._count, *addresses)
        return 3 if self._refinements else 2
