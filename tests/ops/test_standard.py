"""The namespace has all of the Array API 2024.12, and its functions of dtypes follow NumPy."""

import inspect
import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

import numbagpu as ng
from tests.helpers import DTYPES

# Each function's keywords follow its name.
NAMESPACE = """
    e inf nan newaxis pi bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64
    complex64 complex128 __array_api_version__ __array_namespace_info__
    arange:stop,step,dtype,device asarray:dtype,device,copy empty:shape,dtype,device
    empty_like:dtype,device eye:k,dtype,device from_dlpack:device,copy
    full:shape,fill_value,dtype,device full_like:fill_value,dtype,device
    linspace:num,dtype,device,endpoint meshgrid:indexing ones:shape,dtype,device
    ones_like:dtype,device tril:k triu:k zeros:shape,dtype,device zeros_like:dtype,device
    astype:copy,device can_cast finfo iinfo isdtype:dtype,kind result_type
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil clip:min,max conj copysign cos cosh divide equal
    exp expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less
    less_equal log log1p log2 log10 logaddexp logical_and logical_not logical_or logical_xor maximum
    minimum multiply negative nextafter not_equal positive pow real reciprocal remainder round sign
    signbit sin sinh sqrt square subtract tan tanh trunc
    take:axis take_along_axis:axis matmul matrix_transpose tensordot:axes vecdot:axis
    broadcast_arrays broadcast_to:shape concat:axis expand_dims:axis flip:axis moveaxis
    permute_dims:axes repeat:axis reshape:shape,copy roll:shift,axis squeeze:axis stack:axis tile
    unstack:axis argmax:axis,keepdims argmin:axis,keepdims count_nonzero:axis,keepdims nonzero
    searchsorted:side,sorter where unique_all unique_counts unique_inverse unique_values
    argsort:axis,descending,stable sort:axis,descending,stable
    cumulative_prod:axis,dtype,include_initial cumulative_sum:axis,dtype,include_initial
    max:axis,keepdims mean:axis,keepdims min:axis,keepdims prod:axis,dtype,keepdims
    std:axis,correction,keepdims sum:axis,dtype,keepdims var:axis,correction,keepdims
    all:axis,keepdims any:axis,keepdims diff:axis,n,prepend,append
    fft.fft:n,axis,norm fft.ifft:n,axis,norm fft.rfft:n,axis,norm fft.irfft:n,axis,norm
    fft.hfft:n,axis,norm fft.ihfft:n,axis,norm fft.fftn:s,axes,norm fft.ifftn:s,axes,norm
    fft.rfftn:s,axes,norm fft.irfftn:s,axes,norm fft.fftfreq:d,dtype,device
    fft.rfftfreq:d,dtype,device fft.fftshift:axes fft.ifftshift:axes
    Array.dtype Array.device Array.mT Array.ndim Array.shape Array.size Array.T
    Array.to_device:stream Array.__array_namespace__:api_version Array.__dlpack_device__
    Array.__dlpack__:stream,max_version,dl_device,copy
"""
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def test_every_name_and_keyword_of_the_standard_exists():
    for entry in NAMESPACE.split():
        name, _, keywords = entry.partition(":")
        thing = operator.attrgetter(name)(ng)
        if keywords:
            inspect.signature(thing).bind_partial(**dict.fromkeys(keywords.split(",")))


def test_inspection():
    info, x = ng.__array_namespace_info__(), ng.empty(1)
    assert x.__array_namespace__(api_version=ng.__array_api_version__) is ng
    assert info.default_device() == x.device in info.devices()
    assert info.default_dtypes(device=x.device)["real floating"] == x.dtype
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert len(info.dtypes()) == 13
    assert ng.empty((1,) * info.capabilities()["max dimensions"]).size == 1


def test_promotion_and_casts_are_numpys():
    for a, b in itertools.product(DTYPES, repeat=2):
        assert ng.can_cast(a, b) == np.can_cast(a, b)
        assert ng.result_type(a, b) == np.result_type(a, b)
    for a, number in itertools.product(DTYPES, [True, 1, 1.0, 1j, np.float64(1)]):
        assert ng.result_type(ng.empty(1, a), number) == np.result_type(a, number)


def test_kinds_are_numpys():
    kinds = "bool", "signed integer", "integral", "real floating", "numeric", ng.int8
    for dtype, kind in itertools.product(map(np.dtype, DTYPES), kinds):
        assert ng.isdtype(dtype, kind) == np.isdtype(dtype, kind)
    with pytest.raises(ValueError, match="integral"):
        ng.isdtype(ng.int8, "integer")


def test_bfloat16_is_a_float():
    assert ng.isdtype(BFLOAT16, "real floating")
    assert ng.finfo(ng.empty(1, BFLOAT16)).eps == 2**-7
    assert (ng.result_type(BFLOAT16, 1.0), ng.result_type(BFLOAT16, ng.float16)) == (BFLOAT16, "f4")
    assert (ng.can_cast(BFLOAT16, ng.float32), ng.can_cast(BFLOAT16, ng.float16)) == (True, False)
    assert ng.arange(3, dtype=BFLOAT16).tolist() == [0, 1, 2]
