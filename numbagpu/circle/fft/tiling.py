"""Divides a transform's layers among passes over device memory, and sizes their tiles.

Costs quoted here are in device copies, on an H200.
"""

from __future__ import annotations

from typing import NamedTuple

from numbagpu.runtime.devices import Device

_USUAL_TILE_BITS = 13  # 32 KiB: four blocks share a multiprocessor, and hide each other's waits.
_LARGEST_TILE_BITS = 14  # With 15, one block has it alone, and two passes cost more than three.
_SMALLEST_TILE_BITS = 10
_PADDING_BYTES = 4096
# A scattered tile is runs of words. Runs of 32 cost 1.05 a pass, of 16 1.25, and of 8 up to 3.3.
_BEST_RUN_BITS, _LEAST_RUN_BITS = 5, 4
_MOST_SPARED_LAYERS = 2  # With that many fewer than it could do, a pass waits only for memory.
_FREE_STRIDED_LAYERS = 5  # These need no shared memory.
_BLOCKS_PER_MULTIPROCESSOR = 2


class Tiling(NamedTuple):
    """One pass's layers. A block holds 2^tile_bits words, and a thread 2^register_bits."""

    layers: range
    tile_bits: int
    register_bits: int

    def for_extension(self) -> Tiling:
        """A thread that extends holds both coefficients and values, so it takes half as many."""
        if self.register_bits < 5 or len(self.layers) >= self.tile_bits - _LEAST_RUN_BITS:
            return self
        return Tiling(self.layers, self.tile_bits - 1, self.register_bits - 1)


def split_layers(log_n: int, log_m: int, natural: bool, words: int, device: Device) -> list[Tiling]:
    """From the lowest layers up, for ``log_n`` layers in columns of 2^log_m, and so many words.

    The lowest layers' tile is contiguous in storage order. All other tiles are scattered.
    """
    fitting = ((device.shared_bytes - _PADDING_BYTES) // 4).bit_length() - 1
    largest = min(_LARGEST_TILE_BITS, fitting)

    def tiling(layers: range, is_scattered: bool) -> Tiling:
        needed = min(len(layers) + _BEST_RUN_BITS * is_scattered, log_m, largest)
        # Little work is cut into smaller tiles, so that it still reaches every multiprocessor.
        if words >> _USUAL_TILE_BITS < _BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors:
            return Tiling(layers, max(needed, _SMALLEST_TILE_BITS), 4)
        return Tiling(layers, max(needed, min(_USUAL_TILE_BITS, largest)), 5)

    most_strided = largest - _LEAST_RUN_BITS
    most_low = most_strided if natural and log_m > largest else largest
    if log_n <= most_low:
        return [tiling(range(log_n), natural)]
    strided = -(-(log_n - most_low) // most_strided)
    slack = most_low + strided * most_strided - log_n
    low = most_low - min(_MOST_SPARED_LAYERS, -(-slack // (strided + 1)))
    tilings = [tiling(range(min(low, log_n - _FREE_STRIDED_LAYERS)), natural)]
    for left in range(strided, 0, -1):
        start = tilings[-1].layers.stop
        tilings.append(tiling(range(start, start + -(-(log_n - start) // left)), True))
    return tilings
