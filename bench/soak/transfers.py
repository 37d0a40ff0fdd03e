"""Round trips through pageable and pinned memory."""

from __future__ import annotations

from collections.abc import Iterator

import numbagpu as ng
from bench.soak.cases import Case, Host, Queued, Samples, Turn
from numbagpu.arrays.transfer.staging import THRESHOLD_BYTES


def cases(samples: Samples) -> Iterator[Case]:
    yield _pageable("pageable", samples("float32", samples.rows, 1000), weight=4)
    yield _pageable("pageable, in chunks", samples("int32", THRESHOLD_BYTES // 4 + 77), weight=1)
    yield _pinned(samples("float32", samples.rows, 1000))


def _pageable(name: str, hosts: list[Host], weight: int) -> Case:
    def start(turn: Turn) -> Queued:
        source = hosts[turn.variant].copy()
        turn.delay()
        x = ng.to_device(source)
        source.fill(0)  # It has been read by now.
        return Queued(lambda: [x], [hosts[turn.variant]])

    return Case(name, start, weight=weight)


def _pinned(hosts: list[Host]) -> Case:
    def start(turn: Turn) -> Queued:
        host = hosts[turn.variant]
        inbox, outbox = (ng.pinned_empty(host.shape, host.dtype) for _ in range(2))
        inbox[...], outbox[...] = host, 0
        turn.delay()
        with ng.stream(turn.stream):  # The inbox is dropped before it is read.
            ng.to_host(ng.to_device(inbox), out=outbox)

        def collect() -> list[Host]:
            ng.synchronize(turn.stream)
            return [outbox]

        return Queued(collect, [host])

    return Case("pinned", start)
