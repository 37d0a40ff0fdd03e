"""Shared by the tests that go through the public HTJ2K functions."""

import contextlib
import inspect
import json
import os

import numpy as np
import pytest

import bench
import numbagpu as ng
from numbagpu import htj2k

DATA = bench.DATA / "htj2k"


def _entries(folder):
    """By file, which is named relative to DATA."""
    for entry in json.loads((folder / "manifest.json").read_text()) if folder.is_dir() else []:
        name = os.path.relpath(folder / entry["file"], DATA)
        yield name, {**entry, "file": name}


# The second manifest has the values of the Part 1 streams that the first only lists.
MANIFEST = [*dict([*_entries(DATA), *_entries(bench.DATA / "jpeg2000")]).values()]

needs_data = pytest.mark.skipif(not MANIFEST, reason="needs the files in $NUMBAGPU_TEST_DATA")
on_both = pytest.mark.parametrize("device", ["cpu", "gpu"])


def sample_count(entry):
    return sum(plane["height"] * plane["width"] for plane in entry["components"])


def fetch(x):
    return x if isinstance(x, np.ndarray) else ng.to_host(x)


def place(array, device):
    return array.copy() if device == "cpu" else ng.to_device(array)


def assert_pixels(actual, expected):
    np.testing.assert_array_equal(fetch(actual), expected, strict=True)


def picture(shape, dtype="uint8", seed=0, bits=None):
    """Noise of growing strength over a ramp, so that blocks have both empty and busy quads."""
    bits = bits or 8 * np.dtype(dtype).itemsize
    rows, columns = np.indices(shape)[:2]
    strength = np.clip(columns / shape[1] - 0.3, 0, None)
    values = rows / shape[0] + strength * np.random.default_rng(seed).standard_normal(shape)
    samples = np.clip(values * 2**bits, 0, 2**bits - 1).astype(np.int64)
    return (samples - (2 ** (bits - 1) if np.dtype(dtype).kind == "i" else 0)).astype(dtype)


def if_supported(**options):
    """The last imagecodecs for Python 3.11 has no block_size, prog_order or bitspersample."""
    known = inspect.signature(pytest.importorskip("imagecodecs").htj2k_encode).parameters
    return {name: value for name, value in options.items() if name in known}


def encode(pixels, **options):
    imagecodecs = pytest.importorskip("imagecodecs")
    if unknown := options.keys() - if_supported(**options).keys():
        pytest.skip(f"this imagecodecs cannot set {', '.join(sorted(unknown))}")
    return bytes(imagecodecs.htj2k_encode(pixels, **{"planar": False, **options}))


def with_bad_block(stream):
    """A stream from ``encode``, whose last block claims a suffix longer than any can be."""
    return stream[:-4] + b"\x0f\xfe" + stream[-2:]


@contextlib.contextmanager
def limited(**changes):
    previous = htj2k.set_limits(**changes)
    try:
        yield
    finally:
        htj2k.set_limits(**previous._asdict())


@contextlib.contextmanager
def threads(count):
    previous = htj2k.set_threads(count)
    try:
        yield
    finally:
        htj2k.set_threads(previous)


def assert_same_outcomes(on_device, on_host):
    """For batches that were decoded with ``errors="return"``."""
    for expected, actual in zip(on_host, on_device, strict=True):
        if isinstance(expected, Exception):
            assert repr(actual) == repr(expected)
        else:
            assert_pixels(actual, expected)
