"""The compiled threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import int64

from numbagpu.htj2k.pipeline import crew
from numbagpu.htj2k.pipeline.crew import MOST_TASKS, Job
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at


@host_function
def add_slowly(address, index, a, b, c, d, e, rounds):
    if rounds < 0:
        raise ValueError("as asked")
    total = 1
    for _ in range(rounds):
        total = total * 3 % 1_000_003
    items_at(address, index + 1, int64)[index] += a + b + c + d + e + (total < 0)


def tasks_for(counts, rounds=2000):
    return [(add_slowly, counts.ctypes.data, k, k, 1, 2, 3, 4, rounds) for k in range(len(counts))]


@pytest.mark.parametrize("threads", [1, 2, 40])
def test_every_task_runs_once_whoever_calls(threads):
    def call(count):
        for _ in range(20):
            counts = np.zeros(count, np.int64)
            with Job(tasks_for(counts), threads, counts) as job:
                assert job.wait(0, 1)
                assert counts[0] == 10
            np.testing.assert_array_equal(counts, np.arange(count) + 10)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(call, [1, 37, MOST_TASKS]))


def test_a_task_that_raises_is_reported_and_an_error_in_the_block_waits_for_the_rest():
    counts = np.zeros(50, np.int64)
    tasks = [*tasks_for(counts[:1], -1), *tasks_for(counts)]
    with pytest.raises(KeyError), Job(tasks, 4, counts) as job:
        assert (job.wait(0, 1), job.wait(1, 2), job.wait(0, 2)) == (False, True, False)
        raise KeyError
    np.testing.assert_array_equal(counts, np.arange(50) + 10)
    with pytest.raises(ValueError, match="at most"):
        Job(tasks * 11, 2, counts)


def test_a_job_whose_exit_was_skipped_ends_when_it_is_dropped():
    counts = np.zeros(200, np.int64)
    Job(tasks_for(counts), 1, counts).__enter__()
    np.testing.assert_array_equal(counts, np.arange(200) + 10)
    assert not any(each.is_taken for each in crew._crews)
