"""The prover's side of the protocol. A subclass does the work on the columns."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from numbagpu.core.pcs import arguments, fri, quotients, shapes
from numbagpu.core.pcs.channel import Channel, nonce_of, work_seed
from numbagpu.core.pcs.config import Config
from numbagpu.core.pcs.merkle import BaseTree, Indices, Words, hashes_of, witness_nodes
from numbagpu.core.pcs.proof import FriLayer, Proof


class Layers(Protocol):
    """FRI's committed layers. ``last`` is a row for each of the last layer's first elements."""

    roots: list[bytes]
    last: Words

    def elements(self, layers: Indices, positions: Indices) -> Any:
        """Request a row of four words for each pair of a layer and a position."""

    def nodes(self, layers: Indices, numbers: Indices) -> Any:
        """Request a row of eight words for each pair of a layer and a node."""


class BaseProver(abc.ABC):
    """What the GPU's prover and the reference's share."""

    def __init__(self, config: Config, channel: Channel) -> None:
        self.config = arguments.instance("config", config, Config)
        self.channel = arguments.instance("channel", channel, Channel)
        self.extensions: list[Any] = []
        self._trees: list[BaseTree] = []
        self._coefficients: list[Any] = []

    def __reduce__(self) -> NoReturn:
        """Refuse, as its trees do."""
        raise TypeError(
            "a Prover cannot be copied or pickled; send its Proof, or commit to the columns again"
        )

    def commit(self, columns: Any, coefficients: bool = False, *, stream: Any = None) -> bytes:
        """Extend some columns, build their tree, and mix its root. It waits for the root.

        The columns are read once, and may be reused afterwards.

        Parameters
        ----------
        columns : array or list of arrays
            uint32 or int32 words in storage order, with any strides. An array has shape
            (count, 2^n) or is one column, and n may differ from array to array.
        coefficients : bool, default False
            Whether the columns are polynomials' coefficients, and not their values.
        stream : stream, optional
            Where the work is queued, by default on the first array's stream.

        Returns
        -------
        bytes
            The root. The extended columns are appended to ``extensions``.

        Raises
        ------
        TypeError
            If an array is in the wrong memory or has the wrong dtype.
        ValueError
            If a length is no power of two, or does not suit the config or the earlier trees.

        Examples
        --------
        >>> prover = ng.circle.pcs.Prover(ng.circle.pcs.Config(), ng.circle.pcs.Channel())
        >>> columns = [ng.to_device(np.uint32([1, 2, 3, 4])), ng.to_device(np.uint32([5, 6]))]
        >>> prover.commit(columns)[:4].hex(), [x.shape for x in prover.extensions[0]]
        ('868111a6', [(8,), (4,)])
        """
        if not isinstance(coefficients, bool | np.bool_):
            raise TypeError("coefficients must be True or False; pass a stream as stream=")
        arrays, log_sizes = arguments.arrays_of(columns, self._adopt)
        shape = shapes.next_tree(self.config, [tree._shape for tree in self._trees], log_sizes)
        kept, extensions, tree = self._extend(arrays, bool(coefficients), shape, stream)
        self.channel.mix_root(tree.root)
        self._coefficients.append(kept)
        self._trees.append(tree)
        self.extensions.append(extensions if arguments.is_list(columns) else extensions[0])
        return tree.root

    def prove(self, points: Any, *, stream: Any = None) -> Proof:
        """Evaluate the committed columns at some points, and prove the values.

        A column that is shorter than the longest by a factor of 2^k is evaluated at 2^k times the
        point, so that one point and its shifts serve all sizes. A call that raises leaves the
        channel as it was.

        Parameters
        ----------
        points : list of list of list of points
            ``points[tree][column]`` lists that column's points, and may be empty. They come from
            ``Channel.draw_point`` and ``shift``.
        stream : stream, optional
            Where the work is queued, by default on the stream of the last commitment.

        Returns
        -------
        Proof
            Its ``sampled_values`` are nested as ``points`` is.

        Raises
        ------
        ValueError
            If there is not a list for each column, a point is not on the circle, or the last tree
            is empty or too low for the config.

        Examples
        --------
        >>> pcs = ng.circle.pcs
        >>> prover = pcs.Prover(pcs.Config(pow_bits=4), pcs.Channel())
        >>> root = prover.commit(ng.full((2, 8), 7, dtype="uint32"))
        >>> z = prover.channel.draw_point()
        >>> prover.prove([[[z], [pcs.shift(z, -1, 3), z]]]).sampled_values
        [[[(7, 0, 0, 0)], [(7, 0, 0, 0), (7, 0, 0, 0)]]]
        """
        sampling = shapes.sampling_of(self.config, [tree._shape for tree in self._trees], points)
        with self.channel._restored_on_failure():
            return self._prove(sampling, stream)

    def _prove(self, sampling: shapes.Sampling, stream: Any) -> Proof:
        config, channel, height = self.config, self.channel, sampling.height
        samples = self._sample(sampling, stream)
        channel._mix(samples.tobytes())
        fractions = quotients.fractions_of(sampling, samples, channel.draw_element())
        layers = fri.layers_of(config, height)
        committed = self._commit_layers(fractions, layers, stream)
        for root in committed.roots:  # Each draw in between is forgotten at the next mix.
            channel.mix_root(root)
        last = fri.last_coefficients(committed.last.T, config.log_last_layer + config.log_blowup)
        channel.mix_elements(last)
        nonce = nonce_of(self._grind(work_seed(channel.digest, config.pow_bits), stream))
        channel.mix_u64(nonce)
        queries = np.unique(channel.draw_queries(config.n_queries, height))
        values, witnesses, opened = self._open(queries, layers, committed, stream)

        nested = _split(_split(_elements_of(samples), sampling.counts), map(len, values))
        roots = [tree.root for tree in self._trees]
        return Proof(config, roots, nested, witnesses, values, nonce, opened, last)

    def _open(
        self, queries: Indices, layers: Sequence[fri.Layer], committed: Layers, stream: Any
    ) -> tuple[list[Any], list[list[bytes]], list[FriLayer]]:
        height, requests = layers[0].log_size, list[Any]()
        nodes = witness_nodes(queries, height)
        for tree in self._trees:
            positions = shapes.positions_in(tree._shape, queries, height)
            own = nodes if tree.height == height else witness_nodes(positions, tree.height)
            requests += tree._values(positions), tree._nodes(own)
        owners, positions = fri.witness_elements(layers, queries)
        # From the roots of the opened groups upwards, the paths are those of the queries.
        is_above = nodes < np.array([[2 << layer.log_size - layer.folds] for layer in layers])
        heaps, places = np.nonzero(is_above)
        requests += committed.elements(owners, positions), committed.nodes(heaps, nodes[places])
        *trees, elements, hashes = self._trees[-1]._fetch(requests, stream)
        opened = map(
            FriLayer,
            _split(_elements_of(elements), np.bincount(owners, minlength=len(layers)).tolist()),
            _split(hashes_of(hashes), is_above.sum(1).tolist()),
            committed.roots,
        )
        return [x.tolist() for x in trees[::2]], [*map(hashes_of, trees[1::2])], [*opened]

    @staticmethod
    @abc.abstractmethod
    def _adopt(x: Any) -> Any:
        """Refuse an array that is in the wrong memory."""

    @abc.abstractmethod
    def _extend(
        self, arrays: list[Any], are_coefficients: bool, shape: shapes.TreeShape, stream: Any
    ) -> tuple[Any, list[Any], BaseTree]:
        """Give the coefficients in any form, each array's extension, and their tree."""

    @abc.abstractmethod
    def _sample(self, sampling: shapes.Sampling, stream: Any) -> Words:
        """Give a row for each sample."""

    @abc.abstractmethod
    def _commit_layers(
        self, fractions: list[quotients.Fraction], layers: tuple[fri.Layer, ...], stream: Any
    ) -> Layers:
        """Run FRI on the quotient, with a copy of the channel."""

    @abc.abstractmethod
    def _grind(self, seed: bytes, stream: Any) -> int:
        """Give the number of the first valid candidate."""


def _elements_of(rows: Words) -> list[Any]:
    return [*zip(*rows.T.tolist(), strict=True)]


def _split(items: list[Any], counts: Iterable[int]) -> list[list[Any]]:
    return [items[a:b] for a, b in itertools.pairwise(itertools.accumulate(counts, initial=0))]
