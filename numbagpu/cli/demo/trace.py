"""The demo's second part: commits to an execution trace, and verifies an opening of it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import numbagpu
from numbagpu import reference
from numbagpu.cli.errors import CommandError
from numbagpu.core.circle_rules import P
from numbagpu.reference.circle import pcs

LOG_ROWS = 8
CONFIG = pcs.Config(log_blowup=2, n_queries=40, pow_bits=16)  # Work that the reference can do.


def fibonacci(rows: int) -> NDArray[np.uint32]:
    """Two registers, each a column. A step replaces (a, b) by (b, a + b)."""
    terms = [1, 1]
    while len(terms) <= rows:
        terms.append((terms[-2] + terms[-1]) % P)
    return np.array([terms[:-1], terms[1:]], np.uint32)


def committed(ng: Any, trace: NDArray[np.uint32]) -> Any:
    """A prover of ``numbagpu`` or of its reference."""
    prover = ng.circle.pcs.Prover(CONFIG, _channel())
    prover.commit(ng.circle.to_storage_order(ng.to_device(trace)))
    return prover


def _channel() -> pcs.Channel:
    channel = pcs.Channel()
    channel.mix_config(CONFIG)
    return channel


def points(channel: pcs.Channel) -> list[Any]:
    """Each register at a random point and one row later."""
    z = channel.draw_point()
    return [[[z, pcs.shift(z, 1, LOG_ROWS)]] * 2]


def run(*, on_gpu: bool) -> None:
    trace = fibonacci(1 << LOG_ROWS)
    print(f"Trace: {len(trace)} columns of {1 << LOG_ROWS} Fibonacci numbers modulo 2^31 - 1")
    prover = committed(numbagpu if on_gpu else reference, trace)
    proof = prover.prove(points(prover.channel))
    where = "on the GPU" if on_gpu else "with numbagpu.reference"
    print(f"Committed to them {where}: the root begins {proof.commitments[0][:8].hex()}")
    if complaint := _complaint(proof):
        raise CommandError(f"the proof is wrong: {complaint}")
    print(f"A proof of their values at two points, {len(proof.to_json()):,} bytes, is verified")

    proof.queried_values[0][0][0] = (proof.queried_values[0][0][0] + 1) % P
    if not (complaint := _complaint(proof)):
        raise CommandError("the verifier is wrong: it accepts a changed word")
    print(f"With one word changed it is refused: {complaint}")


def _complaint(proof: pcs.Proof) -> str:
    verifier = pcs.Verifier(CONFIG, _channel())
    verifier.commit(proof.commitments[0], [LOG_ROWS] * 2)
    try:
        verifier.verify(points(verifier.channel), proof)
    except pcs.VerificationError as error:
        return str(error)
    return ""
