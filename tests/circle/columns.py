"""The sizes, contents and strategies that the circle tests share."""

import numpy as np
from hypothesis import strategies as st

import numbagpu as ng
from tests.circle.definitions import P
from tests.helpers import bits, only_these_in_ci
from tests.strategies import seeds, shapes

ORDERS = ["storage", "natural"]
WORD_DTYPES = ["uint32", "int32"]

# Each size compiles kernels of its own, so all but the sweeps keep to these without a GPU.
TINY, SMALL, MEDIUM, LONG = 1, 3, 7, 14
SHARED_SIZES = [TINY, SMALL, MEDIUM, LONG]
SIZES = only_these_in_ci([TINY, 2, SMALL, 5, MEDIUM, 10, 12, 13, LONG, 16], SHARED_SIZES)


def residues(seed=0):
    def make(shape, dtype="uint32"):
        return np.random.default_rng(seed).integers(0, P, shape, np.uint32).view(dtype)

    return make


def chosen_from(words, seed=0):
    def make(shape, dtype="uint32"):
        return np.random.default_rng(seed).choice(np.array(words, np.uint32), shape).view(dtype)

    return make


def extremes(seed=0):
    """The words at which a sum or a product is likeliest to escape its reduction."""
    return chosen_from([0, 1, P - 2, P - 1, P, P + 1, 2 * P - 1, 2 * P, 2 * P + 1], seed)


def reduced(words):
    return (words.view(np.uint32) % P).view(words.dtype)


def on_device(name, host, *arguments, **options):
    """A function of `ng.circle`, from a host array to a host array."""
    return ng.to_host(getattr(ng.circle, name)(ng.to_device(host), *arguments, **options))


def batches(log_n):
    """Shapes whose leading axes are fewer and shorter for long columns."""
    if log_n > 10:
        leading = st.sampled_from([(), (1,), (2,), (3,), (2, 1, 2)])
    else:
        leading = shapes(max_rank=3, lengths=(2, 1, 3, 5) if log_n > 4 else (2, 1, 3, 5, 33))
    return leading.map(lambda shape: (*shape, 2**log_n))


orders = st.sampled_from(ORDERS)
word_dtypes = st.sampled_from(WORD_DTYPES)
contents = st.one_of(seeds.map(residues), seeds.map(extremes), seeds.map(bits))
qm31_values = st.tuples(*[st.sampled_from([0, 1, P - 1, P]) | st.integers(0, P)] * 4)


def some_indices(count):
    return [0, count - 1, *np.random.default_rng(count).integers(count, size=20).tolist()]
