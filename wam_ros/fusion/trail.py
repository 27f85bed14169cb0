"""The camera's latest poses while there is no state yet, kept up with the map as it improves."""

from collections import OrderedDict
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.events import Revision
from wam_ros.fusion.initialiser import Sighting
from wam_ros.geometry.similarity import rigid_part
from wam_ros.mapping.local_map import LocalMap
from wam_ros.tracking.odometer import Fix

_KEPT_NS = 10_000_000_000
_SPACING_NS = 140_000_000  # nearer poses share their errors, and add only cost


@dataclass(eq=False)
class _Entry:
    fix: Fix
    map_from_keyframe: np.ndarray  # a similarity

    @property
    def pose(self) -> np.ndarray:
        return rigid_part(self.map_from_keyframe @ self.fix.keyframe_from_camera)


class Trail:
    def __init__(self) -> None:
        self._entries: OrderedDict[int, _Entry] = OrderedDict()

    def add(self, stamp_ns: int, fix: Fix, local_map: LocalMap) -> None:
        self._entries[stamp_ns] = _Entry(fix, local_map.similarity(fix.keyframe))
        while len(self._entries) > 4 and stamp_ns - next(iter(self._entries)) > _KEPT_NS:
            self._entries.popitem(last=False)

    def revise(self, revision: Revision) -> None:
        if (entry := self._entries.get(revision.stamp_ns)) and entry.fix.keyframe == revision.keyframe:
            entry.fix = replace(entry.fix, keyframe_from_camera=revision.keyframe_from_camera)

    def take_map(self, local_map: LocalMap, correction: np.ndarray) -> None:
        for entry in self._entries.values():
            key = entry.fix.keyframe
            known = key in local_map.keyframes
            entry.map_from_keyframe = (
                local_map.similarity(key) if known else correction @ entry.map_from_keyframe
            )

    def pose_at(self, stamp_ns: int) -> np.ndarray | None:
        return self._entries[stamp_ns].pose if stamp_ns in self._entries else None

    def sightings(self) -> list[Sighting]:
        """Evenly thinned, and ending with the latest."""
        found: list[Sighting] = []
        for stamp_ns, entry in reversed(self._entries.items()):
            if not found or found[-1].stamp_ns - stamp_ns >= _SPACING_NS:
                found.append(Sighting(stamp_ns, entry.pose, entry.fix.own_covariance))
        return found[::-1]
