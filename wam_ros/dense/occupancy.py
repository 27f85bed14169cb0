"""The occupancy grid: where a robot on the floor would meet something, and where it would not."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.grid_config import GridConfig
from wam_ros.dense.floor import Floor, find_floor
from wam_ros.dense.scans import Scans
from wam_ros.dense.surfaces import Voxels, still_there

UNKNOWN, FREE, OCCUPIED = -1, 0, 100  # as in nav_msgs/OccupancyGrid
_MAX_CELLS = 100_000_000
_MIN_POINTS = 3  # in an occupied cell; fewer are stray depths
_BEARINGS = 360
_SUBPIXEL_BITS = 4
_MAX_TILT_DEG = 5.0


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    cells: np.ndarray  # (rows, columns) int8; x grows with the column, and y with the row
    resolution_m: float
    origin_m: np.ndarray  # (2,): the outer corner of cell (0, 0), in the floor's frame
    floor: Floor

    @property
    def caveat(self) -> str | None:
        """What a user must know before a robot plans on this grid."""
        if not self.floor.seen:
            return "no floor was seen, so the grid may lack low obstacles: point the camera further down"
        if self.floor.tilt_deg > _MAX_TILT_DEG:
            return (
                f"the floor is tilted by {self.floor.tilt_deg:.0f}° in the map, and the grid lies in the "
                "floor: to plan on it, map with the camera's true mount on /tf_static"
            )
        return None


def occupancy_grid(scans: Scans, config: GridConfig) -> OccupancyGrid | None:
    """None if no keyframe has depth within range."""
    if config.min_height_m >= config.max_height_m:
        raise WamError("grid.min_height_m must be less than grid.max_height_m")
    floor = find_floor(scans)
    scans = replace(scans, poses={key: floor.floor_from_map @ pose for key, pose in scans.poses.items()})
    voxels, outlines = Voxels(config.resolution_m), []
    for pose, image in scans:
        points = image.points(pose, scans.max_range_m).reshape(-1, 3)
        # Points under the floor are a stairwell or a reflection, and show nothing to drive on.
        points = points[(points[:, 2] > -config.min_height_m) & (points[:, 2] < config.max_height_m)]
        if len(points):
            blocking = points[:, 2] > config.min_height_m
            voxels.add(points[blocking])
            outlines.append(_clear_outline(pose[:2, 3], points[:, :2], blocking))
    if not outlines:
        return None
    points, counts = voxels.means()
    kept = still_there(points, scans)
    obstacles, counts = points[kept, :2], counts[kept]
    origin_m, shape = _extent(np.concatenate([obstacles, *outlines]), config.resolution_m)
    cells = np.full(shape, UNKNOWN, np.int8)
    for outline in outlines:
        corners = ((outline - origin_m) / config.resolution_m - 0.5) * (1 << _SUBPIXEL_BITS)
        cv2.fillPoly(cells, [np.rint(corners).astype(np.int32)], FREE, shift=_SUBPIXEL_BITS)
    columns, rows = ((obstacles - origin_m) / config.resolution_m).astype(int).T
    touched, cell = np.unique(rows * shape[1] + columns, return_inverse=True)
    cells.flat[touched[np.bincount(cell, counts, len(touched)) >= _MIN_POINTS]] = OCCUPIED
    return OccupancyGrid(cells, config.resolution_m, origin_m, floor)


def _clear_outline(camera: np.ndarray, points: np.ndarray, blocking: np.ndarray) -> np.ndarray:
    """The polygon that one view shows to be free: on each bearing, up to the nearest obstacle or the farthest
    floor. Bearings with neither stay at the camera."""
    x, y = (points - camera).T
    bearing = np.floor(np.arctan2(y, x) * _BEARINGS / (2 * np.pi)).astype(int) % _BEARINGS
    distance_m, nearest, farthest = np.hypot(x, y), np.full(_BEARINGS, np.inf), np.zeros(_BEARINGS)
    np.minimum.at(nearest, bearing[blocking], distance_m[blocking])
    np.maximum.at(farthest, bearing, distance_m)
    angles = (np.arange(_BEARINGS) + 0.5) * 2 * np.pi / _BEARINGS
    return camera + np.minimum(nearest, farthest)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def _extent(points: np.ndarray, resolution_m: float) -> tuple[np.ndarray, tuple[int, int]]:
    """The origin is a whole number of cells from the map's, so that cells stay in place as the grid grows."""
    first, last = np.floor(points.min(axis=0) / resolution_m) - 1, np.floor(points.max(axis=0) / resolution_m)
    columns, rows = last - first + 2
    if columns * rows > _MAX_CELLS:
        raise WamError(f"the grid would have more than {_MAX_CELLS:,} cells: raise grid.resolution_m")
    return first * resolution_m, (int(rows), int(columns))
