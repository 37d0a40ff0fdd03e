"""The commitment scheme on NumPy arrays. Only ``Prover`` and ``MerkleTree`` are not the GPU's."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.core.circle_rules import P
from numbagpu.core.pcs import arguments, fri, qm31, quotients
from numbagpu.core.pcs.channel import Channel, hash_of, is_valid_nonce, nonce_of
from numbagpu.core.pcs.config import Config
from numbagpu.core.pcs.elements import add, inverse, multiply, shift, subtract
from numbagpu.core.pcs.merkle import BaseTree, Indices, Words, verify_opening
from numbagpu.core.pcs.proof import FriLayer, Proof, VerificationError
from numbagpu.core.pcs.prover import BaseProver
from numbagpu.core.pcs.shapes import Sampling, TreeShape, lifted, tree_shape
from numbagpu.core.pcs.verifier import Verifier
from numbagpu.reference.checks import HostArray, on_host
from numbagpu.reference.circle import transforms

__all__ = [
    "Channel",
    "Config",
    "FriLayer",
    "MerkleTree",
    "Proof",
    "Prover",
    "VerificationError",
    "Verifier",
    "add",
    "inverse",
    "multiply",
    "shift",
    "subtract",
    "verify_opening",
]


class MerkleTree(BaseTree):
    """The BLAKE2s tree of some columns, hashed by ``hashlib``.

    See Also
    --------
    numbagpu.circle.pcs.MerkleTree

    Examples
    --------
    >>> ng.reference.circle.pcs.MerkleTree([]).root[:4].hex()
    '69217a30'
    """

    def __init__(self, columns: Any, height: int | None = None, *, stream: Any = None) -> None:
        arrays, log_sizes = arguments.arrays_of(columns, on_host)
        self._columns = [column.view(np.uint32) % P for column in _each_column(arrays)]
        self._shape = tree_shape(log_sizes, height)
        words = self._values(np.arange(1 << self.height))
        self._heap = _heap_of(words[np.argsort(log_sizes, kind="stable")].T)
        self.root = self._heap[1].tobytes()

    def _values(self, positions: Indices) -> Words:
        rows = [_lifted_words(column, self.height, positions) for column in self._columns]
        return np.array(rows, np.uint32).reshape(len(rows), len(positions))

    def _nodes(self, numbers: Indices) -> Words:
        return self._heap[numbers]

    def _fetch(self, requests: Sequence[Words], stream: Any) -> list[Words]:
        return list(requests)


class Prover(BaseProver):
    """Makes the same proofs as the GPU's prover, on one core.

    It tries about a million nonces a second, so lower ``pow_bits`` while you experiment.

    See Also
    --------
    numbagpu.circle.pcs.Prover

    Examples
    --------
    >>> pcs = ng.reference.circle.pcs
    >>> prover = pcs.Prover(pcs.Config(pow_bits=4), pcs.Channel())
    >>> root = prover.commit(np.full((1, 4), 7, "uint32"))
    >>> prover.prove([[[prover.channel.draw_point()]]]).sampled_values
    [[[(7, 0, 0, 0)]]]
    """

    _adopt = staticmethod(on_host)

    def _extend(
        self, arrays: list[Any], are_coefficients: bool, shape: TreeShape, stream: Any
    ) -> tuple[list[HostArray], list[HostArray], MerkleTree]:
        words = [array.view(np.uint32) for array in arrays]
        kept = [x.copy() if are_coefficients else transforms.interpolate(x) for x in words]
        extensions = [transforms.evaluate(x, self.config.log_blowup) for x in kept]
        return _each_column(kept), extensions, MerkleTree(extensions, shape.height)

    def _sample(self, sampling: Sampling, stream: Any) -> Words:
        columns, values = [*itertools.chain(*self._coefficients)], list[HostArray]()
        for c, k in zip(sampling.columns.tolist(), sampling.wanted.tolist(), strict=True):
            point = qm31.doubled(sampling.points[k], sampling.height - sampling.log_sizes[c])
            values.append(transforms.eval_at_point(columns[c], *point))
        return np.array(values, np.uint32).reshape(-1, 4)

    def _commit_layers(
        self, fractions: list[quotients.Fraction], layers: tuple[fri.Layer, ...], stream: Any
    ) -> _Layers:
        trees: list[Any] = self._trees
        columns, height = [x for tree in trees for x in tree._columns], layers[0].log_size
        positions = np.arange(1 << height)

        def column(k: int) -> HostArray:
            return _lifted_words(columns[k], height, positions)

        first = quotients.quotient_at(
            fractions, column, *transforms.domain(height).astype(np.int64)
        )
        return _Layers(first, layers, copy.copy(self.channel), 1 << self.config.log_last_layer)

    def _grind(self, seed: bytes, stream: Any) -> int:
        bits = self.config.pow_bits
        return next(k for k in itertools.count() if is_valid_nonce(seed, nonce_of(k), bits))


class _Layers:
    def __init__(
        self, values: HostArray, layers: Sequence[fri.Layer], channel: Channel, last: int
    ) -> None:
        self.roots: list[bytes] = []
        self._rows, self._heaps, height = list[Words](), list[Words](), layers[0].log_size
        for layer in layers:
            self._rows.append(rows := np.ascontiguousarray(values.T, np.uint32))
            self._heaps.append(heap := _heap_of(rows.reshape(1 << layer.height, -1)))
            self.roots.append(heap[1].tobytes())
            channel.mix_root(self.roots[-1])
            beta = channel.draw_element()
            for k in range(layer.folds):
                twiddles = transforms.twiddles(height, height - layer.log_size + k, inverse=True)
                values, beta = fri.fold(values, twiddles, beta), qm31.multiply(beta, beta)
        self.last = values.T[:last].astype(np.uint32)

    def elements(self, layers: Indices, positions: Indices) -> Words:
        return _rows_of(self._rows, layers, positions)

    def nodes(self, layers: Indices, numbers: Indices) -> Words:
        return _rows_of(self._heaps, layers, numbers)


def _rows_of(tables: list[Words], owners: Indices, rows: Indices) -> Words:
    return np.concatenate([table[rows[owners == k]] for k, table in enumerate(tables)])


def _each_column(arrays: list[HostArray]) -> list[HostArray]:
    return [column for array in arrays for column in np.atleast_2d(array)]


def _lifted_words(column: HostArray, height: int, positions: Indices) -> HostArray:
    words: HostArray = column[lifted(positions, height, len(column).bit_length() - 1)]
    return words


def _heap_of(leaves: Words) -> Words:
    """Hash each row to a leaf. Row k of the result is node k."""
    heap = [bytes(32)] * len(leaves) + [*map(hash_of, np.ascontiguousarray(leaves))]
    for k in range(len(leaves) - 1, 0, -1):
        heap[k] = hash_of(heap[2 * k] + heap[2 * k + 1])
    return np.frombuffer(b"".join(heap), np.uint32).reshape(-1, 8)
