"""A proof, and its JSON, which is that of stwo 2.2.0's ``CommitmentSchemeProof``."""

# Annotations are not postponed, since ``get_type_hints`` would evaluate them in the public module.

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.circle_rules import P
from numbagpu.core.errors import Error
from numbagpu.core.pcs.arguments import HASH_BYTES
from numbagpu.core.pcs.config import PUBLIC_MODULE, Config
from numbagpu.core.pcs.qm31 import Element

__all__ = ["FriLayer", "Proof", "VerificationError"]

_USUAL_MOST_BYTES = 16 << 20
_BYTES_PER_LIST = 16  # As in elements, which have the most lists for their length.
_DEPTH = 7  # That of the words of an inner layer's witness.
_KEY = re.compile(rb'"[a-z_]*"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b'[]{}"'))
_FRI_KEYS = {
    "log_blowup_factor": "log_blowup",
    "log_last_layer_degree_bound": "log_last_layer",
    "n_queries": "n_queries",
    "fold_step": "fold_step",
}


class VerificationError(Error, ValueError):
    """A proof is damaged, or does not prove what the verifier was told.

    Examples
    --------
    >>> try:
    ...     ng.circle.pcs.Proof.from_json("[]")
    ... except ng.circle.pcs.VerificationError:
    ...     print("refused")
    refused
    """

    __module__ = PUBLIC_MODULE


class FriLayer(NamedTuple):
    """What a proof holds of one of FRI's layers.

    Attributes
    ----------
    fri_witness : list of elements
        Those that are folded together with the queried ones.
    hash_witness : list of bytes
        The Merkle witness of them all.
    commitment : bytes
        The layer's root.

    Examples
    --------
    >>> ng.circle.pcs.FriLayer([], [], bytes(32)).hash_witness
    []
    """

    fri_witness: list[Element]
    hash_witness: list[bytes]
    commitment: bytes


@dataclasses.dataclass(frozen=True, repr=False)
class Proof:
    """A proof that committed columns have certain values. Trust none of it until it is verified.

    Attributes
    ----------
    config : Config
        What the prover used. A verifier only compares it with its own.
    commitments : list of bytes
        Each tree's root.
    sampled_values : list of list of list of elements
        The values, by tree, column and point.
    decommitments : list of list of bytes
        Each tree's Merkle witness.
    queried_values : list of list of list of int
        The words of the extended columns, by tree, column and query.
    proof_of_work : int
        The nonce.
    fri_layers : list of FriLayer
        The first layer, and then the inner ones.
    last_layer : list of elements
        The coefficients with which FRI ends, in bit-reversed order.

    Examples
    --------
    >>> pcs = ng.circle.pcs
    >>> prover = pcs.Prover(pcs.Config(pow_bits=4), pcs.Channel())
    >>> root = prover.commit(ng.full((1, 4), 7, dtype="uint32"))
    >>> proof = prover.prove([[[prover.channel.draw_point()]]])
    >>> proof.commitments == [root], proof.sampled_values
    (True, [[[(7, 0, 0, 0)]]])
    """

    config: Config
    commitments: list[bytes]
    sampled_values: list[list[list[Element]]]
    decommitments: list[list[bytes]]
    queried_values: list[list[list[int]]]
    proof_of_work: int
    fri_layers: list[FriLayer]
    last_layer: list[Element]

    def __repr__(self) -> str:
        """Leave out the megabyte of numbers."""
        return f"<Proof of {len(self.commitments)} trees, with {self.config}>"

    def to_json(self) -> str:
        """Write the proof as stwo does, byte for byte.

        Returns
        -------
        str
            JSON with no white space. Every later release of numbagpu reads it.

        Examples
        --------
        >>> pcs = ng.circle.pcs
        >>> prover = pcs.Prover(pcs.Config(pow_bits=4), pcs.Channel())
        >>> root = prover.commit(ng.ones((1, 4), dtype="uint32"))
        >>> prover.prove([[[]]]).to_json()[:23]
        '{"config":{"pow_bits":4'
        """
        return json.dumps(_written(self), separators=(",", ":"))

    @staticmethod
    def from_json(text: str | bytes, *, max_bytes: int = _USUAL_MOST_BYTES) -> "Proof":
        """Read a proof, which may come from someone whom you do not trust.

        Parameters
        ----------
        text : str or bytes
            JSON in UTF-8, 16 or 32, with any white space, order of keys or byte order mark.
        max_bytes : int, default 16 MiB
            Longer text is refused unread. So is text with far more lists than a proof so long has.

        Returns
        -------
        Proof
            It is well formed, but not yet verified.

        Raises
        ------
        VerificationError
            If the text is too long, or is not a proof.

        Examples
        --------
        >>> pcs = ng.circle.pcs
        >>> prover = pcs.Prover(pcs.Config(pow_bits=4), pcs.Channel())
        >>> root = prover.commit(ng.ones((1, 4), dtype="uint32"))
        >>> proof = prover.prove([[[]]])
        >>> pcs.Proof.from_json(proof.to_json()) == proof
        True
        """
        if not isinstance(text, str | bytes | bytearray):
            raise TypeError(f"text must be str or bytes, not {type(text).__name__}; read the file")
        if len(text) > max_bytes:
            raise VerificationError(
                f"the text has {len(text):,} bytes, over the limit of {max_bytes:,}; "
                "if a proof that large is expected, pass max_bytes"
            )
        return _read_or_refuse(lambda: _parsed(text, max(max_bytes, _USUAL_MOST_BYTES)))


FriLayer.__module__ = Proof.__module__ = PUBLIC_MODULE


def well_formed(proof: Proof) -> Proof:
    """Copy a proof that may have been changed in memory, with all the checks of ``from_json``."""
    return _read_or_refuse(lambda: _written(proof))


def _written(proof: Proof) -> dict[str, Any]:
    def elements(values: list[Element]) -> Any:
        return [[[a, b], [c, d]] for a, b, c, d in values]

    def witness(hashes: list[bytes]) -> Any:
        return {"hash_witness": [*map(list, hashes)]}

    config = proof.config
    first, *inner = (
        {"fri_witness": elements(values), "decommitment": witness(hashes), "commitment": [*root]}
        for values, hashes, root in proof.fri_layers
    )
    last = {"coeffs": elements(proof.last_layer), "log_size": config.log_last_layer}
    return {
        "config": {
            "pow_bits": config.pow_bits,
            "fri_config": {key: getattr(config, name) for key, name in _FRI_KEYS.items()},
            "lifting_log_size": config.lifting_log_size,
        },
        "commitments": [*map(list, proof.commitments)],
        "sampled_values": [[*map(elements, tree)] for tree in proof.sampled_values],
        "decommitments": [*map(witness, proof.decommitments)],
        "queried_values": proof.queried_values,
        "proof_of_work": proof.proof_of_work,
        "fri_proof": {"first_layer": first, "inner_layers": inner, "last_layer_poly": last},
    }


def _parsed(text: str | bytes | bytearray, max_bytes: int) -> Any:
    decoded = text if isinstance(text, str) else text.decode(json.detect_encoding(text))
    decoded = decoded.removeprefix("\ufeff")
    # Python's parser recurses, so the depth is measured first. No string can hide a bracket.
    brackets = _KEY.sub(b"", decoded.encode()).translate(None, _NOT_BRACKETS)
    if b'"' in brackets:
        raise ValueError("it has a string that is none of a proof's keys, or is cut short")
    if len(brackets) > 2 * (most := max_bytes // _BYTES_PER_LIST):  # Each takes time and memory.
        raise ValueError(f"it has over {most:,} lists; if that is expected, raise max_bytes")
    steps = np.frombuffer(brackets.translate(bytes.maketrans(b"[{]}", b"\1\1\xff\xff")), np.int8)
    if steps.cumsum(dtype=np.int32).max(initial=0) > _DEPTH:
        raise ValueError("it is nested more deeply than a proof")
    return json.loads(decoded, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("an object has a key twice")
    return found


def _read_or_refuse(data: Callable[[], Any]) -> Proof:
    try:
        return _read(data())
    except (ValueError, TypeError, AttributeError) as error:
        raise VerificationError(f"the proof is malformed: {error}") from None


def _read(data: Any) -> Proof:
    names = "commitments", "sampled_values", "decommitments", "queried_values", "proof_of_work"
    settings, roots, samples, witnesses, values, nonce, fri = _fields(
        data, "config", *names, "fri_proof"
    )
    first, inner, last = _fields(fri, "first_layer", "inner_layers", "last_layer_poly")
    (coefficients, log_size), config = _fields(last, "coeffs", "log_size"), _config(settings)
    if _numbers([log_size], 1 << 32) != [config.log_last_layer]:
        raise ValueError("the last layer's log_size is not that of the config")
    return Proof(
        config,
        [*map(_hash, _list(roots))],
        [[*map(_elements, _list(tree))] for tree in _list(samples)],
        [*map(_witness, _list(witnesses))],
        [[_numbers(column, P) for column in _list(tree)] for tree in _list(values)],
        _numbers([nonce], 1 << 64)[0],
        [*map(_layer, [first, *_list(inner)])],
        _elements(coefficients),
    )


def _fields(data: Any, *keys: str) -> list[Any]:
    if type(data) is not dict or data.keys() != set(keys):
        raise ValueError(f"an object with just the keys {', '.join(keys)} is missing")
    return [data[key] for key in keys]


def _list(data: Any, length: int | None = None) -> list[Any]:
    if type(data) is not list or length not in (None, len(data)):
        raise ValueError(f"a list{f' of {length} items' if length else ''} is missing")
    return data


def _numbers(data: Any, limit: int, length: int | None = None) -> list[int]:
    if not all(type(x) is int and 0 <= x < limit for x in _list(data, length)):
        raise ValueError(f"an item that should be an integer from 0 to {limit - 1} is not")
    return list(data)


def _hash(data: Any) -> bytes:
    return bytes(_numbers(data, 256, HASH_BYTES))


def _elements(data: Any) -> list[Any]:
    return [tuple(x for half in _list(v, 2) for x in _numbers(half, P, 2)) for v in _list(data)]


def _witness(data: Any) -> list[bytes]:
    return [*map(_hash, _list(*_fields(data, "hash_witness")))]


def _layer(data: Any) -> FriLayer:
    values, hashes, root = _fields(data, "fri_witness", "decommitment", "commitment")
    return FriLayer(_elements(values), _witness(hashes), _hash(root))


def _config(data: Any) -> Config:
    bits, fri, height = _fields(data, "pow_bits", "fri_config", "lifting_log_size")
    given = dict(zip(_FRI_KEYS.values(), _fields(fri, *_FRI_KEYS), strict=True), pow_bits=bits)
    given |= {} if height is None else {"lifting_log_size": height}
    _numbers([*given.values()], 1 << 32)
    return Config(**given)
