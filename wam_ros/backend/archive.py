"""The messages received so far. Their bulk stays on disk."""

import dataclasses
from array import array
from collections.abc import Collection, Iterator
from pathlib import Path

from wam_ros.core.errors import WamError
from wam_ros.core.events import Correspondences, GraphEvent, Keyframe
from wam_ros.core.map_config import MemoryConfig
from wam_ros.formats.event_checks import check_event
from wam_ros.formats.journal import Journal

Ends = tuple[int, int]


class Archive:
    """Holds a message back until both of its keyframes have come."""

    def __init__(self, config: MemoryConfig) -> None:
        self.keyframes: dict[int, Keyframe] = {}  # without their pictures
        self.unstored: set[int] = set()  # keyframes that the disk refused
        self._journal = Journal(config)
        self.directory = Path(self._journal.directory)
        self._keyframe_records: dict[int, int] = {}
        self._pose_records: dict[Ends, int] = {}
        self._match_records: dict[Ends, int] = {}
        self._usable = array("q")  # records, in the order in which they became usable
        self._waiting: dict[int, list[int]] = {}  # records, by a keyframe that they lack

    def __len__(self) -> int:
        """The number of usable events."""
        return len(self._usable)

    @property
    def full(self) -> bool:
        return self._journal.full

    def add(self, event: GraphEvent, *, whole: bool = False) -> list[GraphEvent]:
        """Returns the events that have become usable: none for a repeat.

        A `whole` keyframe keeps its pictures even when the scratch file is past its limit.
        """
        check_event(event)
        if isinstance(event, Keyframe):
            if event.id in self.keyframes:
                return []
            try:
                self._keyframe_records[event.id] = self._journal.append(event, whole=whole)
            except WamError:
                self.unstored.add(event.id)
                raise
            self.unstored.discard(event.id)
            self._usable.append(self._keyframe_records[event.id])
            self.keyframes[event.id] = dataclasses.replace(event, image=b"", depth=b"")
            held = [(self._journal.read(record), record) for record in self._waiting.pop(event.id, [])]
            return [event, *(other for other, record in held if self._release(other, record))]
        records = self._match_records if isinstance(event, Correspondences) else self._pose_records
        ends = event.keyframe0, event.keyframe1
        if ends in records:
            return []
        records[ends] = self._journal.append(event, whole=whole)
        return [event] if self._release(event, records[ends]) else []

    def correspondences(self, ends: Ends) -> Correspondences | None:
        event = self._journal.read(self._match_records[ends]) if ends in self._match_records else None
        return event if isinstance(event, Correspondences) else None

    def with_pictures(self, key: int) -> Keyframe:
        event = self._journal.read(self._keyframe_records[key])
        assert isinstance(event, Keyframe)
        return event

    def records_of(self, keys: Collection[int]) -> Iterator[bytes]:
        """The stored form of the given keyframes, and then of the messages between them."""
        yield from (self._journal.record(self._keyframe_records[key]) for key in keys)
        for records in (self._pose_records, self._match_records):
            yield from (self._journal.record(r) for (a, b), r in records.items() if a in keys and b in keys)

    def records(self, start: int, most: int | None = None) -> Iterator[bytes]:
        """The stored form of the usable events from `start` on, in the order in which they became usable."""
        return map(self._journal.record, self._usable[start:][:most])

    def close(self) -> None:
        self._journal.close()

    def _release(self, event: GraphEvent, record: int) -> bool:
        """Makes the event usable, or leaves it waiting for a keyframe."""
        assert not isinstance(event, Keyframe)
        for key in (event.keyframe0, event.keyframe1):
            if key not in self.keyframes:
                self._waiting.setdefault(key, []).append(record)
                return False
        self._usable.append(record)
        return True
