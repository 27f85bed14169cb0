"""Levels a map by its floor, for a camera with neither a mount nor an IMU."""

from collections.abc import Callable

import numpy as np

from wam_ros.core.events import Keyframe
from wam_ros.dense.depth_image import DepthImage
from wam_ros.dense.floor import find_floor
from wam_ros.dense.scans import Scans
from wam_ros.geometry.keyframe_graph import KeyframeGraph

_SAMPLED_KEYFRAMES = 32
_LEAST_TILT_DEG = 0.5  # the floor's normal is known no better


def starts_unmounted(keyframe: Keyframe) -> bool:
    """Without a mount, odometry begins at the camera itself, with z to the top of the image."""
    pose = keyframe.odom_from_camera
    return bool(np.abs(pose[:3, 3]).max() < 1e-9 and pose[2, 1] < -1 + 1e-9)


class FloorLeveller:
    """Looks for the floor each time that a map has doubled, so the frame settles early."""

    def __init__(
        self, graph: KeyframeGraph, with_pictures: Callable[[int], Keyframe], max_range_m: float
    ) -> None:
        self._graph, self._with_pictures, self._max_range_m = graph, with_pictures, max_range_m
        self._sizes: dict[int, int] = {}  # at the last look, by the map's anchor
        self._images: dict[int, DepthImage | None] = {}  # of that look, of which the next needs many

    def forget(self, key: int) -> None:
        self._sizes.pop(key, None)
        self._images.pop(key, None)

    def level(self, members: list[int], *, final: bool = False) -> None:
        if not final and len(members) < 2 * self._sizes.get(members[0], 0):
            return
        self._sizes[members[0]] = len(members)
        poses = {key: self._graph.poses[key] for key in members[:: -(-len(members) // _SAMPLED_KEYFRAMES)]}
        self._images = {
            key: self._images[key] if key in self._images else DepthImage.of(self._with_pictures(key))
            for key in poses
        }
        floor = find_floor(Scans(poses, self._images.__getitem__, self._max_range_m))
        if floor.is_level and floor.tilt_deg > _LEAST_TILT_DEG:
            self._graph.turn_map(members[0], floor.floor_from_map[:3, :3])
