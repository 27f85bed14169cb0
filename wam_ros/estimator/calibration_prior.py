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
    MOUNT,
    TIME_OFFSET,
    TRAVEL_GAIN,
    TURN_GAIN,
    WHEEL_OFFSET,
)
from wam_ros.estimator.quadratic import Quadratic, change_between

_WIDENINGS = np.array([1.0, 4.0, 16.0])
_CHANCES = np.array([0.8, 0.15, 0.05])  # of each, before any evidence
# An accelerometer's data sheet allows 0.8 m/s² of bias and 2% of gain. More of either is a rare fault.
_BIAS_CHANCES, _GAIN_CHANCES = np.array([0.8, 0.195, 0.005]), np.array([0.95, 0.045, 0.005])
_RIVAL_ODDS = 3.0  # against a choice that still counts, so that the sigmas cover what is in doubt


@dataclass(frozen=True, eq=False)
class _Part:
    """Unknowns whose widths are chosen together."""

    unknowns: np.ndarray  # (K,)
    sigmas: np.ndarray  # (H, K): the choices, from the narrowest to the widest
    chances: np.ndarray  # (H,)

    @classmethod
    def of(cls, part: slice | int, sigma: np.ndarray | float, chances: np.ndarray = _CHANCES) -> "_Part":
        """`sigma` holds where it was calibrated, or is a consumer sensor's."""
        unknowns = np.atleast_1d(np.arange(CALIBRATION_DOF)[part])
        return cls(unknowns, np.outer(_WIDENINGS, np.broadcast_to(sigma, unknowns.shape)), chances)

    def __mul__(self, other: "_Part") -> "_Part":
        """Every choice of one with every choice of the other."""
        sigmas = np.array([np.append(one, two) for one in self.sigmas for two in other.sigmas])
        return _Part(np.append(self.unknowns, other.unknowns), sigmas, np.kron(self.chances, other.chances))


_PARTS = (
    _Part.of(MOUNT, np.repeat([math.radians(0.4), 0.004], 3)),
    _Part.of(TIME_OFFSET, 0.003),
    # On a level floor, gravity shows only the sum of these two.
    _Part.of(ACCELEROMETER_BIAS, 0.1, _BIAS_CHANCES) * _Part.of(FORCE_GAIN, 0.005, _GAIN_CHANCES),
    _Part.of(TURN_GAIN, 0.02),
    _Part.of(TRAVEL_GAIN, 0.02),
    _Part.of(WHEEL_OFFSET, 0.02),
)
_GYROSCOPE_BIAS_SIGMA = 0.1  # the camera shows it at once, so a wide prior costs nothing


def _sigmas(choice: int) -> np.ndarray:
    sigmas = np.full(CALIBRATION_DOF, _GYROSCOPE_BIAS_SIGMA)
    for part in _PARTS:
        sigmas[part.unknowns] = part.sigmas[choice]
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
            # The measurements' own information, and its product with their mean, in each choice's sigmas.
            whole = np.linalg.inv(covariance[np.ix_(own, own)])
            information = (
                (whole - np.diag(self.sigmas[own] ** -2)) * part.sigmas[:, None] * part.sigmas[..., None]
            )
            pull = whole @ deviation[own] * part.sigmas
            values, axes = np.linalg.eigh(information)
            values = 1 + np.maximum(values, 0)
            evidence = (pull[:, None] @ axes)[:, 0] ** 2 / values - np.log(values)
            log_odds = evidence.sum(axis=1) / 2 + np.log(part.chances)
            sigmas[own] = part.sigmas[log_odds > log_odds.max() - math.log(_RIVAL_ODDS)].max(axis=0)
        return self if np.array_equal(sigmas, self.sigmas) else replace(self, sigmas=sigmas)

    def measured_sigmas(self, covariance: np.ndarray) -> np.ndarray:
        """Of a solution, had the widest priors been taken. What no motion has shown then stays unsure."""
        information = np.linalg.inv(covariance) + np.diag(_WIDEST**-2 - self.sigmas**-2)
        return np.sqrt(np.abs(np.linalg.inv(information).diagonal()))
