"""The Fiat-Shamir channel, and the proof of work that it asks for."""

from __future__ import annotations

import contextlib
import hashlib
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from numbagpu.core.circle_rules import P
from numbagpu.core.pcs import arguments, qm31
from numbagpu.core.pcs.config import MOST_QUERIES, PUBLIC_MODULE, Config
from numbagpu.core.pcs.qm31 import Element, Point

__all__ = ["Channel"]

NONCE_LOW_BITS = 20  # stwo's vector backend tries only nonces whose low word has so many.
_MOST_WORD = (1 << 32) - 1
_WORK_PREFIX = struct.pack("<I12x", 0x12345678)


def hash_of(message: Any) -> bytes:
    """Give the BLAKE2s of some bytes."""
    return hashlib.blake2s(message).digest()


class Channel:
    """Turns what a prover has sent into challenges, as stwo's ``Blake2sChannel`` does.

    A prover and a verifier each have one, and make the same calls on it in the same order.

    Attributes
    ----------
    digest : bytes
        The hash of all that has been mixed. It starts as 32 zeros.

    Examples
    --------
    >>> channel = ng.circle.pcs.Channel()
    >>> channel.mix_config(ng.circle.pcs.Config(n_queries=2, pow_bits=5))
    >>> channel.digest[:4].hex()
    '6bdf8cd1'
    """

    __module__ = PUBLIC_MODULE

    def __init__(self) -> None:
        self.digest, self._draws = bytes(arguments.HASH_BYTES), 0

    def mix_words(self, words: Iterable[int]) -> None:
        """Mix a list as a whole, which differs from mixing its words one by one.

        Parameters
        ----------
        words : iterable of int
            Each from 0 to 2^32 - 1.

        Examples
        --------
        >>> ng.circle.pcs.Channel().mix_words([1, 2, 3])
        """
        given = arguments.items("words", words, "integers")
        checked = [arguments.in_range("a word", word, 0, _MOST_WORD) for word in given]
        self._mix(struct.pack(f"<{len(checked)}I", *checked))

    def mix_u64(self, value: int) -> None:
        """Mix a number as two words, the low one first.

        Parameters
        ----------
        value : int
            From 0 to 2^64 - 1.

        Examples
        --------
        >>> ng.circle.pcs.Channel().mix_u64(2**40)
        """
        self._mix(struct.pack("<Q", arguments.in_range("value", value, 0, (1 << 64) - 1)))

    def mix_elements(self, elements: Iterable[Any]) -> None:
        """Mix a list of QM31 elements as a whole.

        Parameters
        ----------
        elements : iterable of tuple of 4 int
            The words of each.

        Examples
        --------
        >>> ng.circle.pcs.Channel().mix_elements([(1, 2, 3, 4)])
        """
        given = arguments.items("elements", elements, "elements")
        self._mix(b"".join(struct.pack("<4I", *arguments.element("an element", x)) for x in given))

    def mix_root(self, root: bytes) -> None:
        """Mix a tree's root. ``commit`` does this itself.

        Parameters
        ----------
        root : bytes
            A hash of 32 bytes.

        Examples
        --------
        >>> ng.circle.pcs.Channel().mix_root(bytes(32))
        """
        self._mix(arguments.hash_bytes("root", root))

    def mix_config(self, config: Config) -> None:
        """Mix the parameters. Do this first, so that every challenge depends on them.

        Parameters
        ----------
        config : Config
            Those of the proof.

        Examples
        --------
        >>> ng.circle.pcs.Channel().mix_config(ng.circle.pcs.Config())
        """
        arguments.instance("config", config, Config)
        fri = config.log_blowup, config.n_queries, config.log_last_layer, config.fold_step
        self.mix_words([config.pow_bits, *fri, config.lifting_log_size or 0, 0, 0])

    def draw_words(self) -> list[int]:
        """Draw eight words.

        Returns
        -------
        list of int
            Each is below 2^32.

        Examples
        --------
        >>> ng.circle.pcs.Channel().draw_words()[0]
        1508103417
        """
        drawn = hash_of(self.digest + struct.pack("<Ix", self._draws))
        self._draws += 1
        return list(struct.unpack("<8I", drawn))

    def draw_element(self) -> Element:
        """Draw an element of QM31.

        Returns
        -------
        tuple of 4 int
            Its words.

        Examples
        --------
        >>> len(ng.circle.pcs.Channel().draw_element())
        4
        """
        return self.draw_elements(1)[0]

    def draw_elements(self, k: int) -> list[Element]:
        """Draw several elements, two from each hash.

        Parameters
        ----------
        k : int
            How many.

        Returns
        -------
        list of tuple of 4 int
            Their words.

        Examples
        --------
        >>> len(ng.circle.pcs.Channel().draw_elements(3))
        3
        """
        count, elements = arguments.in_range("k", k, 0, _MOST_WORD), list[Any]()
        while len(elements) < count:
            if max(words := self.draw_words()) < 2 * P:  # Larger ones would favour 0 and 1.
                elements += (tuple(word % P for word in half) for half in (words[:4], words[4:]))
        return elements[:count]

    def draw_point(self) -> Point:
        """Draw a point of the circle over QM31.

        Returns
        -------
        tuple of 2 elements
            Its x and y.

        Examples
        --------
        >>> x, y = ng.circle.pcs.Channel().draw_point()
        >>> ng.circle.pcs.add(ng.circle.pcs.multiply(x, x), ng.circle.pcs.multiply(y, y))
        (1, 0, 0, 0)
        """
        slope = self.draw_element()
        square = qm31.multiply(slope, slope)
        factor = qm31.inverse(qm31.add(qm31.ONE, square))
        x, y = qm31.subtract(qm31.ONE, square), qm31.add(slope, slope)
        return qm31.multiply(x, factor), qm31.multiply(y, factor)

    def draw_queries(self, q: int, log_size: int) -> list[int]:
        """Draw positions.

        Parameters
        ----------
        q : int
            How many.
        log_size : int
            Each is below 2^log_size.

        Returns
        -------
        list of int
            In the order drawn, with any repeats.

        Examples
        --------
        >>> ng.circle.pcs.Channel().draw_queries(2, 4)
        [9, 6]
        """
        count = arguments.in_range("q", q, 0, MOST_QUERIES)
        mask = (1 << arguments.in_range("log_size", log_size, 0, 32)) - 1
        return [word & mask for _ in range(0, count, 8) for word in self.draw_words()][:count]

    def _mix(self, message: bytes) -> None:
        self.digest, self._draws = hash_of(self.digest + message), 0

    @contextlib.contextmanager
    def _restored_on_failure(self) -> Iterator[None]:
        state = self.digest, self._draws
        try:
            yield
        except BaseException:
            self.digest, self._draws = state
            raise


def work_seed(digest: bytes, bits: int) -> bytes:
    """Give the hash that a nonce is appended to."""
    return hash_of(_WORK_PREFIX + digest + struct.pack("<I", bits))


def is_valid_nonce(seed: bytes, nonce: int, bits: int) -> bool:
    """Tell whether the hash of a seed and a nonce begins with so many zero bits."""
    return not int.from_bytes(hash_of(seed + struct.pack("<Q", nonce)), "little") % (1 << bits)


def nonce_of(candidate: int) -> int:
    """Give the nonce that a prover tries at this place in its search."""
    high, low = divmod(candidate, 1 << NONCE_LOW_BITS)
    return high << 32 | low
