"""The types of results, for a type checker. ``Array`` itself imports the functions that need them.

``Out`` is the type of ``out``, which is returned, or without one ``Array``.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import TypeVar  # With defaults, before Python 3.13.

    from numbagpu.arrays.array import Array

    NewArray: TypeAlias = Array
    Out = TypeVar("Out", default=Array)
else:
    NewArray = Out = Any
