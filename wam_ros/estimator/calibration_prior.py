"""How far each part of the stated calibration is believed."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from wam_ros.estimator.motion_state import (
    ACCELEROMETER,
    ACCELEROMETER_BIAS,
    CALIBRATION,
    CALIBRATION_DOF,
    FORCE_GAIN,
    GYROSCOPE,
    MOUNT,
    MOUNT_TURN,
    RATE_GAINS,
    TIME_OFFSET,
    TRAVEL_GAIN,
    TURN_GAIN,
    WHEEL_OFFSET,
    WHEELS,
)
from wam_ros.estimator.quadratic import Quadratic, change_between
from wam_ros.estimator.widths import Widths

_WIDENINGS = np.array([1.0, 4.0, 16.0])
_CHANCES = np.array([0.8, 0.15, 0.05])
# An accelerometer's data sheet allows 0.8 m/s² of bias and 2% of gain. More of either is a rare fault.
_BIAS_CHANCES, _GAIN_CHANCES = np.array([0.8, 0.195, 0.005]), np.array([0.95, 0.045, 0.005])
_RIVAL_ODDS = 3.0  # against a choice that still counts, so that the sigmas cover what is in doubt


@dataclass(frozen=True, eq=False)
class Part:
    """Unknowns of one sensor, whose widths are chosen together."""

    sensor: str
    unknowns: np.ndarray
    widths: Widths

    @classmethod
    def of(
        cls, sensor: str, part: slice | int, sigma: np.ndarray | float, chances: np.ndarray = _CHANCES
    ) -> "Part":
        """`sigma` holds where it was calibrated, or is a consumer sensor's."""
        unknowns = np.atleast_1d(np.arange(CALIBRATION_DOF)[part])
        sigmas = np.outer(_WIDENINGS, np.broadcast_to(sigma, unknowns.shape))
        return cls(sensor, unknowns, Widths(sigmas, chances))

    def __mul__(self, other: "Part") -> "Part":
        return Part(self.sensor, np.append(self.unknowns, other.unknowns), self.widths * other.widths)

    def wrong_together(self, chance: float) -> "Part":
        """With that further chance that none of its widths is the narrowest."""
        are_wide = (self.widths.sigmas > self.widths.sigmas[0]).all(axis=1)
        chances = (1 - chance) * self.widths.chances + chance * are_wide / are_wide.sum()
        return replace(self, widths=replace(self.widths, chances=chances))


TRAVEL = Part.of(WHEELS, TRAVEL_GAIN, 0.02)
_MOUNT_SIGMAS = np.repeat([math.radians(0.4), 0.004], 3)
_SIZES = (
    # On a level floor, gravity shows only the sum of these two.
    Part.of(ACCELEROMETER, ACCELEROMETER_BIAS, 0.1, _BIAS_CHANCES)
    * Part.of(ACCELEROMETER, FORCE_GAIN, 0.005, _GAIN_CHANCES),
    Part.of(WHEELS, TURN_GAIN, 0.02),
    TRAVEL,
    Part.of(WHEELS, WHEEL_OFFSET, 0.02),
)
# By a load on the tyres, or a knock, which turns an IMU but hardly shifts it. Its time offset wanders anyway.
CHANGEABLE = Part.of(GYROSCOPE, MOUNT_TURN, _MOUNT_SIGMAS[MOUNT_TURN]), *_SIZES
# One IMU in ten has never been calibrated, so an error in its mount or its clock casts doubt on the other.
PLACING = (Part.of(GYROSCOPE, MOUNT, _MOUNT_SIGMAS) * Part.of(GYROSCOPE, TIME_OFFSET, 0.003)).wrong_together(
    0.1
)
_PARTS = PLACING, *_SIZES, Part.of(GYROSCOPE, RATE_GAINS, 0.004)
GYROSCOPE_BIAS_SIGMA = 0.1  # the camera shows it at once, so a wide prior costs nothing


def _sigmas(choice: int) -> np.ndarray:
    sigmas = np.full(CALIBRATION_DOF, GYROSCOPE_BIAS_SIGMA)
    for part in _PARTS:
        sigmas[part.unknowns] = part.widths.sigmas[choice]
    return sigmas


_NARROWEST, _WIDEST = _sigmas(0), _sigmas(-1)


@dataclass(frozen=True, eq=False)
class CalibrationPrior:
    stated: np.ndarray
    sigmas: np.ndarray = field(default_factory=lambda: _NARROWEST)

    @property
    def quadratic(self) -> Quadratic:
        return Quadratic.around({CALIBRATION: self.stated}, np.diag(self.sigmas**-2))

    def refitted(self, calibration: np.ndarray, covariance: np.ndarray) -> "CalibrationPrior":
        """With the likeliest widths, given a solution under the present ones. Itself, if they are those."""
        deviation, sigmas = change_between(self.stated, calibration), self.sigmas.copy()
        for part in _PARTS:
            log_odds = part.widths.log_odds(*self._evidence(part, deviation, covariance))
            rivals = log_odds > log_odds.max() - math.log(_RIVAL_ODDS)
            sigmas[part.unknowns] = part.widths.sigmas[rivals].max(axis=0)
        return self if np.array_equal(sigmas, self.sigmas) else replace(self, sigmas=sigmas)

    def doubt(self, part: Part, calibration: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """(K, K): what the other widths add to that part's covariance, each by its chance."""
        deviation, own = change_between(self.stated, calibration), part.unknowns
        spread = part.widths.spread(*self._evidence(part, deviation, covariance), deviation[own])
        root = np.linalg.cholesky(covariance[np.ix_(own, own)])
        gains, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, spread).T))
        return root @ axes * np.maximum(gains - 1, 0) @ (root @ axes).T

    def measured_sigmas(self, covariance: np.ndarray) -> np.ndarray:
        """Of a solution, had the widest priors been taken. What no motion has shown then stays unsure."""
        information = np.linalg.inv(covariance) + np.diag(_WIDEST**-2 - self.sigmas**-2)
        return np.sqrt(np.abs(np.linalg.inv(information).diagonal()))

    def _evidence(
        self, part: Part, deviation: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The measurements' information about that part, and its product with their mean."""
        own = part.unknowns
        whole = np.linalg.inv(covariance[np.ix_(own, own)])
        return whole - np.diag(self.sigmas[own] ** -2), whole @ deviation[own]
