"""The errors, grouped by what the caller should do."""


class Error(Exception):
    """The base of every error that blockd raises."""

    __module__ = "blockd"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "blockd"

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class NotFound(Error, KeyError):
    """Nothing has this name."""


class Lost(Error, KeyError):
    """The value did not survive a restart, or was damaged. Put it again, or delete it."""


class StoreFull(Error):
    """A budget or the file system is full. Nothing was changed."""


class Corrupt(Error):
    """Stored bytes fail their checks."""


class NotEnoughReplicas(Error):
    """The level asks for more copies than there are daemons."""


class Unavailable(Error):
    """The daemon cannot be reached. A write that was in flight may or may not have happened."""


class Invalid(Error, ValueError):
    """The call or its input is wrong, and will fail again as it is."""


class UntrustedPickle(Error):
    """Loading the value would run code from a restored file or from another user."""


class SystemFailure(Error, OSError):
    """The operating system refused something."""
