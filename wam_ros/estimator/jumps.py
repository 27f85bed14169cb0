"""Finds a part of the calibration that has changed within the window (Willsky and Jones 1976).

A change that is too small for any one step's test would otherwise pass into the scale or the tilt.
"""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.estimator.calibration_prior import CHANGEABLE
from wam_ros.estimator.trust import LEAST_STEPS

_ODDS = 50.0  # by which a change at some moment is rarer than as large an error in the stated calibration


@dataclass(frozen=True)
class Jump:
    sensor: str
    since_ns: int


def likeliest_jump(
    errors: np.ndarray,
    jacobian: np.ndarray,
    covariance: np.ndarray,
    calibration: slice,
    starts_ns: np.ndarray,
) -> Jump | None:
    """From a solution's whitened rows, the covariance of its unknowns, and when each row's step began.

    A change within a part's narrowest width counts as none, since sensors are never quite as modelled.
    """
    onsets = np.unique(starts_ns[jacobian[:, calibration].any(axis=1)])[: 1 - LEAST_STEPS]
    if not len(onsets):
        return None
    after = jacobian[:, calibration].T * (starts_ns >= onsets[:, None, None])
    shared = after @ jacobian
    information = shared[..., calibration] - shared @ covariance @ shared.swapaxes(1, 2)
    pull, best, found = after @ errors, math.log(_ODDS), None
    for part in CHANGEABLE:
        own = part.unknowns
        log_odds = part.widths.log_odds(information[:, own[:, None], own], pull[:, own])
        odds = log_odds.max(axis=1) - log_odds[:, 0]
        if odds.max() > best:
            best, found = odds.max(), Jump(part.sensor, int(onsets[odds.argmax()]))
    return found
