"""A map written while it grows, so that saving has little left to write."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from wam_ros.formats.map_file import MapWriter, partial_path


class MapDraft:
    """It has no name until it is finished, so a kill leaves nothing behind.

    A draft only saves time. If the disk or its file system refuses one, `finish` returns False.
    """

    def __init__(self, path: str | Path) -> None:
        self.path, self._target = path, Path(path).expanduser().resolve()
        self._writer: MapWriter | None = None
        with contextlib.suppress(OSError):
            self._target.parent.mkdir(parents=True, exist_ok=True)
            self._file = os.fdopen(os.open(self._target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
            self._writer = MapWriter(self._file)

    @property
    def alive(self) -> bool:
        return self._writer is not None

    @property
    def count(self) -> int:
        return self._writer.count if self._writer else 0

    def add(self, record: bytes) -> None:
        try:
            if self._writer:
                self._writer.add(record)
        except OSError:
            self.close()

    def finish(self, poses: dict[int, np.ndarray], rejected: Iterable[tuple[int, int]]) -> bool:
        """Puts the map in place, atomically."""
        if self._writer is None:
            return False
        partial = partial_path(self._target)
        try:
            self._writer.finish(poses, rejected)
            # Python follows the link only when it is given a directory's descriptor, which this path ignores.
            os.link(f"/proc/self/fd/{self._file.fileno()}", partial, src_dir_fd=self._file.fileno())
            partial.replace(self._target)
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()
            return False
        finally:
            self.close()
        return True

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with contextlib.suppress(OSError), self._file:
                writer.close()
