"""Finds a part of the calibration that has changed within the window (Willsky and Jones 1976).

A change that is too small for any one step's test would otherwise pass into the scale or the tilt.
"""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.estimator.calibration_prior import CHANGEABLE
from wam_ros.estimator.trust import LEAST_STEPS

_ODDS = 50.0  # by which a change at some moment is rarer than as large an error in the stated calibration
_UNKNOWNS = np.concatenate([part.unknowns for part in CHANGEABLE])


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
    columns = calibration.start + _UNKNOWNS
    rows, used = (np.flatnonzero(own) for own in (jacobian[:, columns].any(axis=1), jacobian.any(axis=0)))
    if not len(onsets := np.unique(starts_ns[rows])[: 1 - LEAST_STEPS]):
        return None
    effects = jacobian[rows][:, columns]
    after = (effects.T * (starts_ns[rows] >= onsets[:, None, None])).reshape(-1, len(rows))
    shared, shape = after @ jacobian[rows][:, used], (len(onsets), len(columns), -1)
    explained = (shared @ covariance[used][:, used]).reshape(shape) @ shared.reshape(shape).swapaxes(1, 2)
    information, pull = (
        (after @ effects).reshape(shape) - explained,
        (after @ errors[rows]).reshape(shape[:2]),
    )
    best, found, own = math.log(_ODDS), None, slice(0)
    for part in CHANGEABLE:
        own = slice(own.stop, own.stop + len(part.unknowns))
        if not pull[:, own].any():  # its sensor is absent
            continue
        log_odds = part.widths.log_odds(information[:, own, own], pull[:, own])
        odds = log_odds.max(axis=1) - log_odds[:, 0]
        if odds.max() > best:
            best, found = odds.max(), Jump(part.sensor, int(onsets[odds.argmax()]))
    return found
