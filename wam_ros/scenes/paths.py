"""Camera poses in a z-up world."""

import numpy as np

from wam_ros.scenes.solids import turn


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
