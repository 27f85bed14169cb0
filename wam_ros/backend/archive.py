"""The messages received so far. Their bulk stays on disk."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from wam_ros.core.errors import WamError
from wam_ros.core.events import Correspondences, GraphEvent, Keyframe, RelativePose
from wam_ros.core.map_config import MemoryConfig
from wam_ros.formats.event_checks import check_event
from wam_ros.formats.journal import Journal
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.records import Outline, outline_of

Ends = tuple[int, int]


class Archive:
    """Holds a message back until both of its keyframes have come."""

    def __init__(self, config: MemoryConfig) -> None:
        self.keyframes: dict[int, Keyframe] = {}  # without their pictures
        self.unstored: set[int] = set()  # keyframes that the disk refused
        self.count = 0  # of the events that have ever become usable
        self._journal = Journal(config)
        self.directory = Path(self._journal.directory)
        self._keyframe_records: dict[int, int] = {}
        self._pose_records: dict[Ends, int] = {}
        self._match_records: dict[Ends, int] = {}
        self._ends_of: defaultdict[int, list[Ends]] = defaultdict(list)
        self._usable: dict[int, int] = {}  # for each record, `count` when it became usable
        self._waiting: dict[int, list[int]] = {}  # records, by a keyframe that they lack

    @property
    def full(self) -> bool:
        return self._journal.full

    def add(self, event: GraphEvent, *, whole: bool = False) -> list[Outline]:
        """Returns the events that have become usable: none for a repeat.

        A `whole` keyframe keeps its pictures even when the scratch file is past its limit.
        """
        check_event(event)
        outline = outline_of(event)
        if isinstance(outline, Keyframe):
            if outline.id in self.keyframes:
                return []
            self.unstored.add(outline.id)
            record = self._journal.append(event, whole=whole)
            self.unstored.discard(outline.id)
            return self._file(outline, record)
        # A failed bridge gives matches without inliers, and a loop may then join the same two keyframes.
        useless = isinstance(event, Correspondences) and not event.inlier.any()
        if useless or (outline.keyframe0, outline.keyframe1) in self._records_like(outline):
            return []
        return self._file(outline, self._journal.append(event, whole=whole))

    def adopt(self, saved: MapFile) -> list[Outline]:
        return [own for record, outline in self._journal.adopt(saved) for own in self._file(outline, record)]

    def remove(self, key: int) -> list[Ends]:
        """With the messages that name it. Returns the ends of those."""
        del self.keyframes[key]
        records, named = [self._keyframe_records.pop(key)], self._ends_of.pop(key, [])
        for ends in named:
            self._ends_of[ends[ends[0] == key]].remove(ends)
            records += [
                table.pop(ends) for table in (self._pose_records, self._match_records) if ends in table
            ]
        for record in records:
            self._usable.pop(record, None)
            self._journal.remove(record)
        self._waiting = {
            lacked: left
            for lacked, held in self._waiting.items()
            if (left := [r for r in held if r not in records])
        }
        return named

    def ends_of(self, key: int) -> list[Ends]:
        """Of the messages that name the keyframe."""
        return self._ends_of.get(key, [])

    def has_pose(self, ends: Ends) -> bool:
        return ends in self._pose_records

    def has_correspondences(self, ends: Ends) -> bool:
        return ends in self._match_records

    def correspondences(self, ends: Ends) -> Correspondences | None:
        event = self._journal.read(self._match_records[ends]) if ends in self._match_records else None
        return event if isinstance(event, Correspondences) else None

    def relative_pose(self, ends: Ends) -> RelativePose | None:
        event = self._journal.read(self._pose_records[ends]) if ends in self._pose_records else None
        return event if isinstance(event, RelativePose) else None

    def with_pictures(self, key: int) -> Keyframe:
        if (record := self._keyframe_records.get(key)) is None:
            raise WamError(f"keyframe {key} has been retired")
        event = self._journal.read(record)
        assert isinstance(event, Keyframe)
        return event

    def records(self, start: int, stop: int) -> Iterator[bytes]:
        """The stored form of the events that became usable while `count` went from `start` to `stop`."""
        newest_first = itertools.takewhile(lambda entry: entry[1] >= start, reversed(self._usable.items()))
        return map(self._journal.record, [record for record, at in newest_first if at < stop][::-1])

    def records_among(self, keys: set[int], loads: list[range]) -> Iterator[bytes]:
        """Those of `keys` that became usable within the given ranges of `count`."""
        named = (*self._pose_records.items(), *self._match_records.items())
        chosen = [self._keyframe_records[key] for key in keys] + [
            r for ends, r in named if keys.issuperset(ends)
        ]
        usable = (record for record in chosen if any(self._usable[record] in span for span in loads))
        return map(self._journal.record, sorted(usable, key=self._usable.__getitem__))

    def close(self) -> None:
        self._journal.close()

    def _records_like(self, outline: Outline) -> dict[Ends, int]:
        return self._pose_records if isinstance(outline, RelativePose) else self._match_records

    def _file(self, outline: Outline, record: int) -> list[Outline]:
        if isinstance(outline, Keyframe):
            self.keyframes[outline.id], self._keyframe_records[outline.id] = outline, record
            self._usable[record], self.count = self.count, self.count + 1
            held = [(outline_of(self._journal.read(own)), own) for own in self._waiting.pop(outline.id, [])]
            return [outline, *(other for other, own in held if self._release(other, own))]
        ends = outline.keyframe0, outline.keyframe1
        if ends not in self._pose_records and ends not in self._match_records:
            for key in ends:
                self._ends_of[key].append(ends)
        self._records_like(outline)[ends] = record
        return [outline] if self._release(outline, record) else []

    def _release(self, outline: Outline, record: int) -> bool:
        """Makes the event usable, or leaves it waiting for a keyframe."""
        assert not isinstance(outline, Keyframe)
        for key in (outline.keyframe0, outline.keyframe1):
            if key not in self.keyframes:
                self._waiting.setdefault(key, []).append(record)
                return False
        self._usable[record], self.count = self.count, self.count + 1
        return True
