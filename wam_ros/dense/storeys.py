"""Sorts a map's keyframes into the floors of a building."""

from dataclasses import dataclass, replace

import numpy as np

from wam_ros.dense.floor import Floor, find_floor, surface_samples
from wam_ros.dense.ground import (
    FURNITURE_HIGH_M,
    SAME_HEIGHT_M,
    STEEPEST,
    Ground,
    find_ground,
    groups,
    is_flat,
    nearest_keyframe,
    neighbours,
)
from wam_ros.dense.scans import Scans
from wam_ros.geometry.rigid import make_pose, transform

_FACING_UP = np.cos(np.arctan(STEEPEST) + np.radians(5))  # with the noise of a normal


@dataclass(frozen=True, eq=False)
class Storey:
    floor: Floor
    scans: Scans  # in the floor's frame. Those on a ramp near the next storey belong to both.
    feet: np.ndarray  # (N, 3): the ground under each of their cameras


@dataclass(frozen=True, eq=False)
class Building:
    storeys: list[Storey]  # from the bottom up; at least one
    cameras: np.ndarray  # (N, 3) in the map
    numbers: np.ndarray  # (N,): the storey that each is on

    def storey_at(self, camera: np.ndarray) -> int:
        """The number of the storey that a camera at this place in the map is on."""
        return int(self.numbers[nearest_keyframe(self.cameras, camera)])


def find_storeys(scans: Scans) -> Building | None:
    """None without a keyframe."""
    if not scans.poses:
        return None
    lowest = find_floor(scans)
    poses = {key: lowest.floor_from_map @ pose for key, pose in scans.poses.items()}
    cameras = np.array([pose[:3, 3] for pose in poses.values()])
    ground = find_ground(cameras, [_treads(replace(scans, poses={key: pose})) for key, pose in poses.items()])
    heights_m, numbers = _levels(ground)
    keys, storeys = np.array(list(poses), object), []
    for number, height_m in enumerate(heights_m):
        members = _with_overlap(ground.feet, numbers == number, scans.max_range_m) & ~ground.between
        down = make_pose(np.eye(3), (0, 0, -height_m))
        floor = replace(
            lowest, floor_from_map=down @ lowest.floor_from_map, seen=lowest.seen or bool(ground.known.any())
        )
        own = replace(scans, poses={key: down @ poses[key] for key in keys[members]})
        storeys.append(Storey(floor, own, transform(down, ground.feet[members])))
    return Building(storeys, np.array([pose[:3, 3] for pose in scans.poses.values()]), numbers)


def _treads(scans: Scans) -> np.ndarray:
    points, normals = surface_samples(scans)
    return points[normals[:, 2] > _FACING_UP]


def _levels(ground: Ground) -> tuple[np.ndarray, np.ndarray]:
    """The floors' heights, rising, and the number of each keyframe's floor.

    A stretch of flat ground is on one floor however far it drifts. Stretches share a floor unless one could
    lie over the other, and a ramp belongs to the nearer of the floors at its ends.
    """
    feet = np.where(ground.known[:, None], ground.feet, np.nan)
    flat = is_flat(feet)
    if not flat.any():
        return np.median(ground.feet[:, 2], keepdims=True), np.zeros(len(feet), int)
    pairs = neighbours(np.where(flat[:, None], feet, np.nan))
    pairs = pairs[np.abs(feet[pairs[:, 0], 2] - feet[pairs[:, 1], 2]) < SAME_HEIGHT_M]
    heights_m: list[float] = []
    own_m = np.zeros(len(feet))
    for stretch in sorted(groups(np.flatnonzero(flat), pairs), key=len, reverse=True):
        height_m = float(np.median(feet[stretch, 2]))
        if all(abs(height_m - other) > FURNITURE_HIGH_M for other in heights_m):
            heights_m.append(height_m)
        own_m[stretch] = heights_m[np.argmin(np.abs(np.subtract(heights_m, height_m)))]
    return np.unique(own_m[flat][nearest_keyframe(feet[flat], ground.feet)], return_inverse=True)


def _with_overlap(feet: np.ndarray, members: np.ndarray, reach_m: float) -> np.ndarray:
    """Adds the next stretch of each ramp, so that a robot is well inside both grids as its floor changes."""
    step = feet - feet[members][nearest_keyframe(feet[members], feet)]
    way_m, rise_m = np.hypot(*step[:, :2].T), np.abs(step[:, 2])
    return members | ((way_m < reach_m) & (rise_m < np.minimum(STEEPEST * way_m, FURNITURE_HIGH_M / 2)))
