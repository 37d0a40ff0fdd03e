"""fft.layer and the fast lengths."""

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
import numbagpu.reference as ref
from tests.helpers import (
    COMPLEXES,
    Layout,
    assert_transform,
    assert_within,
    mirror,
    on_gpu,
    random_array,
)
from tests.strategies import outputs, shapes

libraries = pytest.mark.parametrize("library", [ng, ref], ids=["device", "reference"])


@given(bits=st.integers(1, 8), batch=shapes(0, 2), inverse=st.booleans(), data=st.data())
def test_a_layer_of_any_view(bits, batch, inverse, data):
    x = mirror(data.draw(outputs(COMPLEXES, st.just((*batch, 1 << bits)))))
    layer = data.draw(st.integers(0, bits - 1))
    expected = ref.fft.layer(x.host.astype("complex128"), layer, inverse=inverse)
    assert ng.fft.layer(x.device, layer, inverse=inverse) is x.device
    assert_within(x.written(), expected, 20 * np.finfo(x.host.dtype).eps)


@libraries
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("bits", [1, 3, 11, on_gpu(18)])
def test_bit_reversal_and_the_layers_are_an_fft(library, bits, dtype, inverse):
    host = random_array((3, 1 << bits), dtype)
    x = library.bit_reverse(library.to_device(host))
    for layer in range(bits):
        library.fft.layer(x, layer, inverse=inverse)
    name, norm = ("ifft", "forward") if inverse else ("fft", None)
    assert_transform(library.to_host(x), name, host, norm=norm)


@libraries
@pytest.mark.parametrize(
    ("shape", "dtype", "layer", "error", "message"),
    [
        (8, "float32", 0, TypeError, "complex64"),
        (6, "complex64", 0, ValueError, "power of two"),
        ((), "complex64", 0, ValueError, "power of two"),
        (8, "complex64", 3, ValueError, "no layer 3"),
        (8, "complex64", -1, ValueError, "no layer -1"),
        (8, "complex64", 1.0, TypeError, "integer"),
    ],
)
def test_layer_errors(library, shape, dtype, layer, error, message):
    with pytest.raises(error, match=message):
        library.fft.layer(library.empty(shape, dtype), layer)


def test_a_layer_needs_a_writeable_array():
    with pytest.raises(ValueError, match="x is read-only"):
        ng.fft.layer(mirror(Layout((8,), "complex64")).described(readonly=True), 0)


@pytest.mark.parametrize("name", ["next_fast_len", "prev_fast_len"])
class TestFastLengths:
    @given(target=st.integers(0, 2000) | st.integers(0, 1 << 50), real=st.booleans())
    def test_against_scipy(self, name, target, real):
        assert getattr(ng.fft, name)(target, real) == getattr(scipy.fft, name)(target, real)

    @pytest.mark.parametrize(
        ("target", "error"), [(-1, ValueError), (1 << 62, ValueError), (8.0, TypeError)]
    )
    def test_errors(self, name, target, error):
        with pytest.raises(error):
            getattr(ng.fft, name)(target)
