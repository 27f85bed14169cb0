"""The graph's events on disk: new ones in a scratch file, and a loaded map's in that map."""

import dataclasses
import itertools
from collections.abc import Iterator

from wam_ros.core.errors import WamError
from wam_ros.core.events import GraphEvent, Keyframe
from wam_ros.core.map_config import MemoryConfig
from wam_ros.formats.map_file import MapFile, MapRecords
from wam_ros.formats.records import Outline, decode_event, encode_event, outline_of
from wam_ros.formats.scratch import Scratch


class Journal:
    """Safe to share between threads. Indices only rise."""

    def __init__(self, config: MemoryConfig) -> None:
        self._scratch, self._limit = Scratch(config.directory), config.max_disk_mb << 20
        self.directory = self._scratch.directory
        self._indices = itertools.count()
        self._exempt: dict[int, int] = {}  # the sizes of the records that do not count towards the limit
        self._in_maps: dict[int, tuple[MapRecords, int]] = {}
        self._maps: list[MapRecords] = []

    @property
    def full(self) -> bool:
        """While true, keyframes are stored without their pictures."""
        return self._scratch.nbytes >= self._limit

    def append(self, event: GraphEvent, *, whole: bool = False) -> int:
        """An event that must stay `whole`, such as a loaded map's, is exempt from the limit."""
        if self.full and not whole and isinstance(event, Keyframe):
            event = dataclasses.replace(event, image=b"", depth=b"")
        index, record = next(self._indices), encode_event(event)
        self._scratch.put(index, record)
        if whole:
            self._exempt[index] = len(record)
            self._limit += len(record)
        return index

    def adopt(self, saved: MapFile) -> Iterator[tuple[int, Outline]]:
        """Each of the map's events, with its index. Only a map of version 1 is copied."""
        if saved.outline is None:
            yield from ((self.append(event, whole=True), outline_of(event)) for event in saved.events())
            return
        self._maps.append(records := saved.records())
        for index, (number, outline) in zip(self._indices, saved.outline, strict=False):
            self._in_maps[index] = records, number
            yield index, outline

    def record(self, index: int) -> bytes:
        if place := self._in_maps.get(index):
            return place[0].read(place[1])
        if (record := self._scratch.get(index)) is None:
            raise WamError("a keyframe was retired while it was being read")
        return record

    def read(self, index: int) -> GraphEvent:
        if place := self._in_maps.get(index):
            return place[0].event(place[1])
        return decode_event(self.record(index))

    def remove(self, index: int) -> None:
        if not self._in_maps.pop(index, None):
            self._scratch.remove(index)
            self._limit -= self._exempt.pop(index, 0)

    def close(self) -> None:
        self._scratch.close()
        for records in self._maps:
            records.close()
