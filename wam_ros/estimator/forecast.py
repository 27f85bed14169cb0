"""The window's estimate, carried on to one more frame by the window's own factors.

Each sensor is tested against all that was taken in before it, and is taken in only if it agrees.
"""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.core.native import call
from wam_ros.estimator.motion_factors import GROUP_ROWS, ROWS, Group, Measured, Readings, linearise
from wam_ros.estimator.motion_state import (
    ACCELEROMETER,
    CALIBRATION_DOF,
    FORCE_GAIN,
    LOG_UNITS,
    NODE_DOF,
    VELOCITY,
    WHEELS,
    Estimate,
)
from wam_ros.estimator.preintegration import GRAVITY, Preintegrated
from wam_ros.estimator.quadratic import moved, numbers_of, pose_of, with_pose
from wam_ros.geometry.assumptions import ACCELERATION
from wam_ros.geometry.rigid import invert, make_pose, skew
from wam_ros.geometry.statistics import DECISIVE

# The unknowns are the anchor's, the newest node's, the calibration's and the frame's.
_NEWEST, _CALIBRATION, FRAME = NODE_DOF, 2 * NODE_DOF, 2 * NODE_DOF + CALIBRATION_DOF
_SIZE = FRAME + NODE_DOF
_FROM_ANCHOR, _FROM_NEWEST = (
    np.r_[first : first + NODE_DOF, FRAME:_SIZE, _CALIBRATION:FRAME] for first in (0, _NEWEST)
)
_ENDS = np.tile((0, 1), (len(GROUP_ROWS), 1))
_BLOW_M_S = 0.5  # that a bump or a landing takes from the speed at once
UNKNOWN_VARIANCE = 100.0  # of anything about a node that nothing has measured


@dataclass(frozen=True, eq=False)
class Rows:
    """One group of a linearised factor, whitened."""

    errors: np.ndarray
    jacobian: np.ndarray


@dataclass(frozen=True, eq=False)
class Forecast:
    estimate: Estimate
    guess: np.ndarray  # the frame's node, at which the factors are linearised
    change: np.ndarray  # of all the unknowns
    covariance: np.ndarray

    @classmethod
    def unmeasured(cls, estimate: Estimate, guess: np.ndarray) -> "Forecast":
        covariance = np.eye(_SIZE) * UNKNOWN_VARIANCE
        covariance[:FRAME, :FRAME] = estimate.covariance
        return cls(estimate, guess, np.zeros(_SIZE), covariance)

    @property
    def anchor(self) -> np.ndarray:
        return moved(self.estimate.values[0], self.change[:_NEWEST])

    @property
    def frame(self) -> np.ndarray:
        return moved(self.guess, self.change[FRAME:])

    def is_wild(self, stamp_ns: int) -> bool:
        """Whether the speed changes up to the frame by more than a robot's can. An accelerometer whose axes
        are wrong takes gravity for up to 2 g of acceleration, which would carry the pose far off."""
        newest = moved(self.estimate.values[1], self.change[_NEWEST:_CALIBRATION])
        change, seconds = numbers_of(self.frame - newest)[VELOCITY], (stamp_ns - self.estimate.stamp_ns) / 1e9
        return math.hypot(*change) > _BLOW_M_S + DECISIVE * ACCELERATION * seconds

    def values(self) -> list[np.ndarray]:
        """Of the anchor, the newest node, the calibration and the frame."""
        changes = np.split(self.change, [_NEWEST, _CALIBRATION, FRAME])
        return list(map(moved, (*self.estimate.values, self.guess), changes))

    def next_covariance(self, *, moves_anchor: bool) -> np.ndarray:
        """As an estimate's, once the frame is the newest node, and perhaps the anchor too."""
        own = np.r_[FRAME:_SIZE, FRAME:_SIZE, _CALIBRATION:FRAME] if moves_anchor else _FROM_ANCHOR
        return self.covariance[np.ix_(own, own)]

    def rows(
        self, factors: list[Measured], *, from_anchor: bool = False, weighed: bool = True
    ) -> dict[Group, Rows]:
        """Of factors that lead to the frame from the newest node, or from the anchor."""
        anchor, newest, calibration = self.estimate.values
        nodes = np.array([anchor if from_anchor else newest, self.guess])
        errors, jacobians = linearise(factors, _ENDS[: len(factors)], nodes, calibration)
        whole = np.zeros((len(factors), ROWS, _SIZE))
        whole[:, :, _FROM_ANCHOR if from_anchor else _FROM_NEWEST] = jacobians
        weights = (self.estimate.noise_gains ** (-0.5 if weighed else 0.0)).tolist()
        return {
            group: Rows(errors[index, own] * weights[group], whole[index, own] * weights[group])
            for index, factor in enumerate(factors)
            for group, own in GROUP_ROWS[factor.kind].items()
        }

    def given(self, rows: Rows) -> tuple["Forecast", float]:
        """Kalman's update, and the χ² by which the rows contradict the forecast."""
        change, covariance, misfit = self.change.copy(), self.covariance.copy(), np.empty(1)
        call("kalman_update", change, covariance, rows.jacobian, rows.errors, misfit, _SIZE, len(rows.errors))
        return Forecast(self.estimate, self.guess, change, covariance), float(misfit[0])


def carried_node(estimate: Estimate, readings: Readings, base_from_camera: np.ndarray | None) -> np.ndarray:
    """Where the sensors that may be believed put the next node, roughly."""
    (_, node, calibration), imu = estimate.values, readings.imu
    if imu and ACCELEROMETER in estimate.sensors:
        return imu_carried(node, imu, calibration)
    mount, motion = pose_of(calibration), np.eye(4)
    if readings.wheels and base_from_camera is not None and WHEELS in estimate.sensors:
        mount, motion = base_from_camera, readings.wheels.first_from_second
    elif imu:
        motion = make_pose(imu.rotation, (0, 0, 0))
    return with_pose(pose_of(node) @ invert(mount) @ motion @ mount, numbers_of(node)[VELOCITY.start :])


def imu_carried(node: np.ndarray, imu: Preintegrated, calibration: np.ndarray) -> np.ndarray:
    mount, numbers = pose_of(calibration), numbers_of(node)
    body, fall = pose_of(node) @ invert(mount), np.array([0.0, 0.0, GRAVITY * imu.seconds])
    to_world = body[:3, :3] * math.exp(-numbers_of(calibration)[FORCE_GAIN])
    position = body[:3, 3] + (numbers[VELOCITY] - fall / 2) * imu.seconds + to_world @ imu.position
    pose = make_pose(body[:3, :3] @ imu.rotation, position) @ mount
    return with_pose(pose, numbers[VELOCITY] - fall + to_world @ imu.velocity, numbers[LOG_UNITS])


def camera_twist(node: np.ndarray, imu: Preintegrated, calibration: np.ndarray) -> np.ndarray:
    """In the camera's axes, rad/s and m/s, for a node at the end of these readings."""
    camera_from_imu = invert(pose_of(calibration))
    rate = camera_from_imu[:3, :3] @ imu.rate
    velocity = numbers_of(node)[VELOCITY] @ pose_of(node)[:3, :3]
    return np.append(rate, velocity + skew(camera_from_imu[:3, 3]) @ rate)
