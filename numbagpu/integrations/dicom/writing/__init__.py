"""Rewrites a DICOM file around HTJ2K frames."""
