"""Pickles of format 1 look for the exceptions under this module's name."""

from numbagpu.core.errors import *  # noqa: F403
