"""Camera poses in a z-up world."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from wam_ros.geometry.rigid import from_quaternion, make_pose
from wam_ros.scenes.solids import turn

PoseFunction = Callable[[float], np.ndarray]  # seconds to a 4×4 pose in the world
BASE_HEIGHT_M = 0.4  # of a wheeled robot's base_link above the floor


def look_along(position: np.ndarray, direction: np.ndarray, roll_rad: float = 0.0) -> np.ndarray:
    """world_from_camera of an optical frame (z forward, y down) that is level but for the roll."""
    x, y, z = direction / np.linalg.norm(direction)
    level = max(np.hypot(x, y), 1e-9)
    pose = np.eye(4)
    pose[:3, :3] = [[y / level, z * x / level, x], [-x / level, z * y / level, y], [0, -level, z]] @ turn(
        2, roll_rad
    )
    pose[:3, 3] = position
    return pose


def loop_pose(time_s: float, speed_mps: float = 0.5, turn_dps: float = 30.0) -> np.ndarray:
    """world_from_camera on a circle about a room's middle, closed after 360 / turn_dps seconds.

    The camera looks ahead and outwards, and bobs and sways a little. The circle's radius is speed over
    turn rate; `World.room` is clear up to 2 m.
    """
    angle, radius = np.radians(turn_dps) * time_s, speed_mps / np.radians(turn_dps)
    position = np.array([radius * np.cos(angle), radius * np.sin(angle), 1.35 + 0.08 * np.sin(2 * angle)])
    direction = np.array([np.cos(angle + 0.9), np.sin(angle + 0.9), -0.15 + 0.06 * np.sin(3 * angle)])
    return look_along(position, direction, 0.04 * np.sin(2 * angle))


def drive_pose(time_s: float, speed_mps: float = 0.5, turn_dps: float = 30.0) -> np.ndarray:
    """world_from_base of a wheeled robot on the same circle.

    It speeds up and slows down, since at a steady speed an IMU could not give one camera its scale.
    """
    angle, radius = np.radians(turn_dps) * time_s, speed_mps / np.radians(turn_dps)
    angle += 0.2 * np.sin(3 * angle)
    position = radius * np.cos(angle), radius * np.sin(angle), BASE_HEIGHT_M
    return make_pose(turn(2, angle + np.pi / 2), position)


def path_through(times_s: np.ndarray, poses: np.ndarray, at_rest: bool = False) -> PoseFunction:
    """Passes through (N, 4, 4) poses at rising times, with continuous acceleration.

    With `at_rest` it has no speed at either end.
    """
    xyzw = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    flips = np.einsum("ni,ni->n", xyzw[1:], xyzw[:-1]) < 0  # q and -q are one rotation
    xyzw[1:][np.cumsum(flips) % 2 == 1] *= -1
    spline = CubicSpline(
        times_s, np.hstack([poses[:, :3, 3], xyzw]), bc_type="clamped" if at_rest else "not-a-knot"
    )
    return lambda time_s: from_quaternion(*np.split(spline(time_s), [3]))
