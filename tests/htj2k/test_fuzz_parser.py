"""Damaged streams give an error or tables that keep their promises, and no access out of bounds.

NUMBAGPU_FUZZ_ROUNDS lengthens the run, and NUMBAGPU_FUZZ_SEED varies it.
"""

import collections
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from numbagpu.htj2k import DecodeError, set_limits
from numbagpu.htj2k.codestream.state import STATE, byte, state_at
from tests.htj2k.streams import (
    BYPASS,
    HT,
    MIXED,
    RESTART,
    Coding,
    container,
    example,
    part1_content,
    segment,
)
from tests.htj2k.test_parsing import GREY, Parsed, check_promises, varied
from tests.htj2k.test_parsing_headers import MAP, PALETTE, colour, definitions
from tests.htj2k.test_parsing_packets import REFINED

ROUNDS = int(os.environ.get("NUMBAGPU_FUZZ_ROUNDS", "1"))
SEED = int(os.environ.get("NUMBAGPU_FUZZ_SEED", "0"))
COPIES = 200
MARKER = re.compile(rb"\xff[\x4f-\x64\x90-\x93]")


def part1(style):
    content = part1_content(style & ~(HT | MIXED), sizes=(0, 1, 2))
    return {"coding": Coding(1, (3, 3), style=style), "overrides": {}, "content": content}


def originals():
    yield example(REFINED, [2, 1], planes=8, open_ended=True)
    yield container(example(), colour(18), PALETTE, MAP, definitions((0, 0, 2), (1, 0, 1)))
    yield example(components=(GREY,) * 3, colour_transform=True, sop=True, eph=True)
    small = varied(size=(19, 14), tile=(16, 16), main_extra=segment(0x5E, b"\1\0\3"))
    changes = {None: [(0, 0, 2, 2, 3, 4), (0, 0, 3, 33, 4, 1)], 1: [(0, 0, 3, 33, 4, 3)]}
    for options in (
        {"changes": changes, "declare_parts": False},
        *(part1(style) for style in (0, BYPASS, RESTART, HT | MIXED)),
        {"packed": "PPM", "order": 3, "eph": True},
        {"packed": "PPT", "order": 4, "sop": True},
        {"coding": Coding(3, (2, 2), reversible=False), "steps": b"\x21\xd1\x23", "order": 0},
    ):
        yield bytes(varied(small, **options))


def damaged(stream, markers, chance):
    data = bytearray(stream)
    for _ in range(chance.choice([1, 1, 1, 2, 5])):
        near_marker = chance.choice(markers) + chance.randrange(14)
        at = chance.choice([near_marker, chance.randrange(90), chance.randrange(len(stream))])
        at, span, kind = at % len(data), chance.randint(1, 8), chance.randrange(10)
        if kind < 4:
            data[at] ^= 1 << chance.randrange(8)
        elif kind < 6:
            data[at] = chance.choice([0, 1, 2, 0x7F, 0x80, 0xFF])
        elif kind == 6:
            data[at : at + span] = chance.choice([b"\0", b"\xff"]) * span
        elif kind == 7:
            start = chance.choice(markers)  # A whole segment, somewhere that it does not belong.
            size = 2 + int.from_bytes(stream[start + 2 : start + 4], "big")
            at = chance.choice(markers)
            data[at:at] = stream[start : start + size]
        else:
            del data[at + 1 : at + 1 + span if kind == 8 else None]
    return bytes(data)


def fuzz():
    set_limits(pixels=1 << 14, samples=1 << 16)  # So that checking every word is quick.
    chance, outcomes = random.Random(SEED), collections.Counter()
    for stream in list(originals()) * ROUNDS:
        markers = [match.start() for match in MARKER.finditer(stream)]
        for options in ({}, {"reduce": 1}, {"regions": [(1, 2, 3, 4)] * (COPIES + 1)}):
            parsed = Parsed(
                *(damaged(stream, markers, chance) for _ in range(COPIES)), stream, **options
            )
            check_promises(parsed)
            assert not isinstance(parsed.errors.get(COPIES), DecodeError)
            for error in parsed.errors.values():
                assert isinstance(error, DecodeError) or (options and type(error) is ValueError)
                outcomes[type(error).__name__] += 1
            outcomes["tables"] += COPIES + 1 - len(parsed.errors)
    return outcomes


@numba.njit
def _probe(address, position, row):
    state = state_at(address, 1, row)
    state.data, state.length = address, 8
    return byte(state, position)


def check_that_the_checks_are_on():
    state = np.zeros(2, STATE)
    _probe(state.ctypes.data, 7, 0)
    for position, row in [(8, 0), (-1, 0), (0, 1), (0, -1)]:
        with pytest.raises(IndexError):
            _probe(state.ctypes.data, position, row)


def test_with_bounds_checks():
    result = subprocess.run(
        [sys.executable, "-m", __name__],
        cwd=Path(__file__).resolve().parents[2],
        env={**os.environ, "NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
        timeout=600 + 30 * ROUNDS,
    )
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    check_that_the_checks_are_on()
    counts = fuzz()
    print(dict(counts))
    assert min(counts[name] for name in ("tables", "DecodeError", "UnsupportedError")) > 20
