"""The soak's rig for the emulator: ``python -m bench soak --emulator``."""

import threading
import time

import numbagpu as ng
from tests.emulator import install


class Rig:
    rows = 4

    def __init__(self):
        self._emulator = install()
        self._delays = set()

    def new_stream(self):
        return self._emulator.new_stream()

    def delay(self, stream, seconds):
        """The emulator runs work as it is queued, unless a thread is stalling its stream."""
        stalled = threading.Event()

        def hold():
            with self._emulator.stall(stream):
                stalled.set()
                time.sleep(seconds)
            self._delays.discard(thread)

        thread = threading.Thread(target=hold, daemon=True)
        self._delays.add(thread)
        thread.start()
        stalled.wait()

    def used_bytes(self):
        return self._emulator.live()["allocated_bytes"]

    def settle(self):
        for thread in list(self._delays):
            thread.join()
        ng.synchronize()
        self._emulator.check()
