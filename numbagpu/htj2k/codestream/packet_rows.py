"""Lists a tile's precincts with their grids of blocks, for an encoder to write packets from."""

from __future__ import annotations

import numpy as np

from numbagpu.htj2k.codestream.progression import set_keys
from numbagpu.htj2k.codestream.state import (
    PACKETS,
    State,
    band_at,
    byte,
    precinct_at,
    precinct_band_at,
    reserve,
    resolution_at,
    style_at,
)
from numbagpu.jit.host import compiled_on_demand
from numbagpu.jit.portable import row_reader

# The packet of a precinct, in a stream of one layer. Rows come in the order of the BLOCK rows.
PACKET = np.dtype(
    [
        ("tile", "i8"),
        ("resolution", "i8"),
        *((name, "i8") for name in ("major", "minor", "group", "precinct")),  # For ``set_keys``.
        ("first_block", "i8"),  # Left to the encoder.
        ("across", "i4", (3,)),  # The blocks of each sub-band.
        ("down", "i4", (3,)),
        ("planes", "i4", (3,)),  # Mb, with the shift of any region of interest.
    ],
    align=True,
)
packet_at = row_reader(PACKET)
_PACKET_BYTES = PACKET.itemsize


@compiled_on_demand
def list_packets(state: State) -> None:
    """Follows ``write_blocks`` on a whole tile, which has opened every precinct that has blocks."""
    count = state.precinct_count
    rows = reserve(state, PACKETS, count * _PACKET_BYTES)
    for index in range(count):
        precinct, row = precinct_at(state.precincts, count, index), packet_at(rows, count, index)
        resolution = resolution_at(state.resolutions, state.resolution_count, precinct.resolution)
        style = style_at(state.styles, state.component_count, resolution.component)
        row.tile, row.resolution, row.precinct = state.tile, resolution.number, index
        order = byte(state, state.coding + 1)
        set_keys(state, row, order, resolution, style.levels - resolution.number)
        for each in range(3):
            row.across[each] = row.down[each] = row.planes[each] = 0
            if precinct.bands and each < resolution.band_count:
                grid = precinct_band_at(precinct.bands, resolution.band_count, each)
                band = band_at(resolution.bands, resolution.band_count, each)
                row.across[each], row.down[each] = grid.across, grid.down
                row.planes[each] = band.planes + style.region_shift
