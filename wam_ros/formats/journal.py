"""The graph's events in a scratch file, so that hours of running cost disk rather than memory."""

import dataclasses
import os
import tempfile
import threading
from array import array

from wam_ros.core.errors import WamError
from wam_ros.core.events import GraphEvent, Keyframe
from wam_ros.core.map_config import MemoryConfig
from wam_ros.formats.records import decode_event, encode_event


class Journal:
    """Append-only, and safe to share between threads. The file vanishes with the process."""

    def __init__(self, config: MemoryConfig) -> None:
        self.directory = config.directory or tempfile.gettempdir()
        try:
            self._file = tempfile.TemporaryFile(prefix="wam_ros_", dir=self.directory, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from error
        self._limit = config.max_disk_mb << 20
        self._offsets = array("q", [0])
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @property
    def full(self) -> bool:
        """Once true, keyframes are stored without their pictures."""
        return self._offsets[-1] >= self._limit

    def append(self, event: GraphEvent, *, whole: bool = False) -> int:
        """An event that must stay `whole`, such as a loaded map's, is exempt from the limit."""
        if self.full and not whole and isinstance(event, Keyframe):
            event = dataclasses.replace(event, image=b"", depth=b"")
        record = encode_event(event)
        with self._lock:
            start, written = self._offsets[-1], 0
            try:
                while written < len(record):
                    written += os.pwrite(self._file.fileno(), record[written:], start + written)
            except OSError as error:
                raise self._failure(error) from error
            self._offsets.append(start + written)
            self._limit += written if whole else 0
            return len(self) - 1

    def record(self, index: int) -> bytes:
        start, end = self._offsets[index], self._offsets[index + 1]
        return os.pread(self._file.fileno(), end - start, start)

    def read(self, index: int) -> GraphEvent:
        return decode_event(self.record(index))

    def close(self) -> None:
        self._file.close()

    def _failure(self, error: OSError) -> WamError:
        return WamError(
            f"{self.directory}: cannot write a scratch file ({error.strerror}): set memory.directory"
        )
