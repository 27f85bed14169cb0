"""A saved map of any version: the graph's events, and the poses that the back end found for them.

It holds images rather than features, so it outlives a change of weights.
"""

import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import Alignment, GraphEvent, Keyframe
from wam_ros.formats.event_checks import check_alignment, check_event
from wam_ros.formats.map_database import MAP_VERSION, is_map_database, read_database
from wam_ros.formats.map_layout import NewerMapError, StoredMap
from wam_ros.formats.map_zip import read_zip
from wam_ros.formats.records import decode_event

_DAMAGE = (
    WamError,
    sqlite3.Error,
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    EOFError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)


class MapFile:
    """A map on disk. Opening it checks all of it, so that a damaged one changes nothing in its reader."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        with self._open() as stored:
            self.version, layout = stored.version, stored.layout
            # map_from_camera, with the keyframe's scale in its rotation block.
            self.poses, self.rejected = dict(layout.poses), set(layout.rejected)
            self.anchors = list(layout.anchors)  # none in version 1
            self.alignments = dict(layout.alignments)
            _check(stored)

    def events(self) -> Iterator[GraphEvent]:
        """Every keyframe comes before the events that name it.

        A back end may be extending the map. The keyframes that it has added since the opening are left out.
        """
        with self._open() as stored:
            if not self.poses.keys() <= stored.layout.poses.keys():
                raise ValueError("it was replaced while it was being read")
            for event in map(decode_event, stored.records):
                named = {event.id} if isinstance(event, Keyframe) else {event.keyframe0, event.keyframe1}
                if named <= self.poses.keys():
                    yield event

    @contextmanager
    def _open(self) -> Iterator[StoredMap]:
        file = Path(self._path).expanduser()
        try:
            with (read_database if is_map_database(file) else read_zip)(file) as stored:
                yield stored
        except NewerMapError as error:
            raise WamError(
                f"{self._path}: the map has version {error}, and this wam_ros reads up to "
                f"version {MAP_VERSION}: update wam_ros"
            ) from error
        except OSError as error:
            raise WamError(f"{self._path}: cannot read the map: {error.strerror}") from error
        except _DAMAGE as error:
            raise WamError(f"{self._path}: damaged, or not a wam_ros map ({str(error)[:200]})") from error


def _check(stored: StoredMap) -> None:
    poses, seen = stored.layout.poses, set[int]()
    for key, pose in poses.items():
        if not _is_similarity(pose):
            raise ValueError(f"the pose of keyframe {key} is not a finite rotation, scale and translation")
    for key, row in stored.layout.alignments.items():
        check_alignment(Alignment(0, "", key, row[:3], *row[3:]))
    for event in map(decode_event, stored.records):
        check_event(event)
        if not isinstance(event, Keyframe):
            if not {event.keyframe0, event.keyframe1} <= seen:
                raise ValueError(f"it lacks keyframe {event.keyframe0} or {event.keyframe1}")
        elif event.id in seen:
            raise ValueError(f"it holds keyframe {event.id} twice")
        else:
            seen.add(event.id)
    if seen != poses.keys() or not seen.issuperset(stored.layout.anchors):
        raise ValueError(f"its {len(poses)} poses are not those of its {len(seen)} keyframes")


def _is_similarity(pose: np.ndarray) -> bool:
    if not np.abs(pose).max() < 1e12:
        return False
    block = pose[:3, :3]
    square = block @ block.T
    return bool(
        np.linalg.det(block) > 0 and np.abs(square - square[0, 0] * np.eye(3)).max() < 1e-2 * square[0, 0]
    )
