"""The pool of host threads, with compiled tasks and with Python's."""

import ctypes
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from numbagpu.jit.native.scheduler import MOST_ARGUMENTS
from numbagpu.runtime import threads


def as_task(function):
    """With Numba's convention. The result must be kept for as long as its address is used."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * (2 + MOST_ARGUMENTS))
    callback = prototype(lambda result, exception, *arguments: function(*arguments))
    return callback, ctypes.cast(callback, ctypes.c_void_p).value


@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_compiled_task_runs_once_and_reports_its_status(count):
    seen = []
    _callback, address = as_task(lambda *words: seen.append(words) or words[0] % 3 - 2)
    tasks = [(address, *range(k, k + MOST_ARGUMENTS)) for k in range(40)]
    assert threads.run_compiled(tasks, count) == [None if k % 3 == 1 else 0 for k in range(40)]
    assert sorted(seen) == [task[1:] for task in tasks]
    assert threads.run_compiled([], count) == []


def test_the_same_threads_run_both_kinds_and_the_caller_waits_for_them():
    barrier, caller, ended = threading.Barrier(3, timeout=60), threading.get_ident(), []

    def meet(*_):
        barrier.wait()
        time.sleep(0.1 * (threading.get_ident() != caller))
        ended.append(threading.current_thread().name)
        return 0

    _callback, address = as_task(meet)
    threads.map_tasks(meet, 3, 3)
    time.sleep(0.5)  # Unlike Python's, compiled tasks go only to threads that are idle already.
    started = threading.active_count()
    assert threads.run_compiled([(address,)] * 3, 3) == [0] * 3
    assert (len(ended), ended.count("numbagpu")) == (6, 4)
    assert threading.active_count() <= started


def test_many_callers_lose_no_task_and_no_thread():
    _callback, address = as_task(lambda place, *_: ctypes.memset(place, 1, 1) and 0)

    def call(number):
        marks = ctypes.create_string_buffer(5)
        places = range(ctypes.addressof(marks), ctypes.addressof(marks) + 5)
        if number % 2:
            threads.run_compiled([(address, place) for place in places], 4)
        else:
            threads.map_tasks(lambda k: ctypes.memset(places[k], 1, 1), 5, 4)
        return marks.raw

    with ThreadPoolExecutor(4) as callers:
        assert set(callers.map(call, range(2000))) == {b"\1" * 5}
    count = threads._pool._count + 1
    barrier = threading.Barrier(count, timeout=60)
    threads.map_tasks(lambda _: barrier.wait(), count, count)


def test_green_threads_leave_the_work_to_the_caller(monkeypatch):
    """gevent runs a ``Thread`` on the system thread that started it."""
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", threading.Thread.run)
    done = []
    threads.map_tasks(done.append, 5, 3)
    assert done == [0, 1, 2, 3, 4]


def test_nothing_is_held_after_the_caller_and_a_helper_both_fail():
    def fail_together():
        held, barrier = np.zeros(1), threading.Barrier(2)

        def task(_):
            barrier.wait()
            raise OSError(held.size)

        with pytest.raises(OSError):
            threads.map_tasks(task, 2, 2)
        return weakref.ref(held)

    held = fail_together()
    gc.collect()
    assert held() is None
