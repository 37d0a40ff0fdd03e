"""The tables that all images of one size, depth and settings share."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from numbagpu.htj2k.encoder.blocks.streams import most_cleanup_bytes
from numbagpu.htj2k.encoder.codestream.assembly import Frame
from numbagpu.htj2k.encoder.codestream.containers import new_boxes
from numbagpu.htj2k.encoder.codestream.outlines import make_outline
from numbagpu.htj2k.encoder.codestream.parameters import Picture, Settings, main_markers
from numbagpu.htj2k.encoder.tables import BLOCK_JOB
from numbagpu.htj2k.encoder.wavelet.jobs import list_stages
from numbagpu.htj2k.tables import Table


class Kind(NamedTuple):
    frame: Frame
    jobs: Table  # The bytes of every stage's.
    stages: Table  # For each: where its jobs start, their number, and that of its tiles or blocks.
    arena_words: int
    output_bytes: int  # At most.


@functools.lru_cache(32)
def kind_of(picture: Picture, settings: Settings, tile: tuple[int, int]) -> Kind:
    """``tile`` is the engine's."""
    outline, tables = make_outline(main_markers(picture, settings), {})
    blocks = block_jobs(tables.blocks, outline.planes)
    if settings.step is not None:
        blocks["scale"] = 1 / tables.blocks["step"]
    stages = [*list_stages(tables, picture.channels, settings.levels, tile), (blocks, len(blocks))]
    sizes = np.array([(jobs.nbytes, len(jobs), total) for jobs, total in stages], np.int64)
    sizes[:, 0] = sizes[:, 0].cumsum() - sizes[:, 0]
    return Kind(
        Frame(outline, new_boxes(picture) if settings.container else b"", b"", b""),
        np.concatenate([jobs.view(np.uint8) for jobs, _ in stages]),
        sizes,
        tables.arena_words,
        most_output_bytes(blocks),
    )


def block_jobs(blocks: Table, planes: Table) -> Table:
    """For the decoder's BLOCK rows."""
    jobs = np.zeros(len(blocks), BLOCK_JOB)
    jobs["source"], jobs["planes"] = blocks["target"], planes
    for name in ("pitch", "width", "height"):
        jobs[name] = blocks[name]
    return jobs


def most_output_bytes(jobs: Table) -> int:
    sizes = (jobs[name].astype(np.int64) for name in ("width", "height", "planes"))
    return int(most_cleanup_bytes(*sizes).sum())
