"""The transfer syntaxes, by how their pixels are decoded. They are plain strings, which pickle."""

from __future__ import annotations

from pydicom import config, uid

LITTLE_ENDIAN, BIG_ENDIAN = str(uid.ExplicitVRLittleEndian), str(uid.ExplicitVRBigEndian)
IMPLICIT, DEFLATED = str(uid.ImplicitVRLittleEndian), str(uid.DeflatedExplicitVRLittleEndian)
ENCAPSULATED_UNCOMPRESSED = "1.2.840.10008.1.2.1.98"
HTJ2K, PART_1 = str(uid.HTJ2K), str(uid.JPEG2000)
HTJ2K_LOSSLESS, HTJ2K_RPCL = str(uid.HTJ2KLossless), str(uid.HTJ2KLosslessRPCL)

UNCOMPRESSED = frozenset({IMPLICIT, LITTLE_ENDIAN, BIG_ENDIAN, DEFLATED, ENCAPSULATED_UNCOMPRESSED})
HIGH_THROUGHPUT = frozenset({HTJ2K_LOSSLESS, HTJ2K_RPCL, HTJ2K})
JPEG_2000 = HIGH_THROUGHPUT | {str(uid.JPEG2000Lossless), PART_1}
LOSSY_JPEG = frozenset(map(str, (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)))
JPEG_LS = frozenset(map(str, uid.JPEGLSTransferSyntaxes))
JPEG = frozenset(map(str, uid.JPEGTransferSyntaxes))


def uid_name(value: str) -> str:
    return str(uid.UID(value, config.IGNORE).name)
