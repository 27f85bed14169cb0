"""What each sensor measures between two nodes. `kernels/motion_factors.c` has the residuals.

A factor's rows belong to groups, which are tested, weighed and left out as one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

import numpy as np

from wam_ros.core.motion import ImuNoise
from wam_ros.core.native import call
from wam_ros.estimator.motion_state import (
    ACCELEROMETER,
    BIAS,
    CALIBRATION_DOF,
    GYROSCOPE,
    GYROSCOPE_BIAS,
    NODE_DOF,
    RATE_GAINS,
    TIME_OFFSET,
    WHEEL_OFFSET,
    WHEELS,
    Sighting,
)
from wam_ros.estimator.preintegration import Preintegrated, preintegrate
from wam_ros.estimator.quadratic import numbers_of
from wam_ros.geometry.rigid import invert, move_covariance, to_vector
from wam_ros.geometry.statistics import OUTLYING, chi2
from wam_ros.sensors.imu_log import ImuPieces
from wam_ros.sensors.motion_sensors import MotionSensors
from wam_ros.sensors.wheel_log import WheelMotion

ROWS, COLUMNS, _MEASURED = 9, 2 * NODE_DOF + CALIBRATION_DOF, 87
# What an ordinary lens calibration leaves of a motion, which no residual of the camera's own shows.
MOTION_ERROR = 0.003
KEYFRAME_RAD = 0.1  # about how much the view changes from one keyframe to the next
_STAMP_JITTER_S = 3e-4  # of an image's stamp, from one frame to another
_FINEST_RAD = 5e-5  # no camera measures a direction better than a fiftieth of a pixel
_LINEAR_RAD, _LINEAR_S = 0.002, 0.001  # changes whose second-order effects are below that
_COARSER_WHEELS = 10  # times the IMU's error, over a step
_HUM_S = 0.04  # over which a motor's vibration averages out, and a robot's motion does not


class Kind(IntEnum):
    IMU = 0
    WHEELS = 1
    CAMERA = 2
    DRIFT = 3


class Group(IntEnum):
    NONE = 0
    GYROSCOPE = 1
    ACCELEROMETER = 2
    WHEELS = 3
    CAMERA = 4
    DRIFT = 5


GROUP_OF = {GYROSCOPE: Group.GYROSCOPE, ACCELEROMETER: Group.ACCELEROMETER, WHEELS: Group.WHEELS}
GROUP_ROWS = {
    Kind.IMU: {Group.GYROSCOPE: slice(0, 3), Group.ACCELEROMETER: slice(3, 9)},
    Kind.WHEELS: {Group.WHEELS: slice(0, 6)},
    Kind.CAMERA: {Group.CAMERA: slice(0, 6)},
    Kind.DRIFT: {Group.DRIFT: slice(0, 1)},
}
ROW_GROUPS = np.array(
    [
        [
            next((group for group, own in groups.items() if own.start <= row < own.stop), Group.NONE)
            for row in range(ROWS)
        ]
        for groups in GROUP_ROWS.values()
    ]
)


@dataclass(frozen=True, eq=False)
class Measured:
    kind: Kind
    numbers: np.ndarray  # (_MEASURED,), as the kernel's structure of that kind
    whitening: np.ndarray  # ROWS square, lower triangular, so the gyroscope's rows hold without the others

    @classmethod
    def of(cls, kind: Kind, covariance: np.ndarray, *parts: np.ndarray | Sequence[float]) -> "Measured":
        numbers, whitening, given = np.zeros(_MEASURED), np.zeros((ROWS, ROWS)), np.concatenate([(), *parts])
        numbers[: len(given)] = given
        whitening[: len(covariance), : len(covariance)] = whitening_of(covariance)
        return cls(kind, numbers, whitening)


@dataclass(frozen=True, eq=False)
class Readings:
    """What the IMU and the wheels said between two frames. None where their samples leave a gap."""

    imu: Preintegrated | None
    wheels: WheelMotion | None
    factors: list[Measured]
    calibration: np.ndarray  # under which they were summed
    is_whole: bool  # whether the samples reached beyond that time

    @classmethod
    def between(
        cls,
        sensors: MotionSensors,
        stamps_ns: tuple[int, int],
        calibration: np.ndarray,
    ) -> "Readings":
        mounts, numbers, factors = sensors.mounts, numbers_of(calibration), []
        offset_s = float(numbers[TIME_OFFSET])
        pieces = sensors.imu_between(*(stamp + round(offset_s * 1e9) for stamp in stamps_ns))
        imu, wheel_offset_s = summed(pieces, calibration) if pieces else None, float(numbers[WHEEL_OFFSET])
        wheels = sensors.wheels_between(*(stamp + round(wheel_offset_s * 1e9) for stamp in stamps_ns))
        if imu and mounts.imu:
            factors.append(imu_factor(imu, numbers, mounts.imu.noise))
        if wheels and mounts.base_from_camera is not None:
            factors.append(wheel_factor(wheels, mounts.base_from_camera, wheel_offset_s))
        return cls(imu, wheels, factors, calibration, sensors.reach(stamps_ns[1], offset_s, wheel_offset_s))

    def suit(self, calibration: np.ndarray) -> bool:
        """Whether a first-order correction takes them to this calibration."""
        change = numbers_of(calibration) - numbers_of(self.calibration)
        turn = 0.0
        if imu := self.imu:
            turn = math.hypot(*change[GYROSCOPE_BIAS] + change[RATE_GAINS] * imu.rate) * imu.seconds
        shift_s = max(abs(change[TIME_OFFSET]), abs(change[WHEEL_OFFSET]) / _COARSER_WHEELS)
        return self.is_whole and turn < _LINEAR_RAD and shift_s < _LINEAR_S


def summed(pieces: ImuPieces, calibration: np.ndarray) -> Preintegrated:
    """Without the gyroscope's gains and both biases."""
    numbers = numbers_of(calibration)
    readings = pieces.readings / np.exp([*numbers[RATE_GAINS], 0, 0, 0])
    return preintegrate(replace(pieces, readings=readings), numbers[BIAS])


def whitening_of(covariance: np.ndarray) -> np.ndarray:
    """The inverse of Cholesky's factor, in a fifth of NumPy's time. Raises LinAlgError if there is none."""
    whitening = np.empty(covariance.shape)
    call("whiten", np.ascontiguousarray(covariance, float), whitening, len(covariance))
    if not math.isfinite(whitening[-1, -1]):
        raise np.linalg.LinAlgError("a covariance is not positive definite")
    return whitening


def bias_walk(noise: ImuNoise, seconds: float) -> np.ndarray:
    """(6,) variances."""
    return np.repeat([noise.gyroscope_walk, noise.accelerometer_walk], 3) ** 2 * seconds


def imu_factor(imu: Preintegrated, calibration: np.ndarray, noise: ImuNoise) -> Measured:
    """For readings that were summed under these numbers of the calibration."""
    # The biases walk on the way too, which tells over long steps. Their mean has a third of the variance.
    covariance = imu.covariance + imu.by_bias * (bias_walk(noise, imu.seconds) / 3) @ imu.by_bias.T
    # A single piece ties the position to the velocity exactly, which its unknown course does not.
    covariance[6:, 6:] += covariance[3:6, 3:6] * imu.seconds**2 / 100
    return Measured.of(
        Kind.IMU, covariance, [imu.seconds], imu.rotation.ravel(), imu.velocity, imu.position,
        imu.by_bias.ravel(), calibration[BIAS], _end_rates(imu.pieces).ravel(),
        [calibration[TIME_OFFSET]] * 2, calibration[RATE_GAINS],
    )  # fmt: skip


def _end_rates(pieces: ImuPieces) -> np.ndarray:
    """(2, 3). The time offset shows in their difference. Noise or a motor's hum that passed for one would
    pin the offset while the robot stands, so each is a mean, and a difference within the scatter is none."""
    rates, arrays = np.empty((2, 3)), (pieces.seconds, pieces.readings, pieces.variances)
    call("end_rates", *arrays, rates, len(pieces.seconds), _HUM_S, chi2(3, OUTLYING))
    return rates


def wheel_factor(wheels: WheelMotion, base_from_camera: np.ndarray, time_offset_s: float) -> Measured:
    motion = to_vector(wheels.first_from_second)
    return Measured.of(
        Kind.WHEELS,
        np.diag(wheels.variances),
        invert(base_from_camera).ravel(),
        motion,
        wheels.speeding,
        [time_offset_s],
    )


def step_covariance(motion: np.ndarray, ends: tuple[Sighting, Sighting], seconds: float) -> np.ndarray:
    """Of the camera's motion between two sightings, which is in the map's units."""
    own = move_covariance(invert(motion), ends[0].covariance) + ends[1].covariance
    return own + unseen_covariance(motion, ends[1].inverse_depth, seconds)


def unseen_covariance(motion: np.ndarray, inverse_depth: float, seconds: float) -> np.ndarray:
    """How far the camera's real motion may be from the one that its landmarks show without any noise."""
    vector = to_vector(motion)
    turn, travel = math.hypot(*vector[:3].tolist()), math.hypot(*vector[3:].tolist()) * inverse_depth
    variance = _FINEST_RAD**2 + MOTION_ERROR**2 * (turn**2 + travel**2)
    covariance = vector[:, None] * (vector * (_STAMP_JITTER_S / seconds) ** 2)
    covariance.flat[::7] += [variance] * 3 + [variance / inverse_depth**2] * 3
    return covariance


def camera_factor(motion: np.ndarray, ends: tuple[Sighting, Sighting], covariance: np.ndarray) -> Measured:
    return Measured.of(
        Kind.CAMERA, covariance, motion.ravel(), *(end.first_from_camera.ravel() for end in ends)
    )


@lru_cache(maxsize=32)
def drift_factor(variance: float) -> Measured:
    """How far the logarithm of the map's unit may change from one node to the next."""
    return Measured.of(Kind.DRIFT, np.array([[_FINEST_RAD**2 + variance]]))


def linearise(
    factors: Sequence[Measured], ends: np.ndarray, nodes: np.ndarray, calibration: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whitened errors (N, ROWS), and their Jacobians (N, ROWS, COLUMNS) by each end and the calibration.

    `ends` are rows of `nodes`.
    """
    errors, jacobians = np.empty((len(factors), ROWS)), np.empty((len(factors), ROWS, COLUMNS))
    call(
        "motion_factors", nodes, calibration, np.array([factor.kind for factor in factors], np.int64),
        np.array(ends, np.int64), np.array([factor.numbers for factor in factors]), errors, jacobians,
        len(nodes), len(factors),
    )  # fmt: skip
    whitening = np.reshape([factor.whitening for factor in factors], (-1, ROWS, ROWS))
    return (whitening @ errors[..., None])[..., 0], whitening @ jacobians
