"""Merkle openings. Nodes are numbered as in a heap: the root is 1, and k has 2k and 2k + 1."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.circle_rules import MAX_LOG_SIZE, P
from numbagpu.core.pcs import arguments
from numbagpu.core.pcs.channel import hash_of
from numbagpu.core.pcs.proof import VerificationError
from numbagpu.core.pcs.shapes import TreeShape, tree_shape

__all__ = ["verify_opening"]

Indices = NDArray[np.int64]
Words = NDArray[np.uint32]
EMPTY_ROOT = hash_of(b"")


class BaseTree(abc.ABC):
    """What the GPU's trees and the reference's share.

    A *request* stands for some of a tree's words until ``_fetch`` gets many of them at once.
    """

    root: bytes
    _shape: TreeShape

    def __reduce__(self) -> NoReturn:
        """Refuse, since a copy on the GPU would read at the addresses of the original's columns."""
        raise TypeError(
            "a MerkleTree cannot be copied or pickled; keep its root, or build another from the "
            "columns"
        )

    @property
    def height(self) -> int:
        """The tree has 2^height leaves."""
        return self._shape.height

    def open(self, positions: Iterable[int]) -> tuple[Words, list[bytes]]:
        """Give the columns' words at some leaves, with the hashes that tie them to the root.

        Parameters
        ----------
        positions : iterable of int
            The leaves, in any order and with any repeats.

        Returns
        -------
        values : numpy.ndarray
            uint32, of shape (columns, positions). The columns are in the order given.
        witness : list of bytes
            The nodes that ``verify_opening`` cannot work out, from the leaves upwards.

        Raises
        ------
        ValueError
            If a position is not that of a leaf.

        Examples
        --------
        >>> tree = ng.circle.pcs.MerkleTree(ng.to_device(np.uint32([[1, 2, 3, 4], [5, 6, 7, 8]])))
        >>> values, witness = tree.open([3])
        >>> values.tolist(), len(witness)
        ([[4], [8]], 2)
        """
        leaves = _checked_positions(positions, self.height)
        requests = [self._values(leaves), self._nodes(witness_nodes(leaves, self.height))]
        values, nodes = self._fetch(requests, None)
        return values % P, hashes_of(nodes)

    @abc.abstractmethod
    def _values(self, positions: Indices) -> Any:
        """Request the lifted columns' words, as (columns, positions)."""

    @abc.abstractmethod
    def _nodes(self, numbers: Indices) -> Any:
        """Request nodes, as rows of eight words."""

    @abc.abstractmethod
    def _fetch(self, requests: Sequence[Any], stream: Any) -> list[Words]:
        """Get what was requested of this tree, or of any others."""


def _checked_positions(positions: Any, height: int) -> Indices:
    given, last = arguments.items("positions", positions, "integers"), (1 << height) - 1
    return np.array([arguments.in_range("a position", j, 0, last) for j in given], np.int64)


def hashes_of(words: Words) -> list[bytes]:
    """Turn rows of eight words into hashes."""
    return words.reshape(-1).view(f"V{arguments.HASH_BYTES}").tolist()  # type: ignore[no-any-return]


def witness_nodes(positions: Indices, height: int) -> Indices:
    """List the siblings that the leaves' paths lack, level by level from the leaves."""
    paths = (np.sort(positions) + (1 << height)) >> np.arange(height)[:, None]
    return lacking(paths, 1)[1]


def lacking(rows: Indices, bits: int) -> tuple[Indices, Indices]:
    """Find what ascending rows lack of each aligned group of 2^bits numbers that they touch.

    Each such number is given with its row, in order.
    """
    known = (rows + (np.arange(len(rows)) << 32)[:, None]).ravel()
    groups = known >> bits
    is_first = np.ones(len(known), bool)
    is_first[1:] = groups[1:] != groups[:-1]
    every = (groups[is_first, None] << bits) + np.arange(1 << bits)
    every[is_first.cumsum() - 1, known & (1 << bits) - 1] = -1
    found = every[every >= 0]
    return found >> 32, found & 0xFFFFFFFF


def check_leaves(
    name: str, root: bytes, height: int, positions: Indices, rows: Any, witness: list[bytes]
) -> None:
    """Raise unless the rows of words, one for each position, are leaves under the root."""
    known: dict[int, bytes] = {}
    for position, row in zip(positions.tolist(), np.ascontiguousarray(rows, "<u4"), strict=True):
        if known.setdefault(position + (1 << height), leaf := hash_of(row)) != leaf:
            raise VerificationError(f"{name} has different values at one position")
    level, needed = set(known), witness_nodes(positions, height).tolist()
    if len(witness) != len(needed):
        raise VerificationError(f"{name} has a witness of {len(witness)} hashes, not {len(needed)}")
    known.update(zip(needed, witness, strict=True))
    for _ in range(height):
        level = {k >> 1 for k in level}
        known.update({k: hash_of(known[2 * k] + known[2 * k + 1]) for k in level})
    if known[1] != root:
        raise VerificationError(f"the opening of {name} does not lead to its root")


def check_opening(
    name: str, root: bytes, shape: TreeShape, positions: Indices, values: Any, witness: list[bytes]
) -> None:
    """Raise unless ``values``, by column and position, are those of the tree."""
    if [*map(len, values)] != [len(positions)] * len(shape.log_sizes):
        raise VerificationError(f"{name} does not have one value for each column and position")
    if shape.log_sizes:
        rows = np.array(values)[np.argsort(shape.log_sizes, kind="stable")].T
        check_leaves(name, root, shape.height, positions, rows, witness)
    elif witness or root != EMPTY_ROOT:
        raise VerificationError(f"{name} has no columns, but has a witness or another root")


def verify_opening(
    root: bytes,
    log_sizes: Iterable[int],
    positions: Iterable[int],
    values: Any,
    witness: Iterable[bytes],
    *,
    height: int | None = None,
) -> None:
    """Check what ``MerkleTree.open`` gave. It runs on the host, and needs no GPU.

    Parameters
    ----------
    root : bytes
        The tree's root.
    log_sizes : iterable of int
        The log length of each column, in the order given.
    positions : iterable of int
        The leaves that were opened. There must be at least one.
    values, witness
        The opening.
    height : int, optional
        As the tree was given it.

    Raises
    ------
    VerificationError
        If the opening is not one of that tree.

    Examples
    --------
    >>> tree = ng.circle.pcs.MerkleTree(ng.to_device(np.uint32([[1, 2, 3, 4], [5, 6, 7, 8]])))
    >>> ng.circle.pcs.verify_opening(tree.root, [2, 2], [3], *tree.open([3]))
    """
    root, shape = arguments.hash_bytes("root", root), tree_shape(checked_sizes(log_sizes), height)
    if not len(leaves := _checked_positions(positions, shape.height)):
        raise ValueError("positions is empty, so there is nothing to check; pass at least one")
    try:
        words = [[arguments.in_range("a value", x, 0, P - 1) for x in row] for row in values]
        hashes = [arguments.hash_bytes("a hash", each) for each in witness]
    except (TypeError, ValueError) as error:
        raise VerificationError(f"the opening is malformed: {error}") from None
    check_opening("the tree", root, shape, leaves, words, hashes)


def checked_sizes(log_sizes: Any) -> list[int]:
    """Refuse what is not a list of columns' log lengths."""
    given = arguments.items("log_sizes", log_sizes, "integers, one for each column")
    return [arguments.in_range("a log size", n, 1, MAX_LOG_SIZE) for n in given]
