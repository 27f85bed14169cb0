"""How a wheeled robot drives through waypoints."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from wam_ros.scenes.paths import BASE_HEIGHT_M, PoseFunction, path_through
from wam_ros.scenes.simulation import BASE_FROM_CAMERA

_STEP_M = 0.02
_ROUNDING_M = 0.5  # a right-angled corner is cut by 0.56 of this
_TURN_RPS = 0.7  # the fastest turn
_START_S = 2.0  # to speed up from rest, and to stop
_KNOT_S = 0.1


@dataclass(frozen=True, eq=False)
class Route:
    world_from_base: PoseFunction  # at rest before 0 and after `seconds`
    seconds: float

    def world_from_camera(self, time_s: float) -> np.ndarray:
        return self.world_from_base(time_s) @ BASE_FROM_CAMERA


def drive(waypoints: np.ndarray, speed_mps: float = 1.0, seed: int = 0, weave_m: float = 0.15) -> Route:
    """From rest to rest through (N, 3) points on the floor, facing along the path and slowing for corners.

    It weaves, so that no lap repeats another. Its speed swings by a fifth, since at a steady speed an IMU
    could not give one camera its scale.
    """
    rng = np.random.default_rng([seed, 5])
    at_m = np.append(0, np.cumsum(np.linalg.norm(np.diff(waypoints, axis=0), axis=1)))
    along = np.linspace(0, at_m[-1], max(round(at_m[-1] / _STEP_M), 2) + 1)
    points = _rounded(np.stack([np.interp(along, at_m, column) for column in waypoints.T], 1))
    left = np.cross((0, 0, 1), np.gradient(points, along, axis=0))
    points += left * weave_m * np.sin(along / rng.uniform(1.2, 2.0) + rng.uniform(0, 7))[:, None]
    ahead = np.gradient(points, along, axis=0)
    yaw = np.unwrap(np.arctan2(ahead[:, 1], ahead[:, 0]))
    pitch = -np.arctan2(ahead[:, 2], np.hypot(ahead[:, 0], ahead[:, 1]))
    speed = speed_mps * (1 + 0.2 * np.sin(along / speed_mps * 1.3 + rng.uniform(0, 7)))
    pace = np.hypot(np.linalg.norm(ahead, axis=1) / speed, np.gradient(yaw, along) / _TURN_RPS)
    cruise_s = np.append(0, np.cumsum((pace[1:] + pace[:-1]) / 2 * np.diff(along)))
    start_s = min(_START_S, cruise_s[-1])
    seconds = cruise_s[-1] + start_s
    times_s = np.linspace(0, seconds, max(round(seconds / _KNOT_S), 3) + 1)
    cruised_s = _started(times_s, start_s) - _started(times_s - cruise_s[-1], start_s)
    knots = CubicSpline(cruise_s, np.column_stack([points, yaw, pitch]))(cruised_s)
    poses = np.tile(np.eye(4), (len(knots), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("ZY", knots[:, 3:]).as_matrix()
    poses[:, :3, 3] = knots[:, :3] + BASE_HEIGHT_M * poses[:, :3, 2]
    path = path_through(times_s, poses, at_rest=True)
    return Route(lambda time_s: path(min(max(time_s, 0.0), seconds)), float(seconds))


def _rounded(points: np.ndarray) -> np.ndarray:
    """With the corners smoothed and the ends where they were."""
    sigma = _ROUNDING_M / _STEP_M
    margin = round(4 * sigma) + 1
    extended = np.pad(points, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    return gaussian_filter1d(extended, sigma, axis=0)[margin:-margin]


def _started(times_s: np.ndarray, start_s: float) -> np.ndarray:
    """The integral of a rate that rises smoothly from 0 to 1 in `start_s`."""
    share = np.clip(times_s / start_s, 0, 1)
    return start_s * share**3 * (1 - share / 2) + np.maximum(times_s - start_s, 0)
