"""How a command fails."""

from pathlib import Path


class CommandError(Exception):
    """A failure that the user can act on. Its message is shown without a traceback."""


def describe(error: BaseException) -> str:
    """The reason alone, without the number and path that an OSError adds."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def taken(path: Path, other: str) -> CommandError:
    return CommandError(f"{path} exists; name another {other} with -o, or pass --force")
