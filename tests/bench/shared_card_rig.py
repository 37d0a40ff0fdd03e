"""The soak's rig for a card on which other tests are running."""

import numbagpu as ng
from bench.soak import rig


class Rig(rig.Rig):
    def used_bytes(self):
        """The driver's count would include the other processes' memory."""
        return ng.memory.stats().reserved
