"""Finds the floor: a broad surface that faces up, and has next to nothing under it."""

from dataclasses import dataclass, replace

import numpy as np

from wam_ros.dense.scans import Scans
from wam_ros.geometry.rigid import from_quaternion

_SAMPLED_KEYFRAMES = 100
_STEP = 4  # pixels between the points that give a normal; nearer ones would give mostly noise
_CONES_DEG = (40, 25, 15, 10, 10)  # the first is the most that the map's z may be off the vertical
_SLAB_M = 0.05  # half the thickness of a surface, with the noise of depth and poses
_MIN_POINTS = 50
# A floor that shows only far off has few points, so it is known by its area: so many squares of this side.
_MIN_SQUARES, _SQUARE_M = 12, 0.2
_MIN_SPREAD_M = 0.3  # across a floor, for its plane to tell the vertical better than the normals do
_UPRIGHT_DEG, _ABOUT_UPRIGHT_DEG = 5, 20
# Points under the floor, such as reflections, for each one on it. A desk or a counter has more.
_MAX_UNDER = 0.1
_STRAY_PERCENT = 0.1


@dataclass(frozen=True, eq=False)
class Floor:
    floor_from_map: np.ndarray  # turns and lifts the map as little as puts the floor at z = 0
    seen: bool  # otherwise it is at the lowest thing seen, or at the map's origin if that is lower
    is_level: bool  # whether z is known to be up: by the floor, or by counters and walls that agree

    @property
    def tilt_deg(self) -> float:
        return float(np.degrees(np.arccos(min(1.0, self.floor_from_map[2, 2]))))


def find_floor(scans: Scans) -> Floor:
    chosen = list(scans.poses)[:: max(1, len(scans.poses) // _SAMPLED_KEYFRAMES)]
    points, normals = surface_samples(replace(scans, poses={key: scans.poses[key] for key in chosen}))
    up = np.array([0.0, 0.0, 1.0])
    for cone_deg in _CONES_DEG:  # mean shift
        level = normals @ up > np.cos(np.radians(cone_deg))
        if level.sum() >= _MIN_POINTS:
            up = normals[level].sum(axis=0)
            up /= np.linalg.norm(up)
    heights = np.sort(points[level] @ up)
    support = np.searchsorted(heights, heights + _SLAB_M) - np.searchsorted(heights, heights - _SLAB_M)
    under = np.searchsorted(np.sort(points @ up), heights - 3 * _SLAB_M)
    support[under > _MAX_UNDER * support] = 0
    height_m = heights[np.argmax(support)] if support.any() else np.inf
    slab = points[level & (np.abs(points @ up - height_m) < _SLAB_M)]
    squares = np.unique(np.floor(slab @ _levelling(up, 0.0)[:2, :3].T / _SQUARE_M), axis=0)
    if len(slab) < _MIN_POINTS and len(squares) < _MIN_SQUARES:
        lowest_m = np.percentile(points @ up, _STRAY_PERCENT) if len(points) else 0.0
        is_level = bool(level.sum() >= _MIN_POINTS and _walls_agree(normals, up))
        return Floor(_levelling(up, min(0.0, float(lowest_m))), seen=False, is_level=is_level)
    points, centre = points[level], up * height_m
    for reach_m in (2 * _SLAB_M, 2 * _SLAB_M, _SLAB_M, _SLAB_M):  # a plane through the slab's points
        slab = points[np.abs((points - centre) @ up) < reach_m]
        centre = slab.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(slab.T))
        broad = len(slab) >= _MIN_POINTS and variances[1] > _MIN_SPREAD_M**2
        if broad and abs(axes[:, 0] @ up) > np.cos(np.radians(_CONES_DEG[-1])):
            up = axes[:, 0] * np.sign(axes[:, 0] @ up)
    return Floor(_levelling(up, float(centre @ up)), seen=True, is_level=True)


def _walls_agree(normals: np.ndarray, up: np.ndarray) -> bool:
    """Whether most of what is about upright is quite so, which it is not beside a ramp or a lectern."""
    lean_deg = np.degrees(np.arcsin(np.abs(normals @ up).clip(max=1)))
    walls = lean_deg[lean_deg < _ABOUT_UPRIGHT_DEG]
    return bool(len(walls) >= _MIN_POINTS and np.median(walls) < _UPRIGHT_DEG)


def _levelling(up: np.ndarray, height_m: float) -> np.ndarray:
    return from_quaternion(np.array([0, 0, -height_m]), np.array([up[1], -up[0], 0, 1 + up[2]]))


def surface_samples(scans: Scans) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) points in the map, and their unit normals, which face the camera."""
    rows = [np.zeros((0, 6))]
    for pose, image in scans:
        points = image.points(pose, scans.max_range_m, _STEP)
        normals = np.cross(points[2:, 1:-1] - points[:-2, 1:-1], points[1:-1, 2:] - points[1:-1, :-2])
        with np.errstate(invalid="ignore"):
            normals /= np.linalg.norm(normals, axis=2, keepdims=True)
        both = np.concatenate([points[1:-1, 1:-1], normals], axis=2).reshape(-1, 6)
        rows.append(both[np.isfinite(both).all(axis=1)])
    samples = np.concatenate(rows)
    return samples[:, :3], samples[:, 3:]
