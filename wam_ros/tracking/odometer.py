"""Turns poses against a map that keeps improving into one continuous odometry."""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import UNKNOWN_VARIANCE, Odometry, Scale
from wam_ros.core.native import call
from wam_ros.estimator.footing import KNOWN_SCALE, Footing
from wam_ros.estimator.motion_factors import MOTION_ERROR
from wam_ros.estimator.motion_state import WHEELS
from wam_ros.geometry.assumptions import USUAL_DEPTH_M
from wam_ros.geometry.rigid import from_vector, invert, skew, to_vector, view_rad
from wam_ros.geometry.similarity import adjoint, pose_in, rigid_part
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.velocity import VelocityFilter

# An error of the focal length or the depth's gain is the same at every step, so it does not average out, and
# no residual of the camera's shows it. This is what an ordinary calibration leaves, as a share of the way.
_CALIBRATION_ERROR = 0.01
_DIRECTION_ERROR = 0.007  # radians by which a principal point that is a few pixels off turns the camera
# About such a point, a turn also zooms the image, twice as much along the turn as across it. That passes for
# travel along the optical axis.
_ZOOM = 1.5
_BLEND_S = 0.15  # the time constant with which a correction enters the odometry
# A large one enters at this many rad/s of turn and parallax. In a room or less, that is a slow walk.
FASTEST_BLEND = 0.1


@dataclass(frozen=True, eq=False)
class Fix:
    """Where a frame is."""

    pose: np.ndarray  # odom_from_camera
    own_covariance: np.ndarray  # against the local map
    map_covariance: np.ndarray  # 7×7, of the local map at the camera
    scale: Scale
    keyframe: int
    keyframe_from_camera: np.ndarray
    inliers: int

    @classmethod
    def against(
        cls, local_map: LocalMap, keyframe: int, pose: np.ndarray, covariance: np.ndarray, scale: Scale
    ) -> "Fix":
        place = local_map.keyframes.index(keyframe)
        jacobian = adjoint(invert(pose) @ local_map.poses[place])
        of_map = jacobian @ local_map.covariances[place] @ jacobian.T
        relative = pose_in(local_map.similarities[place], pose)
        return cls(pose, covariance, of_map, scale, keyframe, relative, 0)


@dataclass(frozen=True, eq=False)
class Carried:
    """Where an IMU or wheels put a frame."""

    pose: np.ndarray
    covariance: np.ndarray
    is_untested: bool = False  # the camera has only just begun to see, and is yet to test them
    carriers: frozenset[str] = frozenset()  # the sensors that gave its position
    is_vague: bool = False  # so that its frame counts as lost

    @property
    def rests_on_wheels(self) -> bool:
        return WHEELS in self.carriers

    @property
    def position_sigma(self) -> float:
        return math.sqrt(abs(sum(self.covariance.diagonal()[3:].tolist())))


class Odometer:
    def __init__(self) -> None:
        self.published = np.eye(4)  # the last pose given out, which approaches the best estimate
        self._best, self._stamp_ns, self._segment = np.eye(4), 0, 0
        self._velocity, self._start = VelocityFilter(), np.eye(4)
        self._turned = np.zeros(3)  # the sum of the turns, each times the sigma of the focal length
        self._zoomed = np.zeros((3, 2))  # the false travel for each radian of the principal point's error
        self._stretched: np.ndarray | None = None  # the sum of the steps, each times the sigma of its scale

    def begin(self, frame: CheckedFrame, segment: int) -> Odometry:
        """A segment starts where odometry left off."""
        self._best, self._stamp_ns, self._segment = self.published, frame.stamp_ns, segment
        self._velocity, self._start = VelocityFilter(), self.published
        self._turned, self._zoomed, self._stretched = np.zeros(3), np.zeros((3, 2)), None
        return Odometry(
            frame.stamp_ns, frame.frame_id, self.published, np.eye(6) * 1e-9,
            np.zeros(6), np.eye(6) * UNKNOWN_VARIANCE,
            Scale.METRIC if frame.metric else Scale.ROTATION_ONLY, segment, segment, np.eye(4), 0,
        )  # fmt: skip

    def correct(self, correction: np.ndarray) -> None:
        """The map has moved under the camera, which is no motion."""
        self._best = rigid_part(correction @ self._best)

    def skip(self, motion: np.ndarray) -> None:
        """The way from the last frame to the one at which a segment is about to begin."""
        self.published = self.published @ motion

    def remount(self, change: np.ndarray) -> None:
        """The camera sits elsewhere on the rig than was thought, which is no motion either."""
        self._best, self.published = self._best @ change, self.published @ change

    def advance(
        self, frame: CheckedFrame, fix: Fix, inverse_depth: float, footing: Footing, focal_sigma: float
    ) -> Odometry:
        seconds = (frame.stamp_ns - self._stamp_ns) / 1e9
        twist, twist_covariance = self._velocity.update(
            invert(self._best) @ fix.pose, fix.own_covariance, seconds
        )
        lag = to_vector(invert(self._best) @ self.published)
        nearness = min(inverse_depth, 1 / USUAL_DEPTH_M) if frame.metric else inverse_depth
        parallax = view_rad(lag, nearness) + 1e-12
        lag *= max(math.exp(-seconds / _BLEND_S), 1 - FASTEST_BLEND * seconds / parallax)
        turn = to_vector(invert(self._best) @ fix.pose)[:2]
        self._turned += min(focal_sigma, MOTION_ERROR) * fix.pose[:3, :2] @ turn
        self._zoomed += fix.pose[:3, 2:3] * (turn * (_ZOOM / inverse_depth))
        stretched = self._scale_error(fix.pose[:3, 3], footing.log_units_sigma) @ fix.pose[:3, :3]
        self._best, self.published, self._stamp_ns = fix.pose, fix.pose @ from_vector(lag), frame.stamp_ns
        off_centre = np.eye(6, 2) - adjoint(invert(fix.pose) @ self._start)[:6, :2]
        off_centre[3:] -= fix.pose[:3, :3].T @ self._zoomed
        covariance = (
            fix.own_covariance + _drift(fix, footing) + _DIRECTION_ERROR**2 * off_centre @ off_centre.T
        )
        covariance += np.outer(lag, lag)  # a correction that has yet to enter
        turned = self._turned @ fix.pose[:3, :3]
        covariance[:3, :3] += np.outer(turned, turned)
        covariance[3:, 3:] += np.outer(stretched, stretched)
        return Odometry(
            frame.stamp_ns, frame.frame_id, self.published, covariance,
            twist, twist_covariance, fix.scale, self._segment,
            fix.keyframe, fix.keyframe_from_camera, fix.inliers, fix.own_covariance,
        )  # fmt: skip

    def _scale_error(self, position: np.ndarray, sigma: float) -> np.ndarray:
        """A step stays as it was given out, though an IMU or wheels may know the scale better later."""
        share = sigma if math.isfinite(sigma) else _CALIBRATION_ERROR
        if self._stretched is not None:
            self._stretched = self._stretched + share * (position - self._best[:3, 3])
            return self._stretched
        error = share * (position - self._start[:3, 3])
        self._stretched = error if sigma < KNOWN_SCALE else None  # the poses have waited for that
        return error


def _drift(fix: Fix, footing: Footing) -> np.ndarray:
    """6×6, since the segment began. What the window knows bounds the tilt and the scale."""
    covariance, knows_scale = fix.map_covariance, math.isfinite(footing.log_units_sigma)
    if footing.up is not None or knows_scale:
        rows = np.zeros((4, 7))  # whitened, so that one with an infinite sigma is zero
        rows[3, 6] = 1 / footing.log_units_sigma
        if footing.up is not None:
            rows[:3, :3] = skew(footing.up @ fix.pose[:3, :3]) / footing.up_sigma
        covariance = covariance.copy()
        call("kalman_update", np.zeros(7), covariance, rows, np.zeros(4), np.empty(1), 7, 4)
    return covariance[:6, :6]
