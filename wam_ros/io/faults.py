"""Puts the name of an input in front of what went wrong with it."""

from collections.abc import Iterator
from contextlib import contextmanager

from wam_ros.core.errors import WamError


@contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WamError(f"{name}: {error.strerror or error}") from error
    except WamError as error:
        raise WamError(f"{name}: {error}") from error
