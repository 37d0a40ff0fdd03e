"""How a command fails."""

from pathlib import Path

from numbagpu.integrations.archives.outcomes import describe as describe


class CommandError(Exception):
    """A failure that the user can act on. Its message is shown without a traceback."""


def printable(text: str) -> str:
    """A file's name may hold a terminal's escape codes, line breaks, or bytes that are not text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def taken(path: Path, other: str) -> CommandError:
    return CommandError(f"{path} exists; name another {other} with -o, or pass --force")
