"""How a command fails."""


class CommandError(Exception):
    """A failure that the user can act on. Its message is shown without a traceback."""


def describe(error: BaseException) -> str:
    """The reason alone, without the number and path that an OSError adds."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
