"""An image that stays open, for reading many parts of it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, Self

from numbagpu.htj2k.codestream.index import index_of, is_worth_indexing
from numbagpu.htj2k.codestream.parsed_tiles import ParsedTiles, has_large_tiles
from numbagpu.htj2k.decoding import decode, decode_batch
from numbagpu.htj2k.info import Info, headers_of, summarise
from numbagpu.htj2k.large_files import LargeFile
from numbagpu.htj2k.options import list_regions
from numbagpu.htj2k.sources import OpenSource, expanded, is_path, may_change

__all__ = ["Image", "open"]


class Image(OpenSource):
    """What `open` returns. It is also a source for every decoding function.

    Threads and forked processes may share it. One that was opened by its path can be pickled, and
    is then opened again.

    Attributes
    ----------
    info : Info
        The picture's shape and dtype, and how it is coded.
    name : str or None
        That of its file, if it has one.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> with ng.htj2k.open(htj2k_encode(np.zeros((8, 16), "uint8"))) as image:
    ...     image.info.shape
    (8, 16)
    """

    def __init__(self, source: Any) -> None:
        super().__init__(source, partly=True)
        headers = headers_of(self._checked_data())
        if headers.errors:  # The traceback would keep a file open, or a buffer from being resized.
            self.close()
        self.info: Info = summarise(headers)
        data = self._checked_data()
        if is_worth_indexing(image := headers.images[0]):
            self._index = index_of(data, image)
        if has_large_tiles(image) and (isinstance(data, LargeFile) or not may_change(data)):
            self._parsed = ParsedTiles()
        self._path = None
        if is_path(source):
            self._path = os.path.realpath(expanded(source))

    def read(self, region: Any = None, *, out: Any = None, **options: Any) -> Any:
        """Decodes one region, as `decode` does. It is complete and checked on return.

        Parameters
        ----------
        region : tuple of int, optional
            ``(y0, x0, y1, x1)``, half-open, in the pixels of the reduced picture. The default is
            the whole picture.
        out : array, optional
            Receives the region, at any strides. An error may leave it partly written.
        **options
            ``reduce``, ``dtype``, ``layout``, ``device`` and ``stream``, as for `decode`.

        Returns
        -------
        Array or numpy.ndarray
            `out`, or else a new array.

        Raises
        ------
        DecodeError
            If the part of the stream that the region needs is damaged or over a limit.
        OSError
            If the file has been truncated or changed since it was opened.
        ValueError
            If the image is closed, or an argument does not fit the picture.

        Examples
        --------
        >>> from imagecodecs import htj2k_encode
        >>> data = htj2k_encode(np.arange(64, dtype="uint8").reshape(8, 8))
        >>> with ng.htj2k.open(data) as image:
        ...     image.read((1, 0, 3, 2), device="cpu").tolist()
        [[8, 9], [16, 17]]
        """
        return decode(self, region=region, out=out, **options)

    def read_regions(self, regions: Iterable[Any], **options: Any) -> list[Any]:
        """Decodes regions as one batch, as `decode_batch` does.

        Parameters
        ----------
        regions : iterable
            Each is ``(y0, x0, y1, x1)`` as in `read`, or None for the whole picture.
        **options
            ``errors``, ``reduce``, ``dtype``, ``layout``, ``device`` and ``stream``, as for
            `decode_batch`.

        Returns
        -------
        list
            What `read` gives for each region.

        Raises
        ------
        DecodeError
            If a part of the stream that a region needs is damaged or over a limit.
        OSError
            If the file has been truncated or changed since it was opened.
        ValueError
            If the image is closed, or an argument does not fit the picture.

        Examples
        --------
        >>> from imagecodecs import htj2k_encode
        >>> with ng.htj2k.open(htj2k_encode(np.zeros((8, 8), "uint8"))) as image:
        ...     [patch.shape for patch in image.read_regions([(0, 0, 2, 2), (4, 0, 8, 8)])]
        [(2, 2), (4, 8)]
        """
        self._checked_data()  # It is no one region's error, for ``errors="return"`` to return.
        listed = list_regions(regions)
        return decode_batch([self] * len(listed), regions=listed, **options)

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._data is None

    def close(self) -> None:
        """Lets go of the file, once any read in another thread is over. Results stay valid.

        Examples
        --------
        >>> from imagecodecs import htj2k_encode
        >>> image = ng.htj2k.open(htj2k_encode(np.zeros((8, 8), "uint8")))
        >>> image.close()
        >>> image.closed
        True
        """
        self._data = self._index = self._parsed = None

    def __enter__(self) -> Self:
        self._checked_data()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._checked_data()
        if self._path is None:
            raise TypeError("only an image that was opened by its path can be pickled")
        return open, (self._path,)

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        state = "closed " if self.closed else ""
        return f"<{state}htj2k.Image{name}, {self.info.dtype} of shape {self.info.shape}>"


def open(source: Any) -> Image:
    """Opens an image for reading regions of it. It decodes nothing, and needs no device.

    A large file stays open and its tiles are indexed, so that a read takes time and memory for its
    region alone.

    Parameters
    ----------
    source : path, bytes-like object or binary file
        A raw codestream, or a JPH or JP2 file, of HTJ2K, classic JPEG 2000 or a mixture. An open
        file is taken from its current position, and may be closed afterwards. A buffer is not
        copied, so it must not change.

    Returns
    -------
    Image
        Close it, or use it in a ``with`` statement.

    Raises
    ------
    DecodeError
        If the headers are damaged, over a limit, or need a feature that is not supported.
    OSError
        If the path cannot be read.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> with ng.htj2k.open(htj2k_encode(np.zeros((64, 64, 3), "uint8"))) as image:
    ...     image.read((0, 0, 16, 8), reduce=1).shape
    (16, 8, 3)
    """
    return Image(source)
