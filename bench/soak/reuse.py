"""Memory that is dropped, and handed out again, while a second stream has yet to read it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numbagpu as ng
from bench.soak.cases import VARIANTS, Case, Queued, Samples, Turn
from numbagpu.runtime.dispatch.stream_choice import as_stream

REUSED_EARLY = "memory reused while another stream had work on it"
_WIDTH = 700  # A size that other cases leave alone, or the pool would hand out their blocks first.


def cases(samples: Samples) -> Iterator[Case]:
    hosts = samples("int32", samples.rows, _WIDTH)
    shared = [ng.to_device(host) for host in hosts]

    def start(turn: Turn) -> Queued:
        old, new = turn.variant, (turn.variant + 1) % VARIANTS
        x = ng.copy(shared[old], stream=turn.side)
        early = ng.copy(x)  # The pool offers a block to the last stream that began to use it.
        turn.delay_side()
        late = ng.copy(x, stream=turn.side)
        address = x._address  # The public ways to it would change how the block is reused.
        del x
        successor = ng.copy(shared[new])
        if successor._address == address and _is_busy(turn.side):
            turn.note(REUSED_EARLY)
        return Queued(lambda: [early, late, successor], [hosts[old], hosts[old], hosts[new]])

    yield Case("dropped while another stream reads", start, events=(REUSED_EARLY,))


def _is_busy(stream: Any) -> bool:
    return not as_stream(stream, None).event().is_done()
