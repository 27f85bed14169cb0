"""The exceptions that the package raises on purpose."""


class WamError(Exception):
    """A failure that a user can mend. The message is one line that names the input and the cause."""


class GpuMemoryError(WamError):
    """The same work may well succeed on the CPU."""
