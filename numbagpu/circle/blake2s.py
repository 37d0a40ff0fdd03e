"""BLAKE2s of RFC 7693 as device functions, for use in any ``@cuda.jit`` kernel.

The hash has 32 bytes and no key, as that of ``hashlib.blake2s``. A word holds four bytes, the first
in its lowest bits.
"""

from __future__ import annotations

from numbagpu.jit.straight_line import (
    Bool,
    Pointer,
    UInt32,
    UInt64,
    select,
    straight_line,
    unknown_constant,
)

__all__ = ["compress", "initialize"]

_IV = 0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19
_PARAMETERS = 0x01010020
_QUARTETS = ("048C", "159D", "26AE", "37BF", "05AF", "16BC", "278D", "349E")
_SCHEDULE = (
    *("0123456789ABCDEF", "EA489FD61C02B753", "B8C052FDAE367194", "7931DCBE265A40F8"),
    *("905724AFE1BC683D", "2C6A0B834D75FE19", "C51FED4A0763928B", "DB7EC13950F4862A"),
    *("6FE9B308C2D714A5", "A2847615FB9E3CD0"),
)


@straight_line
def initialize(state: Pointer[UInt32]) -> None:
    """Set the state with which every hash begins.

    Parameters
    ----------
    state : array of 8 uint32
        Contiguous. A ``cuda.local.array`` stays in registers.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(state):
    ...     ng.circle.blake2s.initialize(state)
    >>> state = ng.empty(8, "uint32")
    >>> ng.launch(kernel, 1, 1, state)
    >>> hex(state.item(0))
    '0x6b08e647'
    """
    for k, word in enumerate(_IV):
        state[k] = UInt32(word if k else word ^ _PARAMETERS)


@straight_line
def compress(state: Pointer[UInt32], block: Pointer[UInt32], count: UInt64, is_last: Bool) -> None:
    """Take 64 bytes of a message into the state. After the last block, the state is the hash.

    Parameters
    ----------
    state : array of 8 uint32
        From ``initialize`` or the last call. It is changed in place.
    block : array of 16 uint32
        Contiguous. Fill the last block with zeros. An empty message has one block.
    count : int
        The message's bytes up to the end of this block, without the filling.
    is_last : bool
        Whether no block follows.

    Examples
    --------
    >>> import hashlib
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(state, block):
    ...     ng.circle.blake2s.initialize(state)
    ...     ng.circle.blake2s.compress(state, block, 3, True)
    >>> block = ng.to_device(np.frombuffer(b"abc" + bytes(61), "uint32"))
    >>> state = ng.empty(8, "uint32")
    >>> ng.launch(kernel, 1, 1, state, block)
    >>> ng.to_host(state).tobytes() == hashlib.blake2s(b"abc").digest()
    True
    """
    before, message = [state[k] for k in range(8)], [block[k] for k in range(16)]
    v = [*before, *map(UInt32, _IV)]
    v[12] ^= UInt32(count)
    v[13] ^= UInt32(count >> 32)
    v[14] = select(is_last, v[14] ^ 0xFFFFFFFF, v[14])
    # Multiplying by it moves the additions off the pipe that the rotations and XORs fill.
    one = unknown_constant(1)
    for order in _SCHEDULE:
        words = (message[int(digit, 16)] for digit in order)
        for quartet in _QUARTETS:
            a, b, c, d = (int(digit, 16) for digit in quartet)
            for first, second in (16, 12), (8, 7):
                v[a] = v[b] * one + (v[a] * one + next(words))
                v[d] = _rotated(v[d] ^ v[a], first)
                v[c] = v[d] * one + v[c]
                v[b] = _rotated(v[b] ^ v[c], second)
    for k in range(8):
        state[k] = before[k] ^ v[k] ^ v[k + 8]


def _rotated(word: UInt32, bits: int) -> UInt32:
    return word >> bits | word << 32 - bits
