"""The Array API's functions, under their public names. Each module's ``__all__`` lists its own."""

from numbagpu.ops.fusion.fuse import fuse as fuse
from numbagpu.ops.fusion.vectorize import vectorize as vectorize
from numbagpu.ops.namespace.constants import *  # noqa: F403
from numbagpu.ops.namespace.creation import *  # noqa: F403
from numbagpu.ops.namespace.differences import *  # noqa: F403
from numbagpu.ops.namespace.dtypes import *  # noqa: F403
from numbagpu.ops.namespace.indexing import *  # noqa: F403
from numbagpu.ops.namespace.inspection import __array_namespace_info__
from numbagpu.ops.namespace.manipulation import *  # noqa: F403
from numbagpu.ops.namespace.products import *  # noqa: F403
from numbagpu.ops.namespace.reductions import *  # noqa: F403
from numbagpu.ops.namespace.sets import *  # noqa: F403
from numbagpu.ops.namespace.sets import UniqueAllResult, UniqueCountsResult, UniqueInverseResult
from numbagpu.ops.namespace.sorting import *  # noqa: F403
from numbagpu.ops.namespace.ufuncs import *  # noqa: F403
from numbagpu.ops.namespace.viewing import *  # noqa: F403

for _kind in UniqueAllResult, UniqueCountsResult, UniqueInverseResult, __array_namespace_info__:
    _kind.__module__ = "numbagpu"  # Which is what a pickle names.
