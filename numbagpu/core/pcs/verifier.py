"""The verifier, which takes nothing from a proof on trust."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from numbagpu.core.circle_group import domain_points
from numbagpu.core.pcs import arguments, fri, merkle, qm31, quotients, shapes
from numbagpu.core.pcs.channel import Channel, is_valid_nonce, work_seed
from numbagpu.core.pcs.config import PUBLIC_MODULE, Config
from numbagpu.core.pcs.proof import FriLayer, Proof, VerificationError, well_formed
from numbagpu.core.pcs.qm31 import Element

__all__ = ["Verifier"]


class Verifier:
    """Checks a proof on the host. It needs no GPU.

    Make the same calls on it and on its channel as the prover did, in the same order.

    Parameters
    ----------
    config : Config
        The parameters that you require. Never take them from the proof.
    channel : Channel
        Into which you have mixed the config, if the prover did.

    Examples
    --------
    >>> pcs = ng.circle.pcs
    >>> config = pcs.Config(pow_bits=4)
    >>> prover, verifier = pcs.Prover(config, pcs.Channel()), pcs.Verifier(config, pcs.Channel())
    >>> verifier.commit(prover.commit(ng.to_device(np.uint32([[1, 2, 3, 4]]))), [2])
    >>> proof = prover.prove([[[prover.channel.draw_point()]]])
    >>> verifier.verify([[[verifier.channel.draw_point()]]], proof)
    """

    __module__ = PUBLIC_MODULE

    def __init__(self, config: Config, channel: Channel) -> None:
        self.config = arguments.instance("config", config, Config)
        self.channel = arguments.instance("channel", channel, Channel)
        self._roots: list[bytes] = []
        self._shapes: list[shapes.TreeShape] = []

    def commit(self, root: bytes, log_sizes: Iterable[int]) -> None:
        """Take the next tree's root, and mix it.

        Parameters
        ----------
        root : bytes
            From ``proof.commitments``, or one that you know to be right.
        log_sizes : iterable of int
            The log length of each column before the blow-up, in the prover's order.

        Raises
        ------
        ValueError
            If no tree of this config can have those columns.

        Examples
        --------
        >>> verifier = ng.circle.pcs.Verifier(ng.circle.pcs.Config(), ng.circle.pcs.Channel())
        >>> verifier.commit(bytes(32), [10, 10, 4])
        """
        root = arguments.hash_bytes("root", root)
        shape = shapes.next_tree(self.config, self._shapes, merkle.checked_sizes(log_sizes))
        self.channel.mix_root(root)
        self._roots.append(root)
        self._shapes.append(shape)

    def verify(self, points: Any, proof: Proof) -> None:
        """Check that the committed columns have ``proof.sampled_values`` at the points.

        Whether those values meet your constraints is for you to check. A call that raises leaves
        the channel as it was.

        Parameters
        ----------
        points : list of list of list of points
            By tree and column, as the prover was given them.
        proof : Proof
            From anyone.

        Raises
        ------
        VerificationError
            If the proof is not valid.
        ValueError
            If ``points`` does not suit the trees.

        Examples
        --------
        >>> pcs = ng.circle.pcs
        >>> config = pcs.Config(pow_bits=4)
        >>> prover = pcs.Prover(config, pcs.Channel())
        >>> verifier = pcs.Verifier(config, pcs.Channel())
        >>> verifier.commit(prover.commit(ng.to_device(np.uint32([[1, 2, 3, 4]]))), [2])
        >>> verifier.verify([[[]]], prover.prove([[[]]]))
        """
        sampling = shapes.sampling_of(self.config, self._shapes, points)
        proof = well_formed(arguments.instance("proof", proof, Proof))
        self._check_shape(sampling, proof)
        with self.channel._restored_on_failure():
            self._check(sampling, proof)

    def _check_shape(self, sampling: shapes.Sampling, proof: Proof) -> None:
        config, counts = self.config, [len(tree.log_sizes) for tree in self._shapes]
        samples = [len(column) for tree in proof.sampled_values for column in tree]
        layers = fri.layers_of(config, sampling.height)
        for name, found, expected in (
            ("config", proof.config, config),
            ("commitments", proof.commitments, self._roots),
            ("number of sampled columns", [*map(len, proof.sampled_values)], counts),
            ("number of samples", samples, sampling.counts),
            ("number of queried columns", [*map(len, proof.queried_values)], counts),
            ("number of decommitments", len(proof.decommitments), len(counts)),
            ("number of FRI layers", len(proof.fri_layers), len(layers)),
            ("number of last coefficients", len(proof.last_layer), 1 << config.log_last_layer),
        ):
            if found != expected:
                raise VerificationError(f"the proof and the verifier differ in their {name}")

    def _check(self, sampling: shapes.Sampling, proof: Proof) -> None:
        config, channel, height = self.config, self.channel, sampling.height
        samples = [value for tree in proof.sampled_values for column in tree for value in column]
        channel.mix_elements(samples)
        alpha, betas = channel.draw_element(), []
        for layer in proof.fri_layers:
            channel.mix_root(layer.commitment)
            betas.append(channel.draw_element())
        channel.mix_elements(proof.last_layer)
        seed = work_seed(channel.digest, config.pow_bits)
        if not is_valid_nonce(seed, proof.proof_of_work, config.pow_bits):
            raise VerificationError(
                "the proof of work is not valid: the proof was changed, or its channel was mixed "
                "with something else"
            )
        channel.mix_u64(proof.proof_of_work)
        queries = np.unique(channel.draw_queries(config.n_queries, height))

        for t, shape in enumerate(self._shapes):
            opening = proof.queried_values[t], proof.decommitments[t]
            positions = shapes.positions_in(shape, queries, height)
            merkle.check_opening(f"tree {t}", self._roots[t], shape, positions, *opening)
        words = np.array([column for tree in proof.queried_values for column in tree], np.int64)
        fractions = quotients.fractions_of(sampling, np.array(samples).reshape(-1, 4), alpha)
        values = quotients.quotient_at(
            fractions, words.__getitem__, *domain_points(height, queries)
        )

        for each in zip(fri.layers_of(config, height), proof.fri_layers, betas, strict=True):
            queries, values = _next_layer(*each, height, queries, values)
        log_size = config.log_last_layer + config.log_blowup
        if not np.array_equal(values, fri.last_values(proof.last_layer, log_size, queries)):
            raise VerificationError("FRI does not end in the polynomial that the proof gives")


def _next_layer(
    layer: fri.Layer, sent: FriLayer, beta: Element, height: int, queries: Any, known: Any
) -> tuple[Any, Any]:
    """Check a layer's opening, and give the next one's queries and its elements there."""
    name = f"FRI's layer of 2^{layer.log_size} elements"
    count = len(np.unique(queries >> layer.folds)) << layer.folds
    if len(sent.fri_witness) != count - len(queries):
        raise VerificationError(f"{name} has a witness of the wrong length")
    positions, rows = layer.opened(queries), np.empty((count, 4), np.int64)
    is_known = np.isin(positions, queries)
    rows[is_known], rows[~is_known] = known.T, np.array(sent.fri_witness).reshape(-1, 4)
    leaves = positions[:: 1 << layer.leaf_bits] >> layer.leaf_bits
    messages = rows.reshape(len(leaves), -1)
    merkle.check_leaves(name, sent.commitment, layer.height, leaves, messages, sent.hash_witness)
    values = rows.T
    for log_size in range(layer.log_size, layer.log_size - layer.folds, -1):
        even = positions[::2]
        is_circle = log_size == height
        twiddles = domain_points(height, even)[1] if is_circle else fri.line_points(log_size, even)
        values = fri.fold(values, qm31.reciprocal(twiddles), beta)
        positions, beta = even >> 1, qm31.multiply(beta, beta)
    return positions, values
