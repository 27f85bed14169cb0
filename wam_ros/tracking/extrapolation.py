"""Odometry at the IMU's rate: the latest frame's, carried on by each sample."""

import math
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Odometry
from wam_ros.core.motion import ImuSample
from wam_ros.estimator.forecast import camera_twist, imu_carried
from wam_ros.estimator.motion_factors import summed
from wam_ros.estimator.motion_state import LOG_UNITS, TIME_OFFSET
from wam_ros.estimator.quadratic import numbers_of, pose_of
from wam_ros.geometry.rigid import invert, make_pose
from wam_ros.tracking.prediction import Predictor

_LONGEST_NS = 1_000_000_000  # since the frame


class Extrapolator:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._frame: Odometry | None = None
        self._start, self._node, self._stamp_ns = (
            np.eye(4),
            np.zeros(0),
            0,
        )  # the frame's node, and the latest

    def carry(self, frame: Odometry, sample: ImuSample) -> Odometry | None:
        """`frame` is the latest odometry that was given out. Stamps are by the camera's clock, and rise."""
        forecast = self._predictor.inertial(frame.stamp_ns)
        if (
            forecast is None or sample.angular_velocity is None
        ):  # of two streams, the gyroscope's sets the pace
            return None
        calibration = forecast.estimate.values[2]
        offset_ns = round(numbers_of(calibration)[TIME_OFFSET] * 1e9)
        stamp_ns = sample.stamp_ns - offset_ns
        if not 0 < stamp_ns - frame.stamp_ns < _LONGEST_NS or 0 <= self._stamp_ns - stamp_ns < _LONGEST_NS:
            return None
        node, start_ns = (
            (self._node, self._stamp_ns) if frame is self._frame else (forecast.frame, frame.stamp_ns)
        )
        if (pieces := self._predictor.sensors.imu_between(start_ns + offset_ns, sample.stamp_ns)) is None:
            return None
        imu = summed(pieces, calibration)
        self._start = self._start if frame is self._frame else pose_of(node)
        self._frame, self._node, self._stamp_ns = frame, imu_carried(node, imu, calibration), stamp_ns
        moved = invert(self._start) @ pose_of(self._node)
        in_units = make_pose(moved[:3, :3], moved[:3, 3] * math.exp(numbers_of(node)[LOG_UNITS]))
        return replace(
            frame, stamp_ns=stamp_ns, odom_from_camera=frame.odom_from_camera @ moved,
            covariance=frame.covariance + frame.twist_covariance * ((stamp_ns - frame.stamp_ns) / 1e9) ** 2,
            twist=camera_twist(self._node, imu, calibration),
            keyframe_from_camera=frame.keyframe_from_camera @ in_units,
        )  # fmt: skip
