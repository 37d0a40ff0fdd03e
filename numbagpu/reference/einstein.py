"""Pickles of format 1 look for ``Contraction`` under this module's name."""

from numbagpu.reference.tensor import Contraction as Contraction
