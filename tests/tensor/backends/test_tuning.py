"""``autotune=True``: the search, and what it remembers."""

import math

import pytest

import numbagpu as ng
from numbagpu.tensor.backends import tuning
from tests.helpers import Layout, assert_identical, mirror
from tests.tensor.checking import assert_einsum, check, operands_for

EXTENTS = {"i": 17, "j": 18, "k": 8, "l": 5}
pytestmark = pytest.mark.usefixtures("libraries_take_small_work")


class TestTuning:
    SUBSCRIPTS = "lki,kjl->ji"

    @pytest.fixture(autouse=True)
    def _nothing_remembered(self, monkeypatch):
        self.disk = disk = {}
        fake = {"load": disk.get, "store": disk.__setitem__, "fingerprint": str}
        monkeypatch.setattr(tuning, "disk_cache", type("Disk", (), fake))
        self.operands = operands_for(self.SUBSCRIPTS, EXTENTS)
        self.forget()
        yield
        self.forget()

    def forget(self):
        tuning._winners.clear()
        ng.cache.clear()

    def route(self, autotune=True):
        devices = (x.device for x in self.operands)
        return ng.Contraction(self.SUBSCRIPTS, *devices, autotune=autotune).routes[0]

    def favour(self, monkeypatch, name):
        """Returns the list of the routes that get run."""
        runs, real = [], tuning.Trial.seconds

        def seconds(trial, count):
            runs.append(str(trial.route))
            real(trial, 1)
            return 0.001 if name in str(trial.route) else 0.1

        monkeypatch.setattr(tuning.Trial, "seconds", seconds)
        monkeypatch.setattr(tuning, "BUDGET_SECONDS", math.inf)
        return runs

    def test_out_is_not_disturbed(self):
        out = mirror(Layout((18, 17), "float32"))
        check(self.SUBSCRIPTS, self.operands, out, beta=2, autotune=True)
        assert len(self.disk) == 1

    @pytest.mark.emulated
    @pytest.mark.parametrize("winner", ["GETT kernel 2", "permuting", "TTGT"])
    def test_the_winner_is_used_and_remembered(self, winner, monkeypatch):
        runs = self.favour(monkeypatch, winner)
        assert winner in self.route()
        assert runs.count("cuTENSOR, DEFAULT_PATIENT kernel 0") == 1  # Clearly slow.
        check(self.SUBSCRIPTS, self.operands, autotune=True)
        self.forget()
        runs.clear()
        assert winner in self.route()
        assert self.route(autotune=False) == "cuTENSOR"
        assert not runs

    def test_a_new_library_or_a_damaged_entry_means_tuning_again(self, emulator, monkeypatch):
        runs = self.favour(monkeypatch, "TTGT")
        self.route()
        for spoil in (
            lambda: self.disk.update(dict.fromkeys(self.disk, b"no such route")),
            lambda: monkeypatch.setattr(emulator.cublas, "version", (14, 0, 0)),
        ):
            self.forget()
            runs.clear()
            spoil()
            assert "TTGT" in self.route()
            assert runs

    def test_the_search_stops_when_its_time_is_up(self, monkeypatch):
        runs = self.favour(monkeypatch, "TTGT")
        monkeypatch.setattr(tuning, "BUDGET_SECONDS", 0)
        self.route()
        assert len(set(runs)) == 2

    def test_without_memory_the_untuned_route_serves(self, monkeypatch):
        monkeypatch.setattr(tuning, "empty", lambda *_, **__: ng.empty(1 << 50, "uint8"))
        assert self.route() == "cuTENSOR"
        assert not self.disk

    def test_within_a_capture(self):
        with ng.Graph() as graph:
            result = ng.einsum(self.SUBSCRIPTS, *(x.device for x in self.operands), autotune=True)
        graph.launch()
        assert_einsum(ng.to_host(result), self.SUBSCRIPTS, [x.host for x in self.operands])

    def test_untuned_results_repeat_after_tuning(self):
        before = ng.to_host(check(self.SUBSCRIPTS, self.operands))
        self.route()
        ng.cache.clear()
        assert_identical(ng.to_host(check(self.SUBSCRIPTS, self.operands)), before)
