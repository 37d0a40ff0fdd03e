"""How this layer calls the functions above it: by their names in ``numbagpu``, when it needs them.

An array's methods compute, but the functions that compute take and give arrays. As with the Array
API's ``__array_namespace__``, the package's own namespace joins the two.
"""

import sys
from typing import Any

ng: Any = sys.modules["numbagpu"]
