"""A proof that is begun on one thread and may be finished on another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import numbagpu as ng
from bench.soak.cases import Case, Host, Queued, Samples, Turn
from numbagpu import reference

_COLUMNS = 4


def cases(samples: Samples) -> Iterator[Case]:
    traces = samples("uint32", _COLUMNS, 64 * samples.rows)
    expected = [_commit(reference, trace, lambda call: call())() for trace in traces]
    shared = [ng.to_device(trace) for trace in traces]

    def start(turn: Turn) -> Queued:
        turn.delay()
        prove = _commit(ng, ng.copy(shared[turn.variant]), turn.despite_caps)
        return Queued(prove, expected[turn.variant])

    yield Case("commit and prove", start, weight=2)


def _commit(xp: Any, trace: Any, attempt: Callable[..., Any]) -> Callable[[], list[Host]]:
    """Returns what makes the proof's JSON. A call that runs out of memory is made again on the
    same prover, so the proof differs if the failure left anything behind."""
    pcs, log_size = xp.circle.pcs, trace.shape[1].bit_length() - 1
    prover = pcs.Prover(pcs.Config(n_queries=20, pow_bits=10), pcs.Channel())
    attempt(lambda: prover.commit(trace))
    z = prover.channel.draw_point()
    points = [[[pcs.shift(z, -1, log_size), z], *[[z]] * (_COLUMNS - 1)]]

    def prove() -> list[Host]:
        proof = attempt(lambda: prover.prove(points))
        return [np.frombuffer(proof.to_json().encode(), np.uint8)]

    return prove
