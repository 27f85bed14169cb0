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


_TRAVEL = Part.of(WHEELS, TRAVEL_GAIN, 0.02)
# By a knock, or a load on the tyres. The IMU's time offset wanders anyway.
CHANGEABLE = (
    Part.of(GYROSCOPE, MOUNT, np.repeat([math.radians(0.4), 0.004], 3)),
    # On a level floor, gravity shows only the sum of these two.
    Part.of(ACCELEROMETER, ACCELEROMETER_BIAS, 0.1, _BIAS_CHANCES)
    * Part.of(ACCELEROMETER, FORCE_GAIN, 0.005, _GAIN_CHANCES),
    Part.of(WHEELS, TURN_GAIN, 0.02),
    _TRAVEL,
    Part.of(WHEELS, WHEEL_OFFSET, 0.02),
)
_PARTS = *CHANGEABLE, Part.of(GYROSCOPE, TIME_OFFSET, 0.003), Part.of(GYROSCOPE, RATE_GAINS, 0.004)
_GYROSCOPE_BIAS_SIGMA = 0.1  # the camera shows it at once, so a wide prior costs nothing


def _sigmas(choice: int) -> np.ndarray:
    sigmas = np.full(CALIBRATION_DOF, _GYROSCOPE_BIAS_SIGMA)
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
            own = part.unknowns
            whole = np.linalg.inv(covariance[np.ix_(own, own)])
            log_odds = part.widths.log_odds(whole - np.diag(self.sigmas[own] ** -2), whole @ deviation[own])
            sigmas[own] = part.widths.sigmas[log_odds > log_odds.max() - math.log(_RIVAL_ODDS)].max(axis=0)
        return self if np.array_equal(sigmas, self.sigmas) else replace(self, sigmas=sigmas)

    def travel_doubt(self, calibration: np.ndarray, covariance: np.ndarray) -> float:
        """The variance that the other widths add to the wheels' travel gain, each by its chance."""
        deviation = change_between(self.stated, calibration)[TRAVEL_GAIN]
        variance, widths = covariance[TRAVEL_GAIN, TRAVEL_GAIN], _TRAVEL.widths
        information, pull, log_odds = widths.evidence(deviation, variance, self.sigmas[TRAVEL_GAIN])
        variances = 1 / (information + widths.sigmas[:, 0] ** -2)
        squares = variances + (pull * variances - deviation) ** 2
        return max(float(np.average(squares, weights=np.exp(log_odds - log_odds.max())) - variance), 0.0)

    def measured_sigmas(self, covariance: np.ndarray) -> np.ndarray:
        """Of a solution, had the widest priors been taken. What no motion has shown then stays unsure."""
        information = np.linalg.inv(covariance) + np.diag(_WIDEST**-2 - self.sigmas**-2)
        return np.sqrt(np.abs(np.linalg.inv(information).diagonal()))
