"""stwo 2.2.0's commitment scheme: from a trace on the GPU to a proof, byte for byte.

An element of QM31 is a tuple of four integers, a point is a tuple of two elements, and a hash is
32 ``bytes``. Only ``Prover`` and ``MerkleTree`` need a GPU.
"""

from numbagpu.circle.pcs.prover import Prover
from numbagpu.circle.pcs.trees import MerkleTree
from numbagpu.core import publishing as _publishing
from numbagpu.core.pcs.channel import Channel
from numbagpu.core.pcs.config import Config
from numbagpu.core.pcs.elements import add, inverse, multiply, shift, subtract
from numbagpu.core.pcs.merkle import verify_opening
from numbagpu.core.pcs.proof import FriLayer, Proof, VerificationError
from numbagpu.core.pcs.shapes import TreeShape
from numbagpu.core.pcs.verifier import Verifier

__all__ = [
    "Channel",
    "Config",
    "FriLayer",
    "MerkleTree",
    "Proof",
    "Prover",
    "VerificationError",
    "Verifier",
    "add",
    "inverse",
    "multiply",
    "shift",
    "subtract",
    "verify_opening",
]

_publishing.publish(globals(), TreeShape)  # A verifier's pickle has those.
