"""Pickles of format 1 look for ``Contraction`` under this module's name."""

from numbagpu.tensor.contraction import Contraction as Contraction
