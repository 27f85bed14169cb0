"""Takes odometry from the map's own frame and units to metres, with gravity straight down."""

import math
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Odometry, Scale
from wam_ros.estimator.footing import KNOWN_SCALE
from wam_ros.geometry.camera import IMAGE_UP
from wam_ros.geometry.rigid import adjoint, invert, make_pose, skew
from wam_ros.geometry.similarity import rigid_part, scale_of, turn_between

_REFUTED = 4 * KNOWN_SCALE  # a change of the scale that its sigma did not allow for
_BLEND_S = 3.0  # the time constant with which a better direction of gravity enters the odometry


class Levelling:
    """Every change turns and stretches about the camera, which so never jumps."""

    def __init__(self) -> None:
        self.odom_from_map = np.eye(4)  # a similarity
        self.in_metres = False  # whether one camera's units are known
        self.base_from_camera: np.ndarray | None = None
        # In odometry: where the present scale was found, and how far earlier, refuted ones have misled it.
        self._scaled_at, self._misled = np.zeros(3), np.zeros(3)

    @property
    def up(self) -> np.ndarray:
        """In the odometry frame, which is the first camera's had the robot stood level."""
        return IMAGE_UP if self.base_from_camera is None else self.base_from_camera[2, :3]

    def tilt(self, up_in_map: np.ndarray, position: np.ndarray, seconds: float = math.inf) -> None:
        """Goes as far toward level as `seconds` allow."""
        now = rigid_part(self.odom_from_map)[:3, :3] @ up_in_map
        self._change(turn_between(now, self.up, 1 - math.exp(-seconds / _BLEND_S)), position)

    def tilt_of(self, up_in_map: np.ndarray) -> float:
        """How far odometry is from level, in radians."""
        return math.acos(min(max(self.up @ rigid_part(self.odom_from_map)[:3, :3] @ up_in_map, -1.0), 1.0))

    def stretch(self, metres_per_unit: float, position: np.ndarray) -> None:
        gain = metres_per_unit / scale_of(self.odom_from_map)
        if not self.in_metres or abs(math.log(gain)) > _REFUTED:
            here = self.odom_from_map[:3] @ (*position.tolist(), 1.0)
            self._misled, self._scaled_at = (
                (self._misled + (1 - gain) * (here - self._scaled_at)) * self.in_metres,
                here,
            )
        self._change(np.eye(3) * gain, position)

    def flatten(self, pose: np.ndarray) -> None:
        """Stands the base of a camera at this pose in the map on the floor that it started from."""
        if (mount := self.base_from_camera) is None:
            return
        self.tilt(pose[:3, :3] @ self.up, pose[:3, 3])
        height = (mount @ self.pose(pose) @ invert(mount))[2, 3]
        self.odom_from_map = make_pose(np.eye(3), -height * self.up) @ self.odom_from_map

    def pose(self, map_from_camera: np.ndarray) -> np.ndarray:
        return rigid_part(self.odom_from_map @ map_from_camera)

    def odometry(self, event: Odometry, first_tilt_sigma: float) -> Odometry:
        """Odometry began a little tilted, and levelling it was a turn that the camera never made."""
        pose = self.pose(event.odom_from_camera)
        errors = adjoint(invert(pose))[:, :3] @ skew(self.up) * first_tilt_sigma
        errors = np.column_stack([errors, np.append(np.zeros(3), self._misled @ pose[:3, :3])])
        stretch = np.array((1.0, scale_of(self.odom_from_map))).repeat(3)
        squared = stretch * stretch[:, None]
        return replace(
            event, odom_from_camera=pose, covariance=event.covariance * squared + errors @ errors.T,
            twist=event.twist * stretch, twist_covariance=event.twist_covariance * squared,
            scale=Scale.METRIC if self.in_metres else event.scale,
        )  # fmt: skip

    def _change(self, linear: np.ndarray, position: np.ndarray) -> None:
        pivot = self.odom_from_map[:3] @ (*position.tolist(), 1.0)
        self.odom_from_map = make_pose(linear, pivot - linear @ pivot) @ self.odom_from_map
