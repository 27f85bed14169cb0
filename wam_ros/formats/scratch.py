"""Bytes in a scratch file, so that hours of running cost disk rather than memory."""

import sqlite3
import tempfile
import threading

from wam_ros.core.errors import WamError


class Scratch:
    """Safe to share between threads. SQLite reuses the room of what is removed, and the file vanishes with
    the process."""

    def __init__(self, directory: str) -> None:
        self.directory, self.nbytes = directory or tempfile.gettempdir(), 0
        self._lock = threading.Lock()
        try:
            with tempfile.NamedTemporaryFile(prefix="wam_ros_", dir=self.directory) as file:
                self._database = sqlite3.connect(file.name, isolation_level=None, check_same_thread=False)
                self._database.executescript(
                    "PRAGMA page_size = 16384;"  # each page is a system call, and a keyframe has 200 kB
                    "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;"
                    "PRAGMA secure_delete = OFF; CREATE TABLE blobs (number INTEGER PRIMARY KEY, data BLOB)"
                )
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error

    def put(self, number: int, data: bytes) -> None:
        with self._lock:
            try:
                self._database.execute("INSERT INTO blobs VALUES (?, ?)", (number, data))
            except sqlite3.Error as error:
                raise self._failure(error) from error
            self.nbytes += len(data)

    def get(self, number: int) -> bytes | None:
        with self._lock:
            row = self._database.execute("SELECT data FROM blobs WHERE number = ?", (number,)).fetchone()
        return row and row[0]

    def remove(self, number: int) -> None:
        with self._lock:
            sizes = self._database.execute("SELECT length(data) FROM blobs WHERE number = ?", (number,))
            self.nbytes -= sum(size for (size,) in sizes)
            self._database.execute("DELETE FROM blobs WHERE number = ?", (number,))

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _failure(self, error: Exception) -> WamError:
        cause = getattr(error, "strerror", None) or error
        return WamError(f"{self.directory}: cannot write a scratch file ({cause}): set memory.directory")
