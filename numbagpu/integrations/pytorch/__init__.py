"""Calls on PyTorch's tensors. It is loaded when the first one arrives."""

from numbagpu.integrations.pytorch.framework import FRAMEWORK, run

__all__ = ["FRAMEWORK", "run"]
