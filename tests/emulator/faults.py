"""How a double says no."""


class Fault(AssertionError):
    """The caller broke a contract. A real device might crash, or silently give wrong data."""

    def __init__(self, message, status=None):
        super().__init__(message)
        self.status = status


class HostWaited(Fault):
    """The host waited for work that the test is holding back."""


class Refusal(Exception):
    """An error status that correct callers meet too, such as running out of memory."""

    def __init__(self, status):
        super().__init__(status)
        self.status = status


class Untranslatable(NotImplementedError):
    """A kernel uses something that has no twin yet."""


def require(condition, message, status=None):
    if not condition:
        raise Fault(message, status)
