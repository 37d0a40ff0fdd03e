"""Runs functions of SciPy or scikit-learn on NumPy's arrays and on ours, and compares the results.

It is a script, since SciPy reads ``SCIPY_ARRAY_API`` only as it is imported.
"""

import sys

import numpy as np

import numbagpu as ng
from tests.emulator import install


def scipy_calls():
    from scipy import fft, integrate, signal, special, stats

    return [
        stats.zscore,
        lambda x: special.softmax(x, axis=1),
        lambda x: fft.rfft(x, axis=0),
        lambda x: signal.fftconvolve(x[:, 0], x[:, 1]),
        integrate.cumulative_trapezoid,
    ]


def sklearn_calls():
    import sklearn
    from sklearn import metrics, preprocessing

    sklearn.set_config(array_api_dispatch=True)
    return [preprocessing.MinMaxScaler().fit_transform, metrics.pairwise.rbf_kernel]


def main(library, back_end):
    if back_end == "emulator":
        install()
    host = np.random.default_rng(0).normal(size=(16, 4))
    for call in {"scipy": scipy_calls, "sklearn": sklearn_calls}[library]():
        result = call(ng.asarray(host))
        assert type(result) is ng.Array
        np.testing.assert_allclose(ng.to_host(result), call(host), atol=1e-12)


if __name__ == "__main__":
    main(*sys.argv[1:])
