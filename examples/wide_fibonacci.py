"""A whole STARK, which proves that each word of a row is the sum of the squares of the two before.

The prover commits to the trace, and then to the *composition*: a random sum of all the constraints,
divided by the polynomial that is zero on the trace's rows. That quotient is a polynomial only if
every constraint holds in every row, which the verifier tests at one random point.
"""

import itertools
from typing import Any

import numpy as np
from numba import cuda

import numbagpu as ng
from numbagpu.circle import pcs
from numbagpu.circle.field import m31_add, m31_inverse, m31_mul, m31_sub, qm31_add, qm31_scale

THREADS = 256
AHEAD = 8
ZERO, ONE = (0, 0, 0, 0), (1, 0, 0, 0)
BASIS = ONE, (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)


@cuda.jit
def fill_trace(trace: Any) -> None:
    """No constraint joins two rows, so their order does not matter."""
    row = cuda.grid(1)
    if row < trace.shape[1]:
        a, b = np.uint32(1), np.uint32(row)
        for column in range(trace.shape[0]):
            trace[column, row] = a
            a, b = b, m31_add(m31_mul(a, a), m31_mul(b, b))


@cuda.jit
def compose(columns: Any, powers: Any, vanishing: Any, out: Any) -> None:
    """A thread takes one point of the extension, so that a warp reads neighbouring words.

    Each word is read once and squared once. Reading several before using any keeps memory busy.
    """
    point, count = cuda.grid(1), columns.shape[0]
    if point >= out.shape[1]:
        return
    words, zero = cuda.local.array(AHEAD, np.uint32), np.uint32(0)
    total, last, before = (zero, zero, zero, zero), zero, zero
    for first in range(0, count, AHEAD):
        for k in range(AHEAD):
            words[k] = columns[min(first + k, count - 1), point]
        for k in range(AHEAD):
            a, b, c, d = powers[first + k]
            error = m31_sub(words[k], m31_add(before, last))
            total = qm31_add(total, qm31_scale((a, b, c, d), error))
            before, last = last, m31_mul(words[k], words[k])
    factor = m31_inverse(vanishing[point // (out.shape[1] // 2)])
    out[0, point], out[1, point], out[2, point], out[3, point] = qm31_scale(total, factor)


def weights(alpha: Any, count: int) -> list[Any]:
    """One for each column's constraint. The first two columns have none."""
    return [ZERO, ZERO, *itertools.accumulate([alpha] * (count - 3), pcs.multiply, initial=ONE)]


def composition(extension: ng.Array, powers: ng.Array) -> ng.Array:
    """Its values at twice as many points as there are rows, since the constraints have degree 2."""
    out = ng.empty((4, extension.shape[1]), "uint32")
    vanishing = ng.circle.domain(2)[0, ::2]  # Its value on each half of those points.
    ng.launch(compose, -(-out.shape[1] // THREADS), THREADS, extension, powers, vanishing, out)
    return out


def uploaded(powers: list[Any]) -> ng.Array:
    return ng.to_device(np.array(powers + [ZERO] * (-len(powers) % AHEAD), np.uint32))


def new_channel(config: pcs.Config, log_rows: int, count: int) -> pcs.Channel:
    """Every challenge depends on the parameters and on the statement."""
    if count < 3 or config.log_blowup != 1 or config.lifting_log_size is not None:
        raise ValueError("this STARK needs 3 or more columns, a log_blowup of 1 and no lifting")
    channel = pcs.Channel()
    channel.mix_config(config)
    channel.mix_words([log_rows, count])
    return channel


def prove(trace: ng.Array, config: pcs.Config) -> pcs.Proof:
    """The config's ``log_blowup`` is 1, so that the committed extension serves the constraints."""
    count, rows = trace.shape
    channel = new_channel(config, rows.bit_length() - 1, count)
    prover = pcs.Prover(config, channel)
    prover.commit(trace)
    powers = uploaded(weights(channel.draw_element(), count))
    coefficients = ng.circle.interpolate(composition(prover.extensions[0], powers))
    # It is twice as long as a column, so it goes as low + vanishing * high.
    prover.commit([coefficients[:, :rows], coefficients[:, rows:]], coefficients=True)
    z = channel.draw_point()
    return prover.prove([[[z]] * count, [[z]] * 8])


def verify(proof: pcs.Proof, log_rows: int, count: int, config: pcs.Config) -> None:
    """Raises ``VerificationError``. It needs no GPU."""
    if len(proof.commitments) != 2:
        raise pcs.VerificationError("the proof is not one of two trees")
    channel = new_channel(config, log_rows, count)
    verifier = pcs.Verifier(config, channel)
    verifier.commit(proof.commitments[0], [log_rows] * count)
    powers = weights(channel.draw_element(), count)
    verifier.commit(proof.commitments[1], [log_rows] * 8)
    z = channel.draw_point()
    verifier.verify([[[z]] * count, [[z]] * 8], proof)

    row, parts = ([value for (value,) in tree] for tree in proof.sampled_values)
    squares = [pcs.multiply(value, value) for value in row]
    errors = map(pcs.subtract, row[2:], map(pcs.add, squares, squares[1:]))
    vanishing = z[0]
    for _ in range(log_rows - 1):
        vanishing = pcs.subtract(pcs.multiply(pcs.add(vanishing, vanishing), vanishing), ONE)
    quotient = pcs.add(dot(BASIS, parts[:4]), pcs.multiply(vanishing, dot(BASIS, parts[4:])))
    if dot(powers[2:], errors) != pcs.multiply(vanishing, quotient):
        raise pcs.VerificationError("the constraints do not hold")


def dot(factors: Any, values: Any) -> Any:
    total = ZERO
    for factor, value in zip(factors, values, strict=True):
        total = pcs.add(total, pcs.multiply(factor, value))
    return total


def new_trace(log_rows: int, count: int) -> ng.Array:
    trace = ng.empty((count, 1 << log_rows), "uint32")
    ng.launch(fill_trace, -(-trace.shape[1] // THREADS), THREADS, trace)
    return trace


def main(log_rows: int = 18, count: int = 100, config: pcs.Config | None = None) -> None:
    config, trace = config or pcs.Config(), new_trace(log_rows, count)
    text = prove(trace, config).to_json()
    verify(pcs.Proof.from_json(text), log_rows, count, config)
    print(f"{count} columns of 2^{log_rows} rows are proved in {len(text):,} bytes, and verified.")

    trace[count // 2, 3] ^= 1
    try:
        verify(prove(trace, config), log_rows, count, config)
    except pcs.VerificationError as error:
        print(f"With one word of the trace changed, {error}.")
    else:
        raise AssertionError("a wrong trace was accepted")


if __name__ == "__main__":
    main()
