"""The programs of examples/ at small sizes, and the peers' versions of them in the benchmarks."""

import numpy as np
import pytest
import scipy.signal

import numbagpu as ng
from bench.cases.support import programs as theirs
from examples import (
    matched_filter,
    navier_stokes,
    phase_correlation,
    richardson_lucy,
    welch,
    wide_fibonacci,
)
from numbagpu.ops.fusion.traces import Trace


@pytest.mark.parametrize(
    ("example", "sizes", "words"),
    [
        (welch, (5000, 64), "float32 spectrum peaks at 3000 Hz"),
        (matched_filter, (8, 256, 64), "8 of 8 echoes were found, in float32"),
        (navier_stokes, (32, 3), "in complex64"),
        (richardson_lucy, (64, 7, 3), "in float32"),
        (phase_correlation, ((48, 65), (-20, 31)), "moved by (-20, 31)"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_an_example_agrees_with_numpy_or_scipy(example, sizes, words, capsys):
    example.main(*sizes)  # It raises if not.
    (line,) = capsys.readouterr().out.splitlines()
    assert words in line and "float64" not in line


def test_the_stark_is_verified_and_then_refused(capsys):
    wide_fibonacci.main(5, 7, ng.circle.pcs.Config(n_queries=5, pow_bits=4))
    honest, changed = capsys.readouterr().out.splitlines()
    assert "7 columns of 2^5 rows" in honest and "the constraints do not hold" in changed


@pytest.mark.parametrize(
    ("count", "options"), [(2, {}), (3, {"log_blowup": 2}), (3, {"lifting_log_size": 7})]
)
def test_the_stark_refuses_what_it_cannot_prove(count, options):
    with pytest.raises(ValueError, match="this STARK needs"):
        wide_fibonacci.main(5, count, ng.circle.pcs.Config(pow_bits=4, **options))


def test_the_fused_functions_are_traced_once(monkeypatch):
    signal, window = ng.asarray(welch.noisy_tone(5000, 1.0)), ng.ones(64, dtype="float32")
    echoes = list(map(ng.asarray, matched_filter.noisy_echoes(8, 256, 64)[:2]))
    images = list(map(ng.asarray, phase_correlation.two_exposures((48, 65), (1, 2))))
    step, w = navier_stokes.stepper(32, 1e-3, 0.01), ng.asarray(navier_stokes.random_eddies(32))

    def run():
        welch.welch(signal, window, 1.0)
        matched_filter.strongest_echoes(*echoes)
        phase_correlation.find_shift(*images)
        step(step(w))

    run()
    monkeypatch.setattr(Trace, "__init__", lambda *_: pytest.fail("it was traced again"))
    run()
    assert (step.stats().misses, step.stats().hits) == (1, 3)


@pytest.fixture(params=["numpy", "torch"])
def on_peer(request):
    """Runs a peer's program on the host, where NumPy stands in for CuPy."""
    xp = pytest.importorskip(request.param)
    return lambda program, arrays, *rest: program(
        theirs.Peer(xp), *map(xp.asarray, arrays), *rest
    )()


def assert_single_and_close(found, expected):
    found = np.asarray(found)
    assert found.real.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


def test_the_peers_welch(on_peer):
    signal, window = welch.noisy_tone(5000, 48e3), scipy.signal.get_window("hann", 64)
    found = on_peer(theirs.welch, [signal, window.astype("float32")], 48e3)
    assert_single_and_close(found, scipy.signal.welch(signal.astype(float), 48e3, window)[1])


def test_the_peers_matched_filter(on_peer):
    received, chirp, true_delays = matched_filter.noisy_echoes(8, 256, 64)
    delays, powers = on_peer(theirs.matched_filter, [received, chirp])
    assert delays.tolist() == true_delays.tolist()
    expected = [abs(np.correlate(row, chirp)).max() ** 2 for row in received]
    assert_single_and_close(powers, np.array(expected))


def test_the_peers_navier_stokes(on_peer):
    expected = start = navier_stokes.random_eddies(32)
    for _ in range(2):
        expected = navier_stokes.step_in_numpy(expected, 0.01, 0.01)
    assert_single_and_close(on_peer(theirs.navier_stokes, [start], 0.01, 0.01, 2), expected)


def test_the_peers_richardson_lucy(on_peer):
    image, psf = richardson_lucy.blurred_stars(61, 7)  # It pads to 64, with nothing to spare.
    expected = image.astype(float)
    for _ in range(3):
        ratio = image / scipy.signal.convolve2d(expected, psf, "same")
        expected *= scipy.signal.correlate2d(ratio, psf, "same")
    assert_single_and_close(on_peer(theirs.richardson_lucy, [image, psf], 3), expected)


def test_the_peers_phase_correlation(on_peer):
    images = phase_correlation.two_exposures((48, 65), (-20, 31))
    assert on_peer(theirs.phase_correlation, images) == (-20, 31)
