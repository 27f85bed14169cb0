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
        self._loaded_records = 0
        self._due_s = -math.inf
        self.stale = False  # whether poses have moved since they were written

    def note_loaded(self, path: str | Path, records: int) -> None:
        self._contained.add(map_target(path))
        self._loaded_records += records

    def keep(self, path: str, layout: Callable[[], MapLayout]) -> None:
        """Call it often: it takes one short step at most. An empty path stops the saving."""
        if time.monotonic() < self._due_s:
            return
        self._due_s = time.monotonic() + SAVE_EVERY_S
        if not path:
            self.close()
            return
        writer = self._writer_for(path)
        unwritten = len(self._archive) - writer.count
        if not writer.placed and unwritten > _RECORDS_A_STEP:
            writer.write(self._archive.records(writer.count, _RECORDS_A_STEP), None)
            self._due_s = -math.inf
            return
        # A loaded map is not replaced until there is something new.
        changed = (unwritten or self.stale) if writer.placed else len(self._archive) > self._loaded_records
        if changed and writer.write(self._archive.records(writer.count), layout(), wait=False):
            self._contained.add(writer.target)
            self.stale = False

    def save(self, path: str | Path, layout: MapLayout) -> None:
        """The layout's keyframes, which need not be all."""
        target = map_target(path)
        if self._writer and self._writer.target == target:
            writer = self._writer_for(path)
            writer.write(self._archive.records(writer.count), layout)
        else:
            write_map(
                path, self._archive.records_of(layout.poses), layout, continues=target in self._contained
            )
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
        self._writer = None

    def _writer_for(self, path: str | Path) -> MapWriter:
        target = map_target(path)
        if self._writer and self._writer.displaced:
            self._contained.discard(self._writer.target)
            self.close()
        if not self._writer or self._writer.target != target:
            self.close()
            self._writer = MapWriter(path, continues=target in self._contained)
        return self._writer
