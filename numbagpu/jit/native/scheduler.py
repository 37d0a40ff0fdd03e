"""Where the pool's threads sleep, and how they run compiled tasks without ever taking the GIL.

Each thread has a mailbox of two words: its state, and a lock that it sleeps on. Whoever changes the
state from IDLE releases that lock. Any state but those named here is the address of a job.

A job is rows of ``ROW_WORDS``. The first holds the number of tasks that have been claimed, that of
the threads that have left, and that of all the tasks. Each other row is a task: a function with
Numba's calling convention, its status, room for its result and its exception, and its arguments.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

from numbagpu.jit.native import machine_code, trampoline

BUSY, IDLE, REVOKED, PYTHON = range(4)
MAILBOX_WORDS = 8  # A cache line.
ROW_WORDS = 16
MOST_ARGUMENTS = ROW_WORDS - 4
SUCCESSES = (0, -2)  # Numba's statuses for a value and for None.

_WORDS = ", ".join(["i64"] * MOST_ARGUMENTS)
_NUMBERS = range(ROW_WORDS - MOST_ARGUMENTS, ROW_WORDS)
_UNPACK = "\n".join(f"%word{k} = extractvalue [{ROW_WORDS} x i64] %words, {k}" for k in _NUMBERS)
_ARGUMENTS = ", ".join(f"i64 %word{k}" for k in _NUMBERS)

_MODULE = f"""
declare i32 @PyThread_acquire_lock(i64, i32)
declare void @PyThread_release_lock(i64)

define internal i1 @replace(i64* %word, i64 %expected, i64 %new) {{
  %outcome = cmpxchg i64* %word, i64 %expected, i64 %new seq_cst seq_cst
  %is_replaced = extractvalue {{i64, i1}} %outcome, 1
  ret i1 %is_replaced
}}

define internal void @work([{ROW_WORDS} x i64]* %job) {{
start:
  %claimed = getelementptr [{ROW_WORDS} x i64], [{ROW_WORDS} x i64]* %job, i64 0, i64 0
  %count_at = getelementptr i64, i64* %claimed, i64 2
  %count = load i64, i64* %count_at
  br label %claim
claim:
  %task = atomicrmw add i64* %claimed, i64 1 seq_cst
  %is_left = icmp slt i64 %task, %count
  br i1 %is_left, label %call, label %done
call:
  %number = add i64 %task, 1
  %row = getelementptr [{ROW_WORDS} x i64], [{ROW_WORDS} x i64]* %job, i64 %number
  %words = load [{ROW_WORDS} x i64], [{ROW_WORDS} x i64]* %row
  {_UNPACK}
  %code = extractvalue [{ROW_WORDS} x i64] %words, 0
  %function = inttoptr i64 %code to i32 (i64*, i64*, {_WORDS})*
  %status_at = getelementptr [{ROW_WORDS} x i64], [{ROW_WORDS} x i64]* %row, i64 0, i64 1
  %result = getelementptr i64, i64* %status_at, i64 1
  %exception = getelementptr i64, i64* %status_at, i64 2
  %status = call i32 %function(i64* %result, i64* %exception, {_ARGUMENTS})
  %wide = sext i32 %status to i64
  store i64 %wide, i64* %status_at
  br label %claim
done:
  ret void
}}

define i32 @serve(i64* %mailbox) {{
start:
  %lock_at = getelementptr i64, i64* %mailbox, i64 1
  %lock = load i64, i64* %lock_at
  br label %sleep
sleep:
  %has_lock = call i32 @PyThread_acquire_lock(i64 %lock, i32 1)
  br label %look
look:
  %state = load atomic i64, i64* %mailbox seq_cst, align 8
  %is_revoked = icmp eq i64 %state, {REVOKED}
  %next = select i1 %is_revoked, i64 {IDLE}, i64 {BUSY}
  %is_taken = call i1 @replace(i64* %mailbox, i64 %state, i64 %next)
  br i1 %is_taken, label %choose, label %look
choose:
  switch i64 %state, label %help [i64 {REVOKED}, label %sleep i64 {PYTHON}, label %python]
help:
  %job = inttoptr i64 %state to [{ROW_WORDS} x i64]*
  call void @work([{ROW_WORDS} x i64]* %job)
  store atomic i64 {IDLE}, i64* %mailbox seq_cst, align 8
  %left = getelementptr [{ROW_WORDS} x i64], [{ROW_WORDS} x i64]* %job, i64 0, i64 1
  %before = atomicrmw add i64* %left, i64 1 seq_cst
  br label %sleep
python:
  ret i32 0
}}

define i32 @post(i64* %first, i64* %end, i64 %wanted, i64 %job) {{
start:
  br label %loop
loop:
  %mailbox = phi i64* [%first, %start], [%following, %step]
  %posted = phi i64 [0, %start], [%sum, %step]
  %is_within = icmp ult i64* %mailbox, %end
  %is_short = icmp slt i64 %posted, %wanted
  %is_more = and i1 %is_within, %is_short
  br i1 %is_more, label %try, label %done
try:
  ; A thread whose job was revoked is waking already.
  %was_waking = call i1 @replace(i64* %mailbox, i64 {REVOKED}, i64 %job)
  br i1 %was_waking, label %step, label %try_idle
try_idle:
  %was_idle = call i1 @replace(i64* %mailbox, i64 {IDLE}, i64 %job)
  br i1 %was_idle, label %wake, label %step
wake:
  %lock_at = getelementptr i64, i64* %mailbox, i64 1
  %lock = load i64, i64* %lock_at
  call void @PyThread_release_lock(i64 %lock)
  br label %step
step:
  %added = phi i64 [1, %try], [0, %try_idle], [1, %wake]
  %sum = add i64 %posted, %added
  %following = getelementptr i64, i64* %mailbox, i64 {MAILBOX_WORDS}
  br label %loop
done:
  %count = trunc i64 %posted to i32
  ret i32 %count
}}

define i32 @run(i64* %first, i64* %end, i64 %wanted, i64 %address) {{
start:
  %count = call i32 @post(i64* %first, i64* %end, i64 %wanted, i64 %address)
  %posted = zext i32 %count to i64
  %job = inttoptr i64 %address to [{ROW_WORDS} x i64]*
  %left = getelementptr [{ROW_WORDS} x i64], [{ROW_WORDS} x i64]* %job, i64 0, i64 1
  call void @work([{ROW_WORDS} x i64]* %job)
  br label %loop
loop:
  %mailbox = phi i64* [%first, %start], [%following, %revoke]
  %helpers = phi i64 [%posted, %start], [%fewer, %revoke]
  %is_within = icmp ult i64* %mailbox, %end
  br i1 %is_within, label %revoke, label %wait
revoke:
  %is_revoked = call i1 @replace(i64* %mailbox, i64 %address, i64 {REVOKED})
  %one = zext i1 %is_revoked to i64
  %fewer = sub i64 %helpers, %one
  %following = getelementptr i64, i64* %mailbox, i64 {MAILBOX_WORDS}
  br label %loop
wait:
  %gone = load atomic i64, i64* %left seq_cst, align 8
  %is_over = icmp eq i64 %gone, %helpers
  br i1 %is_over, label %done, label %wait
done:
  ret i32 0
}}
"""


class Scheduler(NamedTuple):
    """Its functions take addresses. The two that wait release the GIL.

    ``serve(mailbox)`` sleeps and helps with jobs, until the mailbox says PYTHON.
    ``post(first, end, wanted, state)`` gives a state to so many idle mailboxes in a range.
    ``run(first, end, wanted, job)`` posts a job, works on it, and waits for those who came to help.
    """

    serve: Callable[[int], int]
    post: Callable[[int, int, int, int], int]
    run: Callable[[int, int, int, int], int]


@functools.cache
def scheduler() -> Scheduler:
    serve, post, run = machine_code.addresses_of(_MODULE, *Scheduler._fields)
    with_gil = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 4)
    return Scheduler(trampoline.function_at(serve), with_gil(post), trampoline.function_at(run))


def held_lock() -> int:
    """The address of a new lock for a mailbox."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(("PyThread_acquire_lock", ctypes.pythonapi))(lock := allocate(), 1)
    return int(lock)
