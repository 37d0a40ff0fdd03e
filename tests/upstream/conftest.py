"""NumPy's and SciPy's own FFT and signal tests, on the device.

All of them run with ``--gpu`` or ``HYPOTHESIS_PROFILE=long``, and otherwise a few cases of each.
The adapter skips the cases in long double, and ``HOST_ONLY`` lists the rest that are left out.
"""

import collections
import os
import zlib
from pathlib import Path

import numpy as np
import pytest

from tests.upstream import borrowing

HOST_ONLY = {
    "test_multiprocess": "a forked process cannot use its parent's CUDA context",
    "test_mixed_threads_processes": "a forked process cannot use its parent's CUDA context",
    "test_invalid_workers": "about the number of host threads",
    "test_set_get_workers": "about the number of host threads",
    "test_set_workers_invalid": "about the number of host threads",
    "Test_init_nd_shape_and_axes": "tests a private function of SciPy's, and no transform",
    "test_device": "asks for frequencies on NumPy's device, the host",
    **dict.fromkeys(
        (
            *("test_mutable_window", "test_output_float32", "test_output_match_dtype"),
            *("test_poly_vs_filtfilt", "test_correlate1d", "test_gh_15620"),
        ),
        "tests resample_poly, which numbagpu lacks",
    ),
}
# Each loops over 511 lengths, and so over 1,500 plans. They are split to spread among workers.
EVERY_LENGTH = ("TestFFT1D.test_identity", "TestFFT.test_identity_extensive")
_SHARES = 16
_CASES_IN_CI = 3
_NOT_IN_CI = (  # They compile kernels for sizes that no other test there needs.
    *("test_djbfft", "test_gh_21661", "test_random_real", "test_random_complex"),
    *("test_dct3_definition_ortho", "test_equal_to_original", "test_identity_extensive"),
    *("test_fht_exact", "test_fht_identity", "test_fht_special_cases"),
    *("test_hilbert_theoretical", "test_resample_methods", "test_roundtrip_float32"),
    *("test_roundtrip_complex", "test_roundtrip_padded_FFT"),
)


def pytest_generate_tests(metafunc):
    if metafunc.function.__qualname__ in EVERY_LENGTH:
        group = pytest.mark.xdist_group  # Both libraries' shares then use the same cuFFT kernels.
        shares = [pytest.param(k, marks=group(f"lengths-{k}")) for k in range(_SHARES)]
        metafunc.parametrize("_share_of_lengths", shares, indirect=True)


def pytest_collection_modifyitems(config, items):
    cases = collections.defaultdict(list)
    for item in items:
        if item.path.parent == Path(__file__).parent:
            cases[item.parent.nodeid, item.originalname].append(item)
            _mark(item)
    if config.getoption("--gpu") or os.environ.get("HYPOTHESIS_PROFILE") == "long":
        return
    dropped = {item for group in cases.values() for item in _shuffled(group)[_CASES_IN_CI:]}
    dropped.update(
        item for (_, name), group in cases.items() if name in _NOT_IN_CI for item in group
    )
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def _mark(item):
    for name in HOST_ONLY.keys() & {item.parent.name, item.originalname}:
        item.add_marker(pytest.mark.skip(reason=f"host only: {HOST_ONLY[name]}"))


def _shuffled(items):
    return sorted(items, key=lambda item: zlib.crc32(item.name.encode()))


@pytest.fixture(autouse=True)
def _on_device(request):
    np.random.seed(0)  # Many of the tests draw from the global generator.
    with borrowing.on_device(request.module.UPSTREAM):
        yield


@pytest.fixture(autouse=True)
def _share_of_lengths(request, monkeypatch):
    def share(*bounds):
        return range(*bounds)[request.param :: _SHARES]

    if hasattr(request, "param"):
        monkeypatch.setattr(request.module.UPSTREAM, "range", share, raising=False)


@pytest.fixture
def xp():
    """The array library that SciPy's tests make their arguments with."""
    return np
