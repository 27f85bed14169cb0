"""Keeps the map on disk up to date while it grows."""

import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from wam_ros.backend.archive import Archive
from wam_ros.formats.map_layout import MapLayout
from wam_ros.formats.map_writer import MapWriter, map_target, write_map

SAVE_EVERY_S = 2.0
_RECORDS_A_STEP = 300  # some tens of megabytes
_LOW_DISK_MB = 500  # about ten minutes of exploring


class MapSaver:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._writer: MapWriter | None = None
        self._contained: set[Path] = set()  # the files that hold nothing that the running map lacks
        self._loads: list[range] = []  # of the archive's count
        self._written = 0  # the archive's count, as far as the writer has come
        self._due_s = -math.inf
        self.stale = False  # whether poses have moved since they were written

    def note_loaded(self, path: str | Path, records: range) -> None:
        self._contained.add(map_target(path))
        self._loads.append(records)

    def keep(self, path: str, layout: Callable[[], MapLayout]) -> None:
        """Call it often: it takes one short step at most. An empty path stops the saving."""
        if time.monotonic() < self._due_s:
            return
        self._due_s = time.monotonic() + SAVE_EVERY_S
        if not path:
            self.close()
            return
        writer, count = self._writer_for(path), self._archive.count
        if not writer.placed and count - self._written > _RECORDS_A_STEP:
            self._write(writer, self._written + _RECORDS_A_STEP, None)
            self._due_s = -math.inf
            return
        # A loaded map is not replaced until there is something new.
        if (count > self._written or self.stale) if writer.placed else count > sum(map(len, self._loads)):
            now = layout()  # which may add records
            if self._write(writer, self._archive.count, now, wait=False):
                self._contained.add(writer.target)
                self.stale = False

    def save(self, path: str | Path, layout: MapLayout, *, as_loaded: bool = False) -> None:
        target, archive = map_target(path), self._archive
        if self._writer and self._writer.target == target:
            self._write(self._writer_for(path), archive.count, layout)
        else:
            records = (
                archive.records_among(set(layout.poses), self._loads)
                if as_loaded
                else archive.records(0, archive.count)
            )
            write_map(path, records, layout, continues=target in self._contained)
        self._contained.add(target)

    def warning(self) -> str | None:
        """What will soon cost a part of the map, or does already."""
        for folder in (self._archive.directory, *([self._writer.target.parent] if self._writer else [])):
            if folder.exists() and (free_mb := shutil.disk_usage(folder).free >> 20) < _LOW_DISK_MB:
                return f"{folder}: only {free_mb} MiB are free, so the map will soon not be saved: make room"
        if self._archive.full and not self._writer:
            return "the scratch file is full, so new images are dropped: set map.save or memory.max_disk_mb"
        return None

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer, self._written = None, 0

    def _write(self, writer: MapWriter, stop: int, layout: MapLayout | None, *, wait: bool = True) -> bool:
        if written := writer.write(self._archive.records(self._written, stop), layout, wait=wait):
            self._written = stop
        return written

    def _writer_for(self, path: str | Path) -> MapWriter:
        target = map_target(path)
        if self._writer and self._writer.displaced:
            self._contained.discard(self._writer.target)
            self.close()
        if not self._writer or self._writer.target != target:
            self.close()
            self._writer = MapWriter(path, continues=target in self._contained)
        return self._writer
