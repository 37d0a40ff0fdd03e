"""How a command fails."""

from importlib.util import find_spec
from pathlib import Path


class CommandError(Exception):
    """A failure that the user can act on. Its message is shown without a traceback."""


def describe(error: BaseException) -> str:
    """The reason alone, without the number and path that an OSError adds."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def taken(path: Path, other: str) -> CommandError:
    return CommandError(f"{path} exists; name another {other} with -o, or pass --force")


def require(command: str, **packages: str) -> None:
    """Refuses a command whose optional modules, given with their packages, are not all there."""
    missing = " ".join(package for module, package in packages.items() if not find_spec(module))
    if missing:
        raise CommandError(f"`numbagpu {command}` needs more packages: pip install {missing}")
