"""What a first decode compiles, listed so that the pieces can be compiled side by side."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

from numbagpu.htj2k.blockcoder import host
from numbagpu.htj2k.blockcoder.part1 import host as part1
from numbagpu.htj2k.codestream import (
    block_rows,
    contributions,
    geometry,
    headers,
    index,
    markers,
    planning,
    progression,
    seeking,
    tile_parts,
    windows,
)
from numbagpu.htj2k.pipeline import block_bytes, joining, loading
from numbagpu.htj2k.transform import outputs, store_host, store_jobs, wavelet_host, wavelet_jobs
from numbagpu.jit.cache.jobs import Job, precompile
from numbagpu.jit.host import job_of

if TYPE_CHECKING:
    from numbagpu.runtime.devices import Device

PARSER = (
    planning._plan_images,
    progression.read_packets,
    headers._read_images,
    windows.place_planes,
    markers.read_segments,
)
_RARE_PARSING = (
    contributions.read_part1_lengths,
    block_rows.list_pieces,
    tile_parts.share_out_packed,
    tile_parts.gather_packed,
    tile_parts.look_up_parts,
    seeking.seek_packet,
    geometry.list_all_precincts,
    index.follow_sot,
    index.add_up_lengths,
    block_bytes._most_bytes,
    block_bytes._list_reads,
    block_bytes._read,
)
_TABLES = (
    outputs._describe,
    store_jobs.list_jobs,
    wavelet_jobs._fill_jobs,
    joining._place,
    loading._largest,
)


class Jobs(NamedTuple):
    """The long jobs come first in each list, so that the processes finish together."""

    needed: list[Job]  # By every stream.
    likely: list[Job]  # By every stream, but which one depends on its wavelet.
    rare: list[Job]


def jobs_for(device: Device | None) -> Jobs:
    """None stands for the CPU."""
    parser, tables = [*map(job_of, PARSER)], [*map(job_of, _TABLES)]
    rare_parsing = map(job_of, _RARE_PARSING)
    if device is None:
        decoder = map(job_of, (host._decode_blocks, host._decode_quads, store_host.store_tiles))
        wavelets = map(job_of, reversed(wavelet_host.SYNTHESISERS))
        rare_blocks = map(job_of, (part1.decode_block, host._decode_refinements, host._refine_row))
        return Jobs([*parser, *decoder, *tables], [*wavelets], [*rare_blocks, *rare_parsing])
    # The CPU does without these, and so without numba.cuda.
    from numbagpu.htj2k.blockcoder import work
    from numbagpu.htj2k.pipeline import uploads
    from numbagpu.htj2k.transform import device_work
    from numbagpu.runtime.dispatch.launcher import job_of as kernel_job

    kernels = (device_work.STORE, work.MAGNITUDES[False], work.QUADS)
    rare = (
        work.PART1_PASSES,
        work.PART1_COEFFICIENTS,
        work.MAGNITUDES[True],
        work.REFINEMENTS,
        device_work.VIEW,
    )
    staging = map(job_of, (uploads._gather_and_send, uploads.lay_out))
    return Jobs(
        [*(kernel_job(each, device) for each in kernels), *parser, *tables, *staging],
        [kernel_job(each, device) for each in reversed(device_work.SYNTHESES)],
        [*(kernel_job(each, device) for each in rare), *rare_parsing],
    )


@functools.cache
def prepare(device: Device | None) -> None:
    needed, likely, _ = jobs_for(device)
    precompile(needed, likely)
