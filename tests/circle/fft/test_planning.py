"""Tiles, passes and twiddle tables, on cards and under loads unlike the one at hand."""

import collections
import concurrent.futures
import itertools

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.circle import sampling
from numbagpu.circle.fft import stages, tiling
from numbagpu.circle.fft.passes import Pass
from numbagpu.reference import circle as reference
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.memory.workspaces import Workspaces
from tests.circle.columns import LONG, MEDIUM, ORDERS, residues
from tests.helpers import Layout, assert_identical, bits, mirror, on_gpu

Card = collections.namedtuple("Card", "shared_bytes multiprocessors")
CARDS = {
    "Volta at its default": Card(48 << 10, 80),
    "Turing": Card(64 << 10, 40),
    "Ada": Card(99 << 10, 128),
    "Hopper": Card(227 << 10, 132),
}


def specs(log_n, natural, words, card):
    for each in tiling.split_layers(log_n, log_n, natural, words, card):
        step = Pass(each, log_n, log_n, True, False, natural and not each.layers.start)
        yield step.specialization(is_first=True, stores_coefficients=False)


def conflicts(stage, weights):
    """Whether two lanes that are served together meet in a bank of shared memory."""
    vector = stages.vector_of(stage, weights, stages.VECTOR_BITS)
    assert all(weights[bit] % 2 ** len(vector) == 0 for bit in weights if bit not in vector)
    together = (*vector, *stage.threads)[:5]
    banks = {sum(words) % 32 for words in itertools.product(*[(0, weights[b]) for b in together])}
    return len(banks) < 32


@pytest.mark.parametrize("natural", [False, True])
@pytest.mark.parametrize("card", CARDS)
def test_every_plan_fits_its_card_and_has_no_bank_conflict(card, natural):
    for log_n, words in itertools.product(range(1, 31), (1 << 14, 1 << 30)):
        layers = []
        for spec in specs(log_n, natural, max(words, 1 << log_n), CARDS[card]):
            assert spec.shared_bytes() <= CARDS[card].shared_bytes
            assert 32 <= spec.threads <= 1024
            layers += [layer for stage in spec.stages() for layer in stage.layers]
            for pair in itertools.pairwise(spec.stages()):
                weights = stages.exchange_weights(*pair)
                ordered = sorted(weights.values())
                assert all(sum(ordered[:k]) < weight for k, weight in enumerate(ordered))
                assert not any(conflicts(stage, weights) for stage in pair)
        assert layers == list(range(log_n))


def test_up_to_24_layers_cross_device_memory_twice():
    passes = [len(tiling.split_layers(n, n, False, 1 << 28, CARDS["Hopper"])) for n in range(1, 31)]
    assert passes == [1] * 14 + [2] * 10 + [3] * 6


@pytest.fixture
def pretend(monkeypatch):
    """Plans as for another card."""

    def change(**attributes):
        for name, value in attributes.items():
            monkeypatch.setattr(current_device(), name, value)
        ng.cache.clear()

    yield change
    ng.cache.clear()


def check_transforms(log_n, order, columns=3):
    values = bits(log_n)((columns, 1 << log_n), "uint32")
    coefficients = reference.interpolate(values, order=order)
    extension = reference.evaluate(coefficients, 1, order=order)
    x, kept = ng.to_device(values), ng.empty(values.shape, "uint32")
    assert_identical(ng.to_host(ng.circle.lde(x, 1, coefficients_out=kept, order=order)), extension)
    assert_identical(ng.to_host(kept), coefficients)
    assert_identical(ng.to_host(ng.circle.interpolate(x, out=x, order=order)), coefficients)
    assert_identical(ng.to_host(ng.circle.evaluate(x, 1, order=order)), extension)


@pytest.mark.parametrize(
    ("log_n", "order"),
    [
        (MEDIUM, "storage"),
        (12, "natural"),
        *(on_gpu(n, order) for n in (1, 2, 3, 4, 5, 6, 9, 11, 13, 15, 17, 19) for order in ORDERS),
    ],
)
def test_the_large_tiles_of_a_busy_card(log_n, order, pretend):
    pretend(multiprocessors=1)
    check_transforms(log_n, order, columns=1 + (1 << max(14 - log_n, 0)))


@pytest.mark.parametrize("order", ["storage", on_gpu("natural")])
def test_three_passes_on_a_card_with_little_shared_memory(order, pretend):
    pretend(shared_bytes=8 << 10)
    assert len(tiling.split_layers(17, 17, order == "natural", 1 << 17, Card(8 << 10, 99))) == 3
    check_transforms(17, order, columns=1)


@pytest.mark.parametrize(("log_n", "row_bits"), [(14, 4), (16, 6)])
def test_the_long_chunks_of_eval_at_point_on_a_busy_card(log_n, row_bits, pretend):
    pretend(multiprocessors=1)
    points = residues()((2, 4, 4))
    host = bits()((4, 1 << log_n), "uint32")
    host[0] = 2**32 - 1
    x = ng.to_device(host)
    assert sampling._split(x._layout.view, log_n, 16, 1).row_bits == row_bits
    result = ng.circle.eval_at_point(x, *points)
    assert_identical(ng.to_host(result), reference.eval_at_point(host, *points))


def test_a_blow_up_over_its_input_takes_scratch_of_the_input_only(monkeypatch):
    n, requests, get = 1 << 15, [], Workspaces.get
    monkeypatch.setattr(
        Workspaces, "get", lambda own, size, stream: requests.append(size) or get(own, size, stream)
    )
    buffer = mirror(Layout((1, 4 * n), "uint32"), residues())
    expected = reference.evaluate(buffer.host[:, :n], 2)
    ng.circle.evaluate(buffer.device[:, :n], 2, out=buffer.device)
    assert requests == [4 * n]
    assert_identical(buffer.written(), expected)


def test_both_results_of_an_extension_in_one_buffer():
    n = 1 << LONG
    buffer = mirror(Layout((3, 3 * n), "uint32"), residues())
    values = buffer.host[:, :n].copy()
    x = buffer.device
    ng.circle.lde(x[:, :n], 1, out=x[:, n:], coefficients_out=x[:, :n])
    assert_identical(
        buffer.written(), np.hstack([reference.interpolate(values), reference.lde(values, 1)])
    )


@pytest.mark.usefixtures("prompt_release")
def test_twiddles_are_cached_within_the_budget():
    x = ng.to_device(residues()(1 << MEDIUM))
    expected = reference.evaluate(ng.to_host(x))
    ng.cache.clear()
    before = ng.cache.stats()
    for _ in range(3):
        ng.circle.evaluate(x)
    stats = ng.cache.stats()
    assert (stats.entries, stats.retained_bytes, stats.misses - before.misses) == (1, 128 << 10, 1)
    ng.cache.resize(stats.max_entries, 1000)
    try:
        assert_identical(ng.to_host(ng.circle.evaluate(x)), expected)
        assert ng.cache.stats().retained_bytes == 0
    finally:
        ng.cache.resize(stats.max_entries, stats.max_bytes)


@pytest.mark.parametrize(("budget", "rebuilt"), [(256 << 10, 1), (512 << 10, 0)])
@pytest.mark.usefixtures("prompt_release")
def test_the_tables_of_one_call_do_not_evict_each_other(budget, rebuilt):
    """They take 128 and 256 KiB, and a third table of 8 bytes stands for other plans."""
    x, bounds = ng.zeros(1 << 16, "uint32"), ng.cache.stats()
    plan_cache.cache.discard(lambda _: True)  # Unlike clear, it forgets tables that are in use.
    ng.cache.resize(bounds.max_entries, budget)
    try:
        ng.circle.evaluate(x[:2])
        ng.circle.lde(x, 1)
        misses = ng.cache.stats().misses
        ng.circle.lde(x, 1)
        ng.circle.evaluate(x[:2])
        stats = ng.cache.stats()
    finally:
        ng.cache.resize(bounds.max_entries, bounds.max_bytes)
    assert (stats.misses - misses, stats.evictions - bounds.evictions) == (rebuilt, 0)


def test_the_default_budget_has_room_beside_both_tables_for_2_to_the_28():
    assert plan_cache.DEFAULT_BYTES > 2 * (2 << 28)


def test_an_evicted_table_outlives_its_queued_work(new_stream, stall):
    host, stream = residues()(1 << MEDIUM), new_stream(blocking=False)
    x = ng.to_device(host, stream=stream)
    ng.circle.interpolate(ng.circle.evaluate(x))
    ng.cache.clear()
    ng.circle.evaluate(x)
    with stall(stream):
        result = ng.circle.evaluate(x)
        ng.cache.clear()
        ng.circle.interpolate(x)  # Its table would take the same memory, were that free.
    assert_identical(ng.to_host(result), reference.evaluate(host))


def test_threads_transform_while_tables_come_and_go(new_stream):
    def work(log_n):
        host, stream = residues(log_n)((3, 1 << log_n)), new_stream()
        x = ng.to_device(host, stream=stream)
        for _ in range(3):
            ng.circle.interpolate(ng.circle.evaluate(x), out=x)
            ng.cache.clear()
        return np.array_equal(ng.to_host(x), host)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [MEDIUM, LONG, 17, MEDIUM]))
