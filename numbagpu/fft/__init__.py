"""``numpy.fft`` and the rest of ``scipy.fft``, filters and convolution, on the device."""

from numbagpu.core import publishing as _publishing
from numbagpu.core.fast_lengths import next_fast_len, prev_fast_len
from numbagpu.fft import scipy_backend
from numbagpu.fft.block.public import block_fft
from numbagpu.fft.convolution.filtering import spectral_filter, spectral_filter2
from numbagpu.fft.convolution.linear import convolve, correlate
from numbagpu.fft.dct.transforms import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from numbagpu.fft.hankel import fht, fhtoffset, ifht
from numbagpu.fft.helpers import fftfreq, fftshift, ifftshift, rfftfreq
from numbagpu.fft.layers import layer
from numbagpu.fft.plan import Plan
from numbagpu.fft.transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "Plan",
    "block_fft",
    "convolve",
    "correlate",
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "fht",
    "fhtoffset",
    "hfft",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ifht",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "layer",
    "next_fast_len",
    "prev_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "spectral_filter",
    "spectral_filter2",
]

# These make the module a backend for scipy.fft.set_backend.
__ua_domain__ = scipy_backend.DOMAIN
__ua_function__ = scipy_backend.dispatch

_publishing.publish(globals())
