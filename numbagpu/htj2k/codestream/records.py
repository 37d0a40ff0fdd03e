"""The records that parsing keeps about images, and in scratch about the tile at hand."""

from __future__ import annotations

import numpy as np

from numbagpu.htj2k.codestream.state import integers
from numbagpu.jit.portable import row_reader

IMAGE = integers(
    "address length x0 y0 x1 y1 first_component component_count tiles levels reversible "
    "colour_transform colorspace has_mapping samples "
    # The grid of tiles, where the codestream starts in its source, and its first SOT marker.
    "tile_x0 tile_y0 tile_width tile_height tiles_across start header_end "
    # Where the contents of the pclr, cmap and cdef boxes lie in the source; 0 if absent.
    "palette palette_end component_map component_map_end definitions definitions_end "
    # What the image was last planned with, so that a block's row can be traced back.
    "reduce payload_offset"
)
COMPONENT = integers("image depth signed dx dy")
WINDOW = integers("x0 y0 x1 y1")

# How a component is coded. Each group of positions has the rank of the marker that set it.
STYLE = integers(
    "coding has_precincts coding_rank steps steps_end steps_rank region_shift "
    "levels reversible causal first_resolution"
)
# One entry of a POC marker, or the whole progression.
ORDER = integers("first_resolution first_component end_layer end_resolution end_component kind")

TILE = integers("first_part last_part part_count declared_parts")
# ``next`` is -1 in a tile's last part. ``packed`` is its place in the joined PPM markers.
PART = integers("header body end is_cut next packed packed_length")

# Sizes are exponents. A precinct's share of a sub-band is 2^share_x blocks across.
RESOLUTION = integers(
    "x0 y0 x1 y1 component number precinct_x precinct_y block_x block_y share_x share_y "
    "first_column first_row across down first_precinct bands band_count"
)
# Blocks are numbered on the grid anchored at 0: [i0, i1) exist, and [wanted_i0, wanted_i1) are
# needed. ``origin`` is the arena's word for sample (0, 0), and ``step`` the bits of a float32.
BAND = integers(
    "x0 y0 x1 y1 i0 j0 i1 j1 wanted_i0 wanted_j0 wanted_i1 wanted_j1 origin pitch planes step"
)
# ``shares`` is 0 until it is opened. ``bodies`` has the position of each layer's packet body.
PRECINCT = integers("resolution column row next_layer is_needed shares bodies")
# The blocks of a precinct in one sub-band, and their two tag trees, each of ``node_count`` nodes.
SHARE = integers("i0 j0 across down blocks trees node_count")

# What packets have said about a block. A segment's place is its layer, shifted by LAYER_SHIFT,
# plus its offset in that packet's body, whose position is unknown until the header ends.
LAYER_SHIFT = 44
CODED = np.dtype(
    [
        ("cleanup", "i8"),
        ("head", "i8"),  # The refinement segment's two pieces.
        ("tail", "i8"),
        ("cleanup_length", "i4"),
        ("head_length", "i4"),
        ("tail_length", "i4"),
        ("passes", "i4"),
        ("last_set", "i4"),  # The last with a cleanup segment, to which the above belong.
        ("length_bits", "i2"),
        ("missing_planes", "i2"),
    ]
)

image_at = row_reader(IMAGE)
component_at = row_reader(COMPONENT)
window_at = row_reader(WINDOW)
style_at = row_reader(STYLE)
order_at = row_reader(ORDER)
tile_at = row_reader(TILE)
part_at = row_reader(PART)
resolution_at = row_reader(RESOLUTION)
band_at = row_reader(BAND)
precinct_at = row_reader(PRECINCT)
share_at = row_reader(SHARE)
coded_at = row_reader(CODED)
