"""What every emulated call passes through: one lock, counting, injected failures and faults."""

import collections
import contextlib
import dataclasses
import gc
import threading
import traceback

from tests.emulator.faults import Fault, Refusal


@dataclasses.dataclass(eq=False)
class Injection:
    function: str
    status: int | str
    skip: int
    times: float
    raised: int = 0

    def strikes(self, function):
        if function != self.function or self.raised >= self.times:
            return False
        if self.skip:
            self.skip -= 1
            return False
        self.raised += 1
        return True


class Monitor:
    def __init__(self):
        self.lock = threading.Condition(threading.RLock())
        self.calls = collections.Counter()
        self.faults = []
        self.injections = []

    @contextlib.contextmanager
    def exclusive(self):
        """Also keeps finalizers out, which cannot interrupt a call into a real library either."""
        with self.lock:
            collecting = gc.isenabled()
            gc.disable()
            try:
                yield
            finally:
                if collecting:
                    gc.enable()

    @contextlib.contextmanager
    def call(self, function):
        with self.exclusive(), self.recording(function):
            self.calls[function] += 1
            for injection in self.injections:
                if injection.strikes(function):
                    raise Refusal(injection.status)
            yield

    @contextlib.contextmanager
    def recording(self, function):
        """Notes a fault on its way out, since the caller may be unable to pass it on."""
        try:
            yield
        except Refusal:
            raise
        except Fault as fault:
            self.faults.append(f"{function}: {fault}")
            raise
        except BaseException:
            self.faults.append(f"{function}: {traceback.format_exc()}")
            raise
