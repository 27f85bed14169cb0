"""How far the stated calibration is believed. The evidence decides that (MacKay 1992).

Most stated values are right, and a wide prior would only add noise to them. Some are far off.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from wam_ros.estimator.motion_state import (
    ACCELEROMETER_BIAS,
    CALIBRATION,
    CALIBRATION_DOF,
    FORCE_GAIN,
    GYROSCOPE_BIAS,
    MOUNT,
    TIME_OFFSET,
    TRAVEL_GAIN,
    TURN_GAIN,
)
from wam_ros.estimator.quadratic import Quadratic, change_between

# The sigma of each part where it was calibrated, or is a consumer sensor's, and whether it may be far worse.
_PARTS = (
    (MOUNT, np.repeat([math.radians(0.4), 0.004], 3), True),
    (TIME_OFFSET, 0.003, True),
    (GYROSCOPE_BIAS, 0.1, False),
    (ACCELEROMETER_BIAS, 0.1, True),
    (FORCE_GAIN, 0.005, False),
    (TURN_GAIN, 0.02, True),
    (TRAVEL_GAIN, 0.02, True),
)
_WIDENINGS = np.array([1.0, 4.0, 16.0])
_LOG_ODDS = np.log([0.8, 0.15, 0.05])  # of each, before any evidence
_UNKNOWNS = np.arange(CALIBRATION_DOF)


def _sigmas(widening: float) -> np.ndarray:
    sigmas = np.zeros(CALIBRATION_DOF)
    for part, sigma, may_widen in _PARTS:
        sigmas[part] = sigma * (widening if may_widen else 1.0)
    return sigmas


@dataclass(frozen=True, eq=False)
class CalibrationPrior:
    stated: np.ndarray
    sigmas: np.ndarray = field(default_factory=lambda: _sigmas(1.0))

    @property
    def quadratic(self) -> Quadratic:
        return Quadratic.around({CALIBRATION: self.stated}, np.diag(self.sigmas**-2))

    def refitted(self, calibration: np.ndarray, covariance: np.ndarray) -> "CalibrationPrior":
        """With the likeliest widths, given a solution under the present ones. Itself, if they are those."""
        deviation, sigmas = change_between(self.stated, calibration), self.sigmas.copy()
        for part, sigma, _ in (each for each in _PARTS if each[2]):
            own = np.atleast_1d(_UNKNOWNS[part])
            units, widening = np.broadcast_to(sigma, own.shape), np.max(self.sigmas[own] / sigma)
            variances, axes = np.linalg.eigh(covariance[np.ix_(own, own)] / np.outer(units, units))
            # Along each axis, the information of the measurements alone, and its product with their mean.
            information = np.maximum(1 / variances - widening**-2, 0)
            pull, widths = deviation[own] / units @ axes / variances, _WIDENINGS[:, None] ** 2
            evidence = pull**2 / (information + 1 / widths) - np.log1p(information * widths)
            sigmas[own] = units * _WIDENINGS[np.argmax(evidence.sum(axis=1) / 2 + _LOG_ODDS)]
        return self if np.array_equal(sigmas, self.sigmas) else replace(self, sigmas=sigmas)

    def measured_sigmas(self, covariance: np.ndarray) -> np.ndarray:
        """Of a solution, had the widest priors been taken. What no motion has shown then stays unsure."""
        information = np.linalg.inv(covariance) + np.diag(_sigmas(_WIDENINGS[-1]) ** -2 - self.sigmas**-2)
        return np.sqrt(np.abs(np.linalg.inv(information).diagonal()))
