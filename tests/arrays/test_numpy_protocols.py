"""NumPy's own functions, and its methods, give its results and stay on the device."""

import functools
import operator

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.arrays import numpy_protocols
from tests.helpers import assert_same_form, random_array

CALLS = """
    np.float32(2) * x; np.absolute(x); np.rint(x); np.divmod(x, 2); np.add(x, 1, out=x)
    np.add.reduce(x); np.maximum.reduce(x, None); np.add.accumulate(x, 1); np.add.outer(x[0], x)
    np.matmul(x, x.T); np.sum(x, 0, None, None, True); np.std(x, ddof=1); np.cumsum(x); np.amax(x)
    np.concatenate([x, x], 1); np.hstack([x[0], x[1, 1]]); np.vstack([x, x[0]]); np.transpose(x)
    np.where(x > 0, x, 0); np.clip(x, a_min=0, a_max=None); np.dot(x, x[0]); np.dot(x, 2.0)
    np.dot(x.T, x[None]); np.einsum("ij->j", x); np.fft.rfft(x, axis=0)
    np.reshape(x, -1, order="F"); np.unique(np.where(x > 0, np.nan, x // 1), True, True, True)
    np.zeros_like(x, shape=(2,)); np.full_like(x, 2, "int8"); np.ones_like(x, order="F")
    np.isclose(x, x + 1e-7); np.atleast_2d(x[0]); np.outer(x[0], x[1]); np.vdot(x, x); np.ptp(x, 0)
    np.asarray([1, 2], like=x); np.copy(x); np.sort(x, None); np.squeeze(x[None]); np.trace(x, 1)
    x.mT; x.flatten("F"); x.round(2); (x * 100).round(-1); (x * 1j + 1).round(1); x.repeat(2, 0)
    (x * 100).astype("int32").round(-1); x.argsort(0); (x.sort(), x)[1]
"""


@pytest.mark.parametrize("code", [c.strip() for c in CALLS.strip().replace("\n", ";").split(";")])
def test_the_result_is_numpys(code):
    host = random_array((3, 4), "float32")
    results = [eval(code, {"np": np, "x": x}) for x in (ng.asarray(host), host)]
    for made, expected in zip(*(r if type(r) is tuple else [r] for r in results), strict=True):
        assert type(made) is ng.Array
        assert_same_form(made, expected)
        np.testing.assert_allclose(ng.to_host(made), expected, rtol=1e-5, atol=1e-6)


def test_questions_have_plain_answers():
    x = ng.asarray([[1, np.nan, np.inf]], "float32")
    assert (np.shape(x), np.ndim(x), np.size(x), np.result_type(x, 1j)) == ((1, 3), 2, 3, "c8")
    for same in np.allclose, np.array_equal:
        assert (same(x, x), same(x, x, equal_nan=True)) == (False, True)
    assert not np.array_equal(x, x[0])
    assert x.tobytes() == ng.to_host(x).tobytes()


def test_dlpack_downloads_only_when_it_is_asked_to():
    x = ng.arange(3)
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="copy=False"):
        x.__dlpack__(dl_device=(1, 0), copy=False)


def test_the_table_has_only_numpys_names():
    for name in numpy_protocols.FUNCTIONS.keys() - {"cumulative_prod", "cumulative_sum", "unstack"}:
        function = operator.attrgetter(name)(np)  # NumPy 2.0 lacks the three above.
        assert f"{function.__module__}.{function.__name__}" == f"numpy.{name}"


@pytest.mark.parametrize(
    "call",
    [
        np.median,
        np.cbrt,
        np.linalg.norm,
        np.subtract.reduce,
        np.asarray,
        functools.partial(np.exp, where=False),
        functools.partial(np.exp, out=np.zeros(3)),
        lambda x: np.add.at(x, [0], 1),
        lambda x: np.zeros(3) + x,
        lambda x: np.concatenate([x, np.zeros(3)]),
        lambda x: np.dot(np.zeros(3), x),
    ],
)
def test_what_is_missing_raises_with_the_remedy(call):
    with pytest.raises(TypeError, match=r"to_host|to_device"):
        call(ng.zeros(3))


def test_another_library_may_take_the_call():
    class Wrapper:
        def __array_ufunc__(self, *_, **__):
            return "theirs"

        __array_function__ = __array_ufunc__

    assert np.add(ng.zeros(3), Wrapper()) == np.stack([ng.zeros(3), Wrapper()]) == "theirs"
