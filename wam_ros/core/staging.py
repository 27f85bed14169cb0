"""A hidden folder in which results are written, to be moved to their places once they are whole."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

STAGING_PREFIX = ".partial-"


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Also removes those that killed processes have left in `parent`."""
    for left in parent.glob(f"{STAGING_PREFIX}????????"):
        with suppress(OSError), _opened(left) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if any(left.iterdir()):  # an empty one may be about to be locked
                shutil.rmtree(left)
    with (
        tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent) as name,
        _opened(Path(name)) as folder,
    ):
        with suppress(OSError):  # where folders cannot be locked, none is removed either
            fcntl.flock(folder, fcntl.LOCK_SH)
        yield Path(name)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
