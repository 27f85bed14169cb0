"""The occupancy grid: where a robot on the floor would meet something, and where it would not."""

from dataclasses import dataclass

import cv2
import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.grid_config import GridConfig
from wam_ros.dense.drops import Drops, before_far_side
from wam_ros.dense.floor import Floor
from wam_ros.dense.scans import Scans
from wam_ros.dense.storeys import Storey, find_storeys
from wam_ros.dense.surfaces import Voxels, still_there
from wam_ros.dense.terrain import Terrain

UNKNOWN, FREE, OCCUPIED = -1, 0, 100  # as in nav_msgs/OccupancyGrid
_MAX_CELLS = 100_000_000
_MIN_POINTS = 3  # in an occupied cell; fewer are stray depths
_BEARINGS = 360
_SUBPIXEL_BITS = 4
_MAX_TILT_DEG = 5.0
_GROUND_SHARE = 2 / 3  # of grid.min_height_m: what is nearer to the ground's height is the ground itself
_DECK_M = 0.3  # the thickness of a ramp or a floor
_MARGIN_M = 2.0  # round the cameras, so that the grid holds the whole robot until its next keyframe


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


def occupancy_grids(scans: Scans, config: GridConfig) -> list[OccupancyGrid]:
    """One for each floor that has depth within range, from the bottom up."""
    building = find_storeys(scans)
    grids = (storey_grid(storey, config) for storey in (building.storeys if building else ()))
    return [grid for grid in grids if grid]


def occupancy_grid(scans: Scans, config: GridConfig) -> OccupancyGrid | None:
    """That of the floor where the map begins. None if no keyframe has depth within range."""
    building = find_storeys(scans)
    return storey_grid(building.storeys[building.numbers[0]], config) if building else None


def storey_grid(storey: Storey, config: GridConfig) -> OccupancyGrid | None:
    if config.min_height_m >= config.max_height_m:
        raise WamError("grid.min_height_m must be less than grid.max_height_m")
    if not len(storey.feet):
        return None
    scans, side_m, step_m = storey.scans, config.resolution_m, config.min_height_m
    terrain, outlines = Terrain(storey.feet, scans.max_range_m), []
    blocked, ground, fallen = Voxels(side_m), Voxels(side_m), Voxels(side_m)
    for row, (key, pose) in enumerate(scans.poses.items()):
        if not (image := scans.depth_image(key)):
            continue
        camera, points = pose[:3, 3], image.points(pose, np.inf).reshape(-1, 3)
        points = points[np.isfinite(points[:, 0])]
        height_m = points[:, 2] - terrain.around(row, points[:, :2])
        near = np.square(points - camera).sum(axis=1) <= scans.max_range_m**2
        if storey.floor.seen:  # the bottom of a drop counts however far off it is
            fallen.add(terrain.crossings(row, camera, points[height_m < -step_m]))
            fallen.add(
                before_far_side(camera, points[near & (height_m < -step_m) & (height_m > -_DECK_M - step_m)])
            )
        wanted = near & (height_m > -step_m) & (height_m < config.max_height_m)
        if wanted.any():
            points, blocking = points[wanted], height_m[wanted] > step_m
            blocked.add(points[blocking])
            ground.add(points[np.abs(height_m[wanted]) < step_m * _GROUND_SHARE])
            outlines.append(_clear_outline(camera[:2], points[:, :2], blocking))
    if not outlines:
        return None
    points, counts = blocked.means()
    # From beside it, the deck of a ramp that the robot took looks like an obstacle.
    height_m = terrain.heights_over(points)
    kept = still_there(points, scans) & ((height_m > step_m * _GROUND_SHARE) | (height_m < -_DECK_M))
    obstacles, counts = points[kept], counts[kept]
    (treads, tread_rays), (holes, hole_rays) = ground.means(), fallen.means()
    room = [storey.feet[:, :2] - _MARGIN_M, storey.feet[:, :2] + _MARGIN_M]
    seen = [each[:, :2] for each in (obstacles, treads, holes, *outlines)]
    origin_m, shape = _extent(np.concatenate([*room, *seen]), side_m)

    def cells_of(places: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(((places[:, :2] - origin_m) / side_m).astype(int).T[::-1])

    cells = np.full(shape, UNKNOWN, np.int8)
    for outline in outlines:
        corners = ((outline - origin_m) / side_m - 0.5) * (1 << _SUBPIXEL_BITS)
        cv2.fillPoly(cells, [np.rint(corners).astype(np.int32)], FREE, shift=_SUBPIXEL_BITS)
    if len(holes) or np.ptp(storey.feet[:, 2]) > step_m:
        drops = Drops(shape, side_m)
        drops.add_ground(cells_of(treads), treads[:, 2], tread_rays)
        drops.add_fallen(cells_of(holes), hole_rays)
        drop, void = drops.find(step_m)
        cells[void], cells[drop] = UNKNOWN, OCCUPIED
    touched, cell = np.unique(np.ravel_multi_index(cells_of(obstacles), shape), return_inverse=True)
    cells.flat[touched[np.bincount(cell, counts, len(touched)) >= _MIN_POINTS]] = OCCUPIED
    return OccupancyGrid(cells, side_m, origin_m, storey.floor)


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
