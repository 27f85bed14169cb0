"""Lets the thread that tracks a frame go before the others.

Every kernel call hands Python's lock to another thread that wants it, and tracking a frame makes dozens. So
while a frame has the right of way, other threads pause at their next kernel.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_PAUSE_S = 0.02  # the frame may itself be waiting for the thread that pauses

_clear = threading.Event()
_holder: int | None = None
_rested_at = 0.0


@contextmanager
def right_of_way() -> Iterator[None]:
    """Is granted only after a rest as long as its last use, so that the others keep half of the time."""
    global _holder, _rested_at
    began = time.monotonic()
    if began >= _rested_at:
        _clear.clear()
        _holder = threading.get_ident()
    try:
        yield
    finally:
        _holder, _rested_at = None, 2 * time.monotonic() - began
        _clear.set()


def give_way() -> None:
    if _holder is not None and _holder != threading.get_ident():
        _clear.wait(_LONGEST_PAUSE_S)
