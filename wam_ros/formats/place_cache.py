"""NAME.places beside a map: what retrieval knows of its keyframes, so that opening it need not encode them.

It is only a cache. Whatever is wrong with it costs time and nothing else.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

_log = logging.getLogger(__name__)
_TABLES = """
    CREATE TABLE IF NOT EXISTS vocabulary_1 (data BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS vectors_1 (keyframe INTEGER PRIMARY KEY, stamp INTEGER, data BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS samples_1 (keyframe INTEGER PRIMARY KEY, data BLOB NOT NULL);
"""
_WAIT_S = 2.0


class PlaceCache:
    def __init__(self, map_path: str | Path) -> None:
        target = Path(map_path).expanduser().resolve()
        self._path = target.with_name(f"{target.name}.places")

    def read(self, stamps_ns: Mapping[int, int]) -> tuple[bytes, dict[int, bytes]]:
        """The vocabulary, and the vector of each of the given keyframes that it holds."""
        with self._open("rw") as database:
            if database and (vocabulary := database.execute("SELECT data FROM vocabulary_1").fetchone()):
                rows = database.execute("SELECT keyframe, stamp, data FROM vectors_1")
                return vocabulary[0], {key: data for key, stamp, data in rows if stamps_ns.get(key) == stamp}
        return b"", {}

    def samples(self, keys: Iterable[int]) -> dict[int, bytes]:
        """Of those keyframes that it holds."""
        with self._open("rw") as database:
            if database:
                query = "SELECT keyframe, data FROM samples_1 WHERE keyframe = ?"
                return dict(row for key in keys for row in database.execute(query, (key,)))
        return {}

    def write(
        self,
        vocabulary: bytes,
        places: Mapping[int, tuple[int, bytes]],
        sample: Callable[[int], bytes | None],
    ) -> None:
        """`places` holds each keyframe's stamp and vector. Only what has changed is written."""
        stored_vocabulary, stored = self.read({key: stamp for key, (stamp, _) in places.items()})
        kept = {
            key for key, data in stored.items() if (stored_vocabulary, data) == (vocabulary, places[key][1])
        }
        with self._open("rwc") as database:
            if not database:
                return
            database.executescript(_TABLES)
            with database:
                stale = [
                    row for row in database.execute("SELECT keyframe FROM vectors_1") if row[0] not in kept
                ]
                for table in ("vectors_1", "samples_1"):
                    database.executemany(f"DELETE FROM {table} WHERE keyframe = ?", stale)
                database.execute("DELETE FROM vocabulary_1")
                database.execute("INSERT INTO vocabulary_1 VALUES (?)", (vocabulary,))
                for key in places.keys() - kept:
                    if data := sample(key):
                        database.execute("INSERT INTO vectors_1 VALUES (?, ?, ?)", (key, *places[key]))
                        database.execute("INSERT OR REPLACE INTO samples_1 VALUES (?, ?)", (key, data))

    @contextmanager
    def _open(self, mode: str) -> Iterator[sqlite3.Connection | None]:
        """Swallows the database's errors, those of the `with` block included."""
        try:
            database = sqlite3.connect(f"{self._path.as_uri()}?mode={mode}", _WAIT_S, uri=True)
        except sqlite3.Error:
            yield None
            return
        try:
            with closing(database):
                yield database
        except (sqlite3.Error, OverflowError) as error:
            _log.info("%s is not used: %s", self._path, error)
