"""Says how much a file's name is like those of a folder's slices."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[0-9a-f]*[0-9][0-9a-f]*")
_HEX_DIGIT = re.compile(r"[0-9a-f]")
_EXTENSION = re.compile(r"(\.[a-z]+)?\Z")


class SliceNames:
    def __init__(self, paths: Iterable[str]) -> None:
        names = list(map(_name, paths))
        self._patterns = {pattern for name in names for pattern in _patterns(name)}
        self._extensions = set(map(_extension, names))

    def match(self, path: str) -> bool:
        """Whether it is named like a slice but for its numbers."""
        return not self._patterns.isdisjoint(_patterns(_name(path)))

    def allow_extension(self, path: str) -> bool:
        """Where the slices' extensions vary, they rule nothing out."""
        return len(self._extensions) > 1 or _extension(_name(path)) in self._extensions


def is_hidden(path: str) -> bool:
    """Such as macOS's and editors' companions."""
    return _name(path).startswith(".")


def _name(path: str) -> str:
    return os.path.basename(path).lower()


def _patterns(name: str) -> tuple[str, str]:
    """A hexadecimal number may be all letters, and then only its width tells it from a word."""
    return _NUMBER.sub("#", name), _HEX_DIGIT.sub("?", name)


def _extension(name: str) -> str:
    return str(_EXTENSION.findall(name)[0])
