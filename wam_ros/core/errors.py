"""The exceptions that the package raises on purpose."""


class WamError(Exception):
    """A failure that a user can mend. The message is one line that names the input and the cause."""
