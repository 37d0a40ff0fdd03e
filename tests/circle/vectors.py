"""The outputs that stwo's scalar backend gives, and the recipes for their inputs."""

import hashlib
import json

import numpy as np
import pytest

import bench

P = 2**31 - 1
DATA = bench.DATA / "circle_fft"
CASES = json.loads((DATA / "vectors.json").read_text())["cases"] if DATA.is_dir() else []

needs_data = pytest.mark.skipif(not CASES, reason="needs the files in $NUMBAGPU_TEST_DATA")


def log_size(case):
    """Of the longer of the input and the output."""
    return case["log_n"] + case.get("log_blowup", 0)


def name_of(case):
    return "-".join(str(case[key]) for key in ("op", "log_n", "log_blowup", "input") if key in case)


def splitmix64(z):
    z = z + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return z ^ z >> np.uint64(31)


def input_of(case):
    n, kind = 2 ** case["log_n"], case["input"]
    if kind in ("zero", "max", "last"):
        words = np.full(n, P - 1 if kind == "max" else 0, np.uint32)
        words[-1] += kind == "last"
        return words
    r = splitmix64(np.uint64(case["seed"]) + np.arange(n, dtype=np.uint64))
    if kind == "extremes":
        return np.array([0, 1, P - 2, P - 1], np.uint32)[r % 4]
    return (r % P).astype(np.uint32)


def assert_matches(case, ng):
    """`ng` is numbagpu or its reference."""
    arguments = [case[key] for key in ("log_blowup", "x", "y") if key in case]
    result = getattr(ng.circle, case["op"])(ng.to_device(input_of(case)), *arguments)
    words = ng.to_host(result)
    assert words[:8].tolist() == case["head"]
    assert hashlib.sha256(words.astype("<u4").tobytes()).hexdigest() == case["sha256"]
