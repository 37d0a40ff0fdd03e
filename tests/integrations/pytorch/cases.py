"""Calls that are linear in each operand, as a user writes them."""

from typing import NamedTuple

import pytest
import torch

import numbagpu as ng

R, C = torch.float64, torch.complex128
BATCHED = (((2,), (1,)), ((0,), (0,)))


class Case(NamedTuple):
    function: object
    forms: list

    def operands(self, device, requires_grad=True):
        generator = torch.Generator().manual_seed(0)
        return [
            torch.randn(shape, dtype=dtype, generator=generator)
            .to(device)
            .requires_grad_(requires_grad)
            for shape, dtype in self.forms
        ]


def case(function, *forms):
    return Case(function, list(zip(forms[::2], forms[1::2], strict=True)))


CASES = {
    "fft": case(lambda x: ng.fft.fft(x), (2, 6), C),
    "fft of reals, padded": case(lambda x: ng.fft.fft(x, 7, 0, "ortho"), (5, 2), R),
    "ifft2, cropped": case(lambda x: ng.fft.ifft2(x, (3, 3)), (4, 3), C),
    "rfft": case(lambda x: ng.fft.rfft(x), (2, 6), R),
    "rfft2": case(lambda x: ng.fft.rfft2(x, norm="forward"), (3, 5), R),
    "irfft": case(lambda x: ng.fft.irfft(x), (2, 4), C),
    "irfftn": case(lambda x: ng.fft.irfftn(x, (3, 5), (0, 1)), (3, 4), C),
    "hfft": case(lambda x: ng.fft.hfft(x), (4,), C),
    "ihfft": case(lambda x: ng.fft.ihfft(x), (2, 5), R),
    "fftshift": case(lambda x: ng.fft.fftshift(x), (3, 5), R),
    "ifftshift": case(lambda x: ng.fft.ifftshift(x, -1), (3, 5), R),
    "dctn": case(lambda x: ng.fft.dctn(x, s=4, axes=0), (6, 2), R),
    "dct": case(lambda x: ng.fft.dct(x), (2, 6), R),
    "idstn": case(lambda x: ng.fft.idstn(x, 2, (3, 6), norm="ortho"), (4, 5), C),
    "fht": case(lambda x: ng.fft.fht(x, 0.3, 0.5, 0.1, 0.2), (2, 6), R),
    "real filter": case(lambda x, h: ng.fft.spectral_filter(x, h), (2, 6), R, (4,), C),
    "filter bank": case(lambda x, h: ng.fft.spectral_filter(x, h, n=6), (5,), C, (2, 6), C),
    "real 2-D filter": case(lambda x, h: ng.fft.spectral_filter2(x, h), (2, 3, 4), R, (3, 3), C),
    "2-D filter bank": case(lambda x, h: ng.fft.spectral_filter2(x, h), (3, 2), C, (2, 1, 2), C),
    "convolve": case(lambda a, b: ng.fft.convolve(a, b, "same", 1), (1, 7), R, (2, 4), R),
    "correlate": case(lambda a, b: ng.fft.correlate(a, b, "valid"), (2, 3), C, (3, 5), C),
    "einsum": case(
        lambda a, b, c: ng.einsum("ij,jk,k->i", a, b, c, alpha=2j, conj=[1]),
        *((2, 3), C, (3, 4), C, (4,), R),
    ),
    "einsum, a diagonal": case(
        lambda a, b: ng.einsum("iij,...->...i", a, b), (2, 2, 3), R, (3,), R
    ),
    "einsum, sublists": case(lambda a: ng.einsum(a, [0, ...], 2.5, [], [...]), (2, 3), R),
    "einsum, a view": case(lambda a: ng.einsum("iji->ji", a), (2, 3, 2), R),
    "transpose": case(lambda a: ng.transpose(a, (1, 2, 0)), (2, 3, 4), R),
    "matmul": case(lambda a, b: ng.matmul(a, b), (2, 1, 2, 3), R, (2, 3, 2), R),
    "tensordot": case(lambda a, b: ng.tensordot(a, b, ([0], [1])), (3, 2), C, (2, 3), R),
    "tensordot, by count": case(lambda a, b: ng.tensordot(a, b, 1), (2, 3), R, (3, 2), R),
    "einsum, with a dtype": case(lambda a: ng.einsum("ij->j", a, dtype="complex128"), (2, 3), R),
    "dot_general": case(
        lambda a, b: ng.dot_general(a, b, BATCHED, alpha=0.5, conj_lhs=True),
        *((2, 2, 3), C, (2, 3, 2), C),
    ),
    "scale": case(lambda x: ng.scale(x, 2 - 1j), (3,), R),
    "copy": case(lambda x: ng.copy(x.T), (2, 3), C),
    "bit_reverse": case(lambda x: ng.bit_reverse(x, 0), (8, 2), R),
}
every_case = pytest.mark.parametrize("name", CASES)
