"""The commitment scheme beside one device copy of the extended columns. Every proof is verified."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import numbagpu as ng
from bench.harness import checks, peers
from bench.harness.device_time import seconds, timed_row
from bench.harness.rows import COPY, OURS, Row, ratio_at_most, speed_at_least
from examples import wide_fibonacci
from numbagpu.circle import pcs
from numbagpu.circle.pcs import grinding, hashing
from numbagpu.core.pcs.channel import is_valid_nonce, nonce_of
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.dispatch.stream_choice import choose_stream

CONFIG = pcs.Config(pow_bits=20)
LOG_ROWS, COLUMNS = 20, 256
OTHER_SHAPES = [(24, 16), (14, 2000)]
GROWTH = (16, 18, 22)
GRINDS, GRIND_BITS, HASHES_A_SECOND = 8, 26, 15e9
BOUND, EXTENDED = "bound", "extended columns"


def rows() -> Iterator[Row]:
    with peers.on_shared_stream() as stream, ng.stream(stream):
        yield from _trees(_trace(LOG_ROWS, COLUMNS))
        yield from _stages(LOG_ROWS, COLUMNS, 4.2, 4.5)
        yield _grinding()
        yield _memory(_trace(LOG_ROWS, COLUMNS))
        for log_rows, columns in (*OTHER_SHAPES, *((n, COLUMNS) for n in GROWTH)):
            yield from _stages(log_rows, columns, None, None)
        yield from _stark()


def _trace(log_rows: int, columns: int) -> ng.Array:
    words = torch.empty((columns, 1 << log_rows), dtype=torch.int32, device="cuda")
    return ng.copy(ng.asarray(words.random_(0, ng.circle.P)))


def _label(what: str, trace: ng.Array) -> str:
    return f"{what}, 2^{trace.shape[1].bit_length() - 1} x {trace.shape[0]:,}"


def _committed(trace: ng.Array) -> pcs.Prover:
    prover = pcs.Prover(CONFIG, pcs.Channel())
    prover.commit(trace)
    return prover


def _points(side: Any, trace: ng.Array) -> Any:
    return [[[side.channel.draw_point()]] * trace.shape[0]]


def _plan_leaves(builder: Builder, _: None) -> None:
    table, (columns, rows) = builder.inputs[0], builder.inputs[1].shape
    stages = hashing.stages_of([rows.bit_length() - 1] * columns)
    hashing.add_leaves(builder, table, stages, builder.result((rows, 8), np.dtype("u4")), True)


def _trees(trace: ng.Array) -> Iterator[Row]:
    """The leaves' kernel has no public call of its own."""
    extension = ng.circle.lde(trace, 1)
    starts = extension._address + extension.strides[0] * np.arange(COLUMNS)
    table = ng.to_device(np.stack([starts, np.full(COLUMNS, LOG_ROWS + 1)], 1))
    leaves: Any = functools.partial(run, _plan_leaves, None, (table, extension), None, None)
    expected = hashlib.blake2s(ng.to_host(extension[:, -1]).tobytes()).digest()
    checks.require_equal("leaves", ng.to_host(leaves()[-1]), np.frombuffer(expected, "u4"))
    tree, moved = pcs.MerkleTree(extension), 2 * extension.nbytes
    pcs.verify_opening(tree.root, [LOG_ROWS + 1] * COLUMNS, [5], *tree.open([5]))
    yield timed_row(_label("leaves", trace), {OURS: leaves}, moved, [ratio_at_most(1.25, COPY)])
    yield timed_row(_label("MerkleTree", trace), {OURS: lambda: pcs.MerkleTree(extension)}, moved)


def _stages(
    log_rows: int, columns: int, commit: float | None, prove: float | None
) -> Iterator[Row]:
    """The channel runs on from proof to proof, so that each has other queries and other work."""
    prover = _committed(trace := _trace(log_rows, columns))
    proof, verifier = prover.prove(_points(prover, trace)), pcs.Verifier(CONFIG, pcs.Channel())
    verifier.commit(proof.commitments[0], [log_rows] * columns)
    verifier.verify(_points(verifier, trace), proof)
    for name, call, bound in (
        ("commit", lambda: _committed(trace), commit),
        ("prove", lambda: prover.prove(_points(prover, trace)), prove),
    ):
        targets = [ratio_at_most(bound, COPY)] if bound else []
        yield timed_row(_label(name, trace), {OURS: call}, 4 * trace.nbytes, targets)


def _grinding() -> Row:
    """Only the candidates up to each nonce are counted."""
    seeds, stream = [bytes([k]) * 32 for k in range(GRINDS)], choose_stream(None, None)

    def grind() -> list[int]:
        return [grinding.grind(seed, GRIND_BITS, stream) for seed in seeds]

    found = grind()
    valid = [is_valid_nonce(x, nonce_of(k), GRIND_BITS) for x, k in zip(seeds, found, strict=True)]
    checks.require_equal("grinding", np.array(valid), np.ones(GRINDS, bool))
    each = seconds(grind) / sum(found)
    label = f"grinding {GRIND_BITS} bits, for 10^9 hashes"
    return Row(label, {OURS: 1e9 * each, BOUND: 1e9 / HASHES_A_SECOND}, [speed_at_least(1, BOUND)])


def _memory(trace: ng.Array) -> Row:
    ng.cache.clear()
    ng.memory.trim()
    before = ng.memory.stats().in_use
    ng.memory.reset_peak()
    prover = _committed(trace)
    prover.prove(_points(prover, trace))
    sizes = {OURS: ng.memory.stats().peak - before, EXTENDED: prover.extensions[0].nbytes}
    return Row(_label("peak memory", trace), sizes, [ratio_at_most(1.8, EXTENDED)], "bytes")


def _stark() -> Iterator[Row]:
    trace = wide_fibonacci.new_trace(LOG_ROWS, COLUMNS)
    wide_fibonacci.verify(wide_fibonacci.prove(trace, CONFIG), LOG_ROWS, COLUMNS, CONFIG)
    extension = ng.circle.lde(trace, 1)
    powers = wide_fibonacci.uploaded(wide_fibonacci.weights((1, 2, 3, 4), COLUMNS))
    for name, call in (
        ("the example's constraints", lambda: wide_fibonacci.composition(extension, powers)),
        ("the example's whole proof", lambda: wide_fibonacci.prove(trace, CONFIG)),
    ):
        yield timed_row(_label(name, trace), {OURS: call}, 2 * extension.nbytes)
