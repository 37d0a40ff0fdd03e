"""A short soak passes, and each kind of fault that is planted in one is reported."""

import dataclasses
import gc
import itertools
import os
import re
import shutil
import textwrap
import threading

import numba
import numpy as np
import pytest

import numbagpu as ng
from bench import RESULTS, cli, soak
from bench.harness.checks import WrongResultError
from bench.harness.environment import Environment
from bench.soak import command, damage, report
from bench.soak.tally import HANDED_OVER, OUT_OF_MEMORY, Tally
from numbagpu.bindings import driver
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.allocations import Allocation
from numbagpu.runtime.streams.events import Event

pytestmark = pytest.mark.unsanitized

OUTCOME = report.Outcome(9, 300, {"fft": 12345}, {}, [report.Level("threads", 1, 2, 3, 4)], [])
PASSED = report.Report("abc", "2000-01-02", Environment("Card", "1", "", {}), 8, 0, 8, OUTCOME)


@pytest.fixture
def rig_module(pytestconfig, _back_end):
    return (
        "tests.bench.shared_card_rig" if pytestconfig.getoption("--gpu") else "tests.bench.soak_rig"
    )


def test_a_short_soak_passes_and_exits_with_work_queued(rig_module, tmp_path, capsys):
    if rig_module == "tests.bench.soak_rig":
        arguments = ["soak", "--seconds", "1", "--seed", "5", "--output", str(tmp_path)]
        status = cli.main([*arguments, "--family", "arrays", "--family", "graphs", "--emulator"])
    else:
        settings = soak.Settings(1, 8, 5, ("arrays", "graphs"), rig_module)
        status = command.main(settings, "abc", tmp_path)
    printed = capsys.readouterr()
    assert status == 0, printed.out + printed.err
    saved = report.load(tmp_path)
    assert report.text(saved) in printed.out
    assert (saved.threads, saved.seed, saved.busy_at_exit) == (8, 5, 8)
    assert set(saved.outcome.checked) == {"arrays", "graphs"}
    assert all(saved.outcome.checked.values())
    assert {OUT_OF_MEMORY, HANDED_OVER, "pool trimmed"} <= set(saved.outcome.events)


@pytest.fixture
def rig(rig_module):
    return pytest.importorskip(rig_module).Rig()


@pytest.fixture
def soak_family(rig, monkeypatch):
    """Soaks one family in this process, and returns the outcome."""
    from bench.soak import disturber, run

    monkeypatch.setattr(disturber, "_PAUSE_SECONDS", 0.005)
    yield lambda family: run.Soak(soak.Settings(0.2, 2), rig, {"planted": family}).run()
    gc.collect()


@pytest.fixture
def soak_with(soak_family):
    """Soaks one case. ``plant(result)`` may spoil every third of its results."""
    from bench.soak import cases

    def soak_with(plant):
        calls = itertools.count()

        def double(_, x):
            result = ng.scale(x, 2)
            if threading.current_thread() is not threading.main_thread() and next(calls) % 3 == 0:
                plant(result)
            return result

        def family(sample):
            yield cases.computed("double", double, sample("float32", 4096), on_host=lambda x: 2 * x)

        return soak_family(family).failures

    return soak_with


def test_one_wrong_item_is_reported_with_its_traceback(soak_with):
    failures = soak_with(lambda result: ng.fill(result[-1:], 9))
    assert failures[0].startswith("planted: double, in ")
    assert "Traceback" in failures[0] and "WrongResultError" in failures[0]


@pytest.mark.parametrize("family", ["arrays", "transfers"])
def test_exact_operations_may_not_be_one_bit_off(_back_end, family):
    from bench.soak import cases, families

    expected = np.ones(1000, "float32")
    actual = expected.copy()
    actual.view("uint32")[-1] ^= 1
    for case in families.FAMILIES[family](cases.Samples(0, 4)):
        with pytest.raises(WrongResultError, match=case.name):
            case.check(actual, expected)


@pytest.mark.parametrize("leaves_a_trace", [False, True])
def test_a_prover_that_runs_out_of_memory_is_called_again(rig, monkeypatch, leaves_a_trace):
    from bench.soak import cases, disturber, proofs, worker

    shared = worker.Shared(rig, [], Tally(), disturber.Cap())
    prove = ng.circle.pcs.Prover.prove

    def run_out_once(prover, points):
        if shared.cap.changes:
            return prove(prover, points)
        shared.cap.lift()
        if leaves_a_trace:
            prover.channel.mix_u64(1)
        raise ng.OutOfMemoryError("planted")

    (case,) = proofs.cases(cases.Samples(0, 4))
    monkeypatch.setattr(ng.circle.pcs.Prover, "prove", run_out_once)
    thread = worker.Worker(shared, rig.new_stream(), rig.new_stream(), 0)
    thread.check(thread.start("commitments", case, 0), via_copy=False)
    rig.settle()
    assert shared.tally.events[OUT_OF_MEMORY] == 1
    assert shared.tally.checked.total() == (not leaves_a_trace)
    assert ["WrongResultError" in x for x in shared.tally.failures] == [True] * leaves_a_trace


def test_memory_is_reused_while_another_stream_has_work_on_it(soak_family):
    from bench.soak import reuse

    outcome = soak_family(reuse.cases)
    assert outcome.events[reuse.REUSED_EARLY]
    assert not outcome.failures


@pytest.mark.emulated
def test_reuse_that_does_not_wait_is_reported(soak_family, monkeypatch):
    from bench.soak import reuse

    monkeypatch.setattr(Allocation, "events_for_reuse", lambda *_: ())
    failures = soak_family(reuse.cases).failures
    assert any("WrongResultError: dropped while another" in failure for failure in failures)


def test_a_case_that_never_meets_its_hazard_is_reported(soak_family, monkeypatch):
    from bench.soak import reuse, run

    monkeypatch.setattr(run, "_OVERTIME_SECONDS", 0.2)
    monkeypatch.setattr(reuse, "_is_busy", lambda _: False)
    assert f"never happened: {reuse.REUSED_EARLY}" in soak_family(reuse.cases).failures


@pytest.fixture
def ruined_streams():
    """The HTJ2K cases that must be refused, as a family."""
    pytest.importorskip("imagecodecs")
    from bench.soak import images

    names = {fatal.name for fatal in damage.FATAL}
    return lambda samples: (case for case in images.cases(samples) if case.name in names)


@pytest.mark.xdist_group("htj2k")  # With the other tests that compile the decoder.
def test_fatal_damage_is_refused_at_the_size_that_a_card_gets(_back_end):
    imagecodecs = pytest.importorskip("imagecodecs")
    from bench.soak.cases import Samples
    from bench.soak.rig import Rig

    height = 20 + Rig.rows
    for picture in Samples(0, Rig.rows)("uint16", height, height + 9):
        stream = bytes(imagecodecs.htj2k_encode(picture >> 4))
        for fatal in damage.FATAL:
            with pytest.raises(ng.htj2k.DecodeError, match=re.escape(fatal.reason)):
                ng.htj2k.decode(fatal.inflict(stream), device="cpu")


@pytest.mark.xdist_group("htj2k")
def test_a_decoder_that_hides_damaged_blocks_is_reported(soak_family, ruined_streams, monkeypatch):
    from numbagpu.htj2k.pipeline.parts import Part

    assert not soak_family(ruined_streams).failures
    monkeypatch.setattr(Part, "damage", lambda _: {})
    failures = soak_family(ruined_streams).failures
    blamed = {failure.split(", in ")[0] for failure in failures if "gave Array" in failure}
    assert blamed == {"planted: a block with no suffix", "planted: a block with a huge exponent"}


def test_an_array_that_compiled_code_never_releases_is_reported(soak_with):
    @numba.njit
    def refuse(size):
        if size:
            raise ValueError

    @numba.njit
    def hold(array):
        refuse(array.size)
        return array[0]

    def leak(_):
        with pytest.raises(ValueError):
            hold(np.ones(1))

    leak(None)  # Compiled here, or the soak would count the compiler's objects.
    assert ["a leak", "arrays held by host code"] in [f.split(": ")[:2] for f in soak_with(leak)]


def test_leaks_are_reported(soak_with):
    kept = []

    def leak(result):
        kept.append((result, ng.pinned_empty(1, "uint8"), [[] for _ in range(6000)]))

    leaks = [failure.split(": ")[:2] for failure in soak_with(leak)]
    kept.clear()  # Later tests count the pools' bytes.
    for level in ("pool in use, bytes", "pinned pool, bytes", "Python objects"):
        assert ["a leak", level] in leaks


def test_plans_that_retire_and_are_never_destroyed_are_a_leak(soak_with, monkeypatch):
    def retire_a_plan(_):
        ng.fft.Plan((1000,), "complex64").close()
        ng.cache.clear()

    with monkeypatch.context() as patch:
        patch.setattr(plans._Usage, "is_idle", lambda _: False)
        failures = soak_with(retire_a_plan)
    ng.synchronize()  # Destroys them, as later tests count plans.
    assert any(failure.startswith("a leak: live plans") for failure in failures), failures


def test_plans_whose_events_are_slow_are_not_a_leak(rig, monkeypatch):
    """As on a card, where an event that was just recorded is not done, though all is idle."""
    from bench.soak import levels

    def is_done(event):
        return first_asked.setdefault(event, len(waits)) < len(waits)

    def wait_and_count():
        waits.append(wait())

    x = ng.zeros(1000, "complex64")
    ng.fft.fft(x, out=x)
    before = levels.sample(rig)["live plans"]
    first_asked, waits, wait = {}, [], driver.synchronize_context
    monkeypatch.setattr(driver, "synchronize_context", wait_and_count)
    monkeypatch.setattr(Event, "is_done", is_done)
    ng.fft.fft(x, out=x)
    with ng.Graph() as graph:
        ng.fft.fft(x, out=x)
    graph.launch()
    graph.cycle = graph  # So that it retires only during the sample.
    del graph
    assert levels.sample(rig)["live plans"] == before


def test_running_out_of_memory_without_a_cap_is_a_failure(soak_with):
    def run_out(_):
        raise ng.OutOfMemoryError("planted")

    assert "OutOfMemoryError: planted" in soak_with(run_out)[0]


@pytest.fixture
def soak_on(tmp_path, monkeypatch):
    """Runs the command with ``source`` for its rig's module, and returns its status."""

    def soak_on(source):
        (tmp_path / "planted_rig.py").write_text(textwrap.dedent(source))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        return command.main(soak.Settings(0.1, 2, 0, ("arrays",), "planted_rig"), "abc", tmp_path)

    return soak_on


def test_a_hang_ends_with_the_threads_stacks(soak_on, rig_module, capsys):
    status = soak_on(f"""
        import threading
        from {rig_module} import Rig
        from bench.soak import run, worker

        def stuck_for_ever(self):
            run._expect_progress(0.5)
            threading.Event().wait()

        worker.Worker.step = stuck_for_ever
    """)
    assert status == 1
    assert capsys.readouterr().err.count("in stuck_for_ever") == 2


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("print('last words', file=sys.stderr); sys.exit()", "last words"),
        ("sys.exit(3)", "status 3"),
    ],
)
def test_a_bad_exit_fails_a_soak_that_had_passed(soak_on, tmp_path, ending, complaint):
    report.save(PASSED, tmp_path)
    status = soak_on(f"""
        import shutil, sys
        shutil.copy({str(tmp_path / "soak.json")!r}, sys.argv[3] + "/copy")
        shutil.move(sys.argv[3] + "/copy", sys.argv[3] + "/soak.json")
        {ending}
    """)
    assert status == 1
    (failure,) = report.load(tmp_path).outcome.failures
    assert complaint in failure


def test_the_manual_has_the_saved_run():
    page = soak.DOCUMENT.read_text(encoding="utf-8")
    assert report.regenerate(page, RESULTS) == page, "run python -m bench --docs"


def test_docs_shows_a_run_and_does_not_hide_its_failures(tmp_path, monkeypatch):
    for owner in (cli, soak):
        copy = shutil.copy(owner.DOCUMENT, tmp_path)
        monkeypatch.setattr(owner, "DOCUMENT", tmp_path / copy)
    failed = dataclasses.replace(PASSED, outcome=dataclasses.replace(OUTCOME, failures=["Wrong"]))
    for saved, verdict in (PASSED, "No failures"), (failed, "Failures: 1"):
        report.save(saved, tmp_path)
        assert cli.main(["--docs", "--output", str(tmp_path)]) == 0
        page = soak.DOCUMENT.read_text(encoding="utf-8")
        for fact in (verdict, "Card", "12,345 results"):
            assert fact in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["soak", "fft"], "runs alone"),
        (["--seconds", "3"], "options of soak"),
        (["soak", "--threads", "0"], "must be positive"),
        (["soak", "--seconds", "nan"], "must be positive"),
    ],
)
def test_bad_arguments(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert message in capsys.readouterr().err
