"""The soak itself: a warm-up, then two spells of work with a sample of the levels after each."""

from __future__ import annotations

import collections
import faulthandler
import gc
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numbagpu as ng
from bench.soak import Settings, levels
from bench.soak.cases import Case, Samples
from bench.soak.disturber import Cap, Disturber
from bench.soak.report import Outcome
from bench.soak.tally import HANDED_OVER, OUT_OF_MEMORY, Tally
from bench.soak.worker import Shared, Worker
from numbagpu.bindings import driver

if TYPE_CHECKING:
    from bench.soak.rig import Rig

PATIENCE_SECONDS: float = 60
_COMPILING_SECONDS = 600
_OVERTIME_SECONDS = 60
_EARLY_SHARE = 0.25
_EXIT_DELAY_SECONDS = 2


def _expect_progress(seconds: float) -> None:
    """Else the process ends with every thread's stack, even if the GIL is never given up."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)


def _new_stream(rig: Rig, number: int) -> Any:
    """Every fourth is a raw, non-blocking handle, for which the library has other rules."""
    return driver.create_stream() if number % 4 == 1 else rig.new_stream()


class Soak:
    def __init__(
        self,
        settings: Settings,
        rig: Rig,
        families: Mapping[str, Callable[[Samples], Iterator[Case]]],
    ) -> None:
        _expect_progress(_COMPILING_SECONDS)
        self._settings, self._began = settings, time.monotonic()
        samples, seeds = Samples(settings.seed, rig.rows), random.Random(settings.seed)
        cases = [(name, case) for name, make in families.items() for case in make(samples)]
        self._shared = shared = Shared(rig, cases, Tally(), Cap())
        rig.settle()
        self._workers = [
            Worker(shared, _new_stream(rig, k), _new_stream(rig, k + 1), seeds.getrandbits(64))
            for k in range(settings.threads)
        ]
        for worker in self._workers:
            worker.peers = [other for other in self._workers if other is not worker]
        self._disturber = Disturber(shared.tally, shared.cap, seeds.getrandbits(64))

    def run(self) -> Outcome:
        tally, seconds = self._shared.tally, self._settings.seconds
        self._warm_up()
        warm_up = time.monotonic() - self._began
        samples = [self._sample()]
        gc.freeze()  # Or each shortage of memory would walk all that Numba has made.
        began = time.monotonic()
        self._spell(_EARLY_SHARE * seconds, lambda: True)
        samples.append(self._sample())
        self._spell((1 - _EARLY_SHARE) * seconds, lambda: not self._unmet())
        elapsed = time.monotonic() - began
        samples.append(self._sample())
        faulthandler.cancel_dump_traceback_later()

        found = levels.compare(*samples) if all(samples) else []
        failures = self.failures() or [f"never happened: {what}" for what in self._unmet()]
        failures += [level.complaint() for level in found if level.has_leaked()]
        checked = collections.Counter[str]()
        for family, case in self._shared.cases:
            checked[family] += tally.checked[family, case.name]
        events = dict(sorted(tally.events.items()))
        return Outcome(warm_up, elapsed, dict(checked), events, found, failures)

    def failures(self) -> list[str]:
        return self._shared.tally.failures[:]

    def leave_work_queued(self) -> int:
        """Starts every case and waits for none. Returns how many streams are still busy."""
        _expect_progress(PATIENCE_SECONDS)
        rig, workers = self._shared.rig, self._workers
        for number, (family, case) in enumerate(self._shared.cases):
            worker = workers[number % len(workers)]
            if pending := worker.start(family, case, 0):
                worker.inbox.append(pending)
        # Some of those waited. What follows the delays has nothing to plan or pin, so it will not.
        arrays = [ng.zeros(256, "complex64", stream=worker.stream) for worker in workers]
        boxes = [ng.pinned_empty(256, "complex64") for _ in workers]
        events = [driver.create_event() for _ in workers]
        with ng.Graph() as graph:
            ng.fft.fft(arrays[0], out=arrays[0])
        for worker, x in zip(workers, arrays, strict=True):
            ng.fft.fft(x, out=x, stream=worker.stream)
        for worker in workers:
            rig.delay(worker.stream, _EXIT_DELAY_SECONDS)
        graph.launch(workers[0].stream)
        for worker, x, box, event in zip(workers, arrays, boxes, events, strict=True):
            ng.to_host(ng.fft.fft(x, out=x, stream=worker.stream), out=box, stream=worker.stream)
            driver.record_event(event, ng.raw_stream(worker.stream))
        return sum(not driver.event_is_done(event) for event in events)

    def _warm_up(self) -> None:
        worker, tally = self._workers[0], self._shared.tally
        self._shared.rig.delay(worker.stream, 0)
        for family, case in self._shared.cases:
            _expect_progress(_COMPILING_SECONDS)
            for variant in range(case.variants):
                if pending := worker.start(family, case, variant):
                    worker.check(pending, via_copy=variant == 0)
        tally.checked.clear()
        tally.events.clear()

    def _sample(self) -> dict[str, int]:
        _expect_progress(PATIENCE_SECONDS)
        try:
            return levels.sample(self._shared.rig)
        except Exception as error:
            self._shared.tally.failed("waiting for the device", error)
            return {}

    def _unmet(self) -> list[str]:
        """A soak that missed any of these has not shown what it claims to."""
        tally = self._shared.tally
        events = [*self._disturber.faults, OUT_OF_MEMORY]
        events += [HANDED_OVER] if len(self._workers) > 1 else []
        events += [event for _, case in self._shared.cases for event in case.events]
        cases = [(family, case.name) for family, case in self._shared.cases]
        unchecked = [": ".join(case) for case in cases if not tally.checked[case]]
        return unchecked + [event for event in events if not tally.events[event]]

    def _spell(self, seconds: float, is_complete: Callable[[], bool]) -> None:
        stop, tally = threading.Event(), self._shared.tally
        actors: list[Worker | Disturber] = [*self._workers, self._disturber]

        def act(actor: Worker | Disturber) -> None:
            try:
                while not (stop.is_set() or tally.is_hopeless()):
                    actor.step()
            except BaseException as error:
                tally.failed("the soak itself", error)
                stop.set()

        threads = [
            threading.Thread(target=act, args=(actor,), name=f"soak-{number}", daemon=True)
            for number, actor in enumerate(actors)
        ]
        deadline, seen = time.monotonic() + seconds, [actor.steps for actor in actors]
        _expect_progress(PATIENCE_SECONDS)
        for thread in threads:
            thread.start()
        while not (stop.wait(0.05) or tally.is_hopeless()):
            late = time.monotonic() - deadline
            if late > _OVERTIME_SECONDS or (late > 0 and (tally.failures or is_complete())):
                break
            steps = [actor.steps for actor in actors]
            if all(now > before for now, before in zip(steps, seen, strict=True)):
                seen = steps
                _expect_progress(PATIENCE_SECONDS)
        stop.set()
        for thread in threads:
            thread.join()
        for worker in self._workers:
            worker.finish()
