"""The first bytes by which DICOM and TIFF files are known. One file may have both."""

DICOM_PREAMBLE, DICOM_PREFIX = 128, b"DICM"
START_BYTES = DICOM_PREAMBLE + len(DICOM_PREFIX)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def has_dicom_prefix(start: bytes) -> bool:
    return start.startswith(DICOM_PREFIX, DICOM_PREAMBLE)
