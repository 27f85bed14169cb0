"""Takes odometry from the map's own frame and units to metres, with gravity straight down."""

import math
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Odometry, Scale
from wam_ros.estimator.footing import KNOWN_SCALE
from wam_ros.geometry.camera import IMAGE_UP
from wam_ros.geometry.rigid import adjoint, invert, make_pose, skew
from wam_ros.geometry.similarity import rigid_part, scale_of, turn_between
from wam_ros.tracking.odometer import FASTEST_BLEND

_REFUTED = 4 * KNOWN_SCALE  # a change of the scale that its sigma did not allow for
# A better direction of gravity enters the odometry with this time constant once its sigma has settled, since
# a change may then be a fault's. Before that, changes are expected, and enter sooner.
_BLEND_S, _SETTLED_RAD = 3.0, math.radians(0.3)


class Levelling:
    """Every change turns and stretches about the camera, which so never jumps."""

    def __init__(self) -> None:
        self.odom_from_map = np.eye(4)  # a similarity
        self.in_metres = False  # whether one camera's units are known
        self.base_from_camera: np.ndarray | None = None
        self._righted = np.zeros(3)  # the turn in odometry that took out the tilt with which it began
        self._settled_s = 0.0
        # In odometry: where the present scale was found, and how far earlier, refuted ones have misled it.
        self._scaled_at, self._misled = np.zeros(3), np.zeros(3)

    @property
    def up(self) -> np.ndarray:
        """In the odometry frame, which is the first camera's had the robot stood level."""
        return IMAGE_UP if self.base_from_camera is None else self.base_from_camera[2, :3]

    def level(self, up_in_map: np.ndarray, position: np.ndarray) -> None:
        self._change(turn_between(self._in_odometry(up_in_map), self.up), position)

    def tilt(self, up_in_map: np.ndarray, sigma: float, position: np.ndarray, seconds: float) -> None:
        """Goes as far toward level as `seconds` allow."""
        now, settled = self._in_odometry(up_in_map), min((_SETTLED_RAD / sigma) ** 2, 1.0)
        share = min(
            1 - math.exp(-seconds / (_BLEND_S * settled)),
            FASTEST_BLEND * seconds / (math.dist(now, self.up) + 1e-12),
        )
        self._settled_s += seconds * settled
        if self._settled_s < 3 * _BLEND_S:  # later corrections take out the camera's own drift
            self._righted += share * skew(now) @ self.up
        self._change(turn_between(now, self.up, share), position)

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
        self.level(pose[:3, :3] @ self.up, pose[:3, 3])
        height = (mount @ self.pose(pose) @ invert(mount))[2, 3]
        self.odom_from_map = make_pose(np.eye(3), -height * self.up) @ self.odom_from_map

    def pose(self, map_from_camera: np.ndarray) -> np.ndarray:
        return rigid_part(self.odom_from_map @ map_from_camera)

    def odometry(self, event: Odometry) -> Odometry:
        """Odometry began a little tilted, and levelling it was a turn that the camera never made."""
        pose = self.pose(event.odom_from_camera)
        misled = np.append(np.zeros(3), self._misled @ pose[:3, :3])
        errors = np.column_stack([adjoint(invert(pose))[:, :3] @ self._righted, misled])
        stretch = np.array((1.0, scale_of(self.odom_from_map))).repeat(3)
        squared = stretch * stretch[:, None]
        return replace(
            event, odom_from_camera=pose, covariance=event.covariance * squared + errors @ errors.T,
            twist=event.twist * stretch, twist_covariance=event.twist_covariance * squared,
            scale=Scale.METRIC if self.in_metres else event.scale,
        )  # fmt: skip

    def _in_odometry(self, direction: np.ndarray) -> np.ndarray:
        return rigid_part(self.odom_from_map)[:3, :3] @ direction

    def _change(self, linear: np.ndarray, position: np.ndarray) -> None:
        pivot = self.odom_from_map[:3] @ (*position.tolist(), 1.0)
        self.odom_from_map = make_pose(linear, pivot - linear @ pivot) @ self.odom_from_map
