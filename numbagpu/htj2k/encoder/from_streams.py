"""Transcodes a batch of streams, part by part and block by block.

The decoder takes each Part 1 block as far as its quantised coefficients, and the HT coder goes on
from those. Every sample keeps its sign, its magnitude and its last bit-plane, so it decodes as it
did. A block that is HT already is decoded only to check it, and its bytes are copied.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from numbagpu.htj2k.codestream.headers import Headers
from numbagpu.htj2k.encoder.blocks.sigprop import most_sigprop_bytes
from numbagpu.htj2k.encoder.codestream.assembly import Assembly, Frame
from numbagpu.htj2k.encoder.codestream.rewriting import frame_of
from numbagpu.htj2k.encoder.engines import Engine
from numbagpu.htj2k.encoder.kinds import block_jobs, most_output_bytes
from numbagpu.htj2k.encoder.tables import MOST_PLANES, SHARE, SOURCE, Coded, Work
from numbagpu.htj2k.encoder.tasks import PARTS_AT_ONCE, Stages, overlap
from numbagpu.htj2k.errors import DecodeError, UnsupportedError
from numbagpu.htj2k.limits import limits
from numbagpu.htj2k.options import Options
from numbagpu.htj2k.pipeline.loading import Load, loads_of
from numbagpu.htj2k.pipeline.parts import Part, aligned, cut
from numbagpu.htj2k.styles import CAUSAL, PROPAGATION
from numbagpu.htj2k.tables import Table

Errors = dict[int, Exception]


def transcode_sources(engine: Engine, sources: list[Any], options: Options) -> list[Any]:
    """Each one's bytes or exception. With strict options, those after an error may be None."""
    results: list[Any] = [None] * len(sources)
    errors: Errors = {}

    def parts() -> Iterator[Stages]:
        most_coded = limits().host_bytes // PARTS_AT_ONCE
        for load in loads_of(sources, None, options, most_coded, in_memory=True):
            _note(errors, load, load.errors)
            # The outputs and the Part 1 blocks' scratch come to about as much as the arena.
            for images in cut(
                load, engine.transcoded_samples, most_coded, engine.working_bytes // 2
            ):
                if options.strict and errors and min(errors) <= load.start + images[0]:
                    return
                yield _transcode_part(engine, engine.part(load, *images), results, errors)

    with engine.working():
        overlap(parts())
    return [errors.get(index, result) for index, result in enumerate(results)]


def _note(errors: Errors, load: Load, found: Errors) -> None:
    for index, error in found.items():
        errors.setdefault(load.start + index, error)


def _transcode_part(engine: Engine, part: Part, results: list[Any], errors: Errors) -> Stages:
    load = part.load
    part.parse_in_place()
    _note(errors, load, part.tables.errors)
    blocks = part.tables.blocks
    bounds = blocks["image"].searchsorted(np.arange(part.first, part.stop + 1))
    frames, planes = _read_frames(part, bounds.tolist(), errors)
    if not frames:
        return
    changed, jobs, too_deep = _plan_blocks(blocks, planes)
    problem = f"a code-block of more than {MOST_PLANES} bit-planes cannot be transcoded"
    _note(errors, load, dict.fromkeys(too_deep, UnsupportedError(problem)))
    coding = engine.transcode(_work_of(jobs, part.tables.arena_words), part, changed)
    yield
    coded = coding.lengths()
    part.wait()
    _note(errors, load, part.damage())
    _keep_ht_blocks(blocks, coded)
    if not (sound := [index for index in frames if load.start + index not in errors]):
        return
    firsts = bounds[np.array(sound) - part.first]
    assembly = Assembly([frames[index] for index in sound], np.arange(len(sound)), firsts, coded)
    yield
    coding.wait()
    for index, stream in zip(sound, assembly.finish(), strict=True):
        results[load.start + index] = stream


def _read_frames(part: Part, bounds: list[int], errors: Errors) -> tuple[dict[int, Frame], Table]:
    """The frames of the images that have no error, and the Mb of each block, or else 0."""
    load, frames, planes = part.load, {}, np.zeros(len(part.tables.blocks), np.int64)
    places = _places(load.headers)[part.first : part.stop].tolist()
    for index, place in enumerate(places, part.first):
        if load.start + index in errors:
            continue
        first, stop = bounds[index - part.first : index - part.first + 2]
        try:
            frame = frame_of(load.source(index), place)
            if len(frame.outline.planes) != stop - first:
                raise DecodeError("the stream changed while it was being read")
        except DecodeError as error:
            errors[load.start + index] = error.with_traceback(None)
        else:
            frames[index], planes[first:stop] = frame, frame.outline.planes
    return frames, planes


def _places(headers: Headers) -> Table:
    return headers.images[["start", "length", "header_end"]]


def _plan_blocks(blocks: Table, planes: Table) -> tuple[Table, Table, list[int]]:
    """The rows to decode, the jobs that code them again, and the images that have too many planes.

    A Part 1 block is decoded as integers whose last pass is on plane 0. If that is a SigProp pass,
    the samples that it found are then 1 or -1, and the others have one spare bit.
    """
    passes = blocks["part1_passes"].astype(np.int64)
    count, shift = (passes + 4) // 3, (passes - 1) % 3 == PROPAGATION
    planes = planes - (blocks["plane"] + 1 - count + shift)
    is_deep = (passes > 0) & (planes > MOST_PLANES)
    is_coded = (passes > 0) & (planes > 0) & ~is_deep
    changed = blocks.copy()
    changed["step"] = changed["region_shift"] = 0
    np.copyto(changed["plane"], count - 1, "unsafe", passes > 0)
    jobs = block_jobs(blocks, planes * is_coded)
    jobs["height"] *= is_coded
    jobs["shift"], jobs["is_causal"] = shift & is_coded, blocks["style"] & CAUSAL
    return changed, jobs, np.unique(blocks["image"][is_deep]).tolist()


def _work_of(jobs: Table, arena_words: int) -> Work:
    room = most_sigprop_bytes(jobs["width"].astype(np.int64), jobs["height"]) * jobs["shift"]
    jobs["refinement"], reserved = room.cumsum() - room, aligned(int(room.sum()))
    shares, sources = np.array([[(0, 0, len(jobs), 0)]], SHARE), np.empty(0, SOURCE)
    nbytes = reserved + most_output_bytes(jobs)
    return Work(
        jobs.view(np.uint8), shares, [len(jobs)], sources, True, arena_words, nbytes, reserved
    )


def _keep_ht_blocks(blocks: Table, coded: Coded) -> None:
    """Their segments are still in the sources."""
    rows = np.flatnonzero(blocks["passes"])
    kept = blocks[rows]
    for name in ("cleanup", "refinement"):
        coded.segments[name][rows] = kept[name] - coded.output
    for name in ("cleanup_length", "refinement_length", "skipped_planes", "passes"):
        coded.segments[name][rows] = kept[name]
