"""The camera's twist, from a Kalman filter over its motion from frame to frame.

A difference of two poses is half a frame late, and as noisy as the frame rate is high. The filter's model is
an acceleration that fades (Singer 1970), and it learns how lively that is from its own innovations.

Part of a pose's error stays from frame to frame, since the landmarks do, and so cancels in the motion. The
filter learns the share that is new from how alike successive innovations are (Mehra 1970).
"""

import math
from functools import lru_cache
from operator import mul

import numpy as np

from wam_ros.core.native import call
from wam_ros.geometry.rigid import from_vector, to_vector

_FADE_S = 0.05  # jolts of a hand, a wheel or a rotor last about this long
_LEARNING = 0.15  # the share by which one frame can change what has been learnt
_MOST_SURPRISE = 4.0
_FRESH_LIMITS = 0.25, 1.0  # shares of a pose's variance
_FIRST_JERK = 10.0
_JERK_LIMITS = 1e-3, 1e6
_UNKNOWN_SPEED = 100.0


class VelocityFilter:
    """The state is the last pose's error, the twist and its rate, each in the camera's axes."""

    def __init__(self) -> None:
        self._state = np.zeros((3, 6))
        self._covariance = np.diag(np.repeat([0.0, _UNKNOWN_SPEED**2, 0.0], 6))
        self._jerk = [_FIRST_JERK] * 2  # its spectral density, in turning and in travel
        self._fresh = [1.0] * 2  # the share of a pose's variance that is new in each frame, likewise
        self._last_slopes = [[0.0] * 3] * 2
        self._started = False

    def update(
        self, motion: np.ndarray, covariance: np.ndarray, seconds: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes last_from_this and this pose's 6×6 covariance. Gives the twist and its covariance."""
        measured = to_vector(motion)
        measured[3:] = measured[3:] @ from_vector(measured / 2)[:3, :3]  # in the axes half way
        fresh = np.array([math.sqrt(share) for share in self._fresh]).repeat(3)
        covariance, slopes = np.ascontiguousarray(covariance * fresh * fresh[:, None]), np.empty((2, 3))
        if not self._started:
            self._covariance[:6, :6], self._started = covariance, True
        call(
            "filter_velocity", self._state, self._covariance, _model(round(seconds, 4)), np.array(self._jerk),
            measured, covariance, slopes,
        )  # fmt: skip
        for part, slope in enumerate(slopes.tolist()):
            self._learn(part, slope)
        return self._state[1].copy(), self._covariance[6:12, 6:12].copy()

    def _learn(self, part: int, slope: list[float]) -> None:
        """`slope` is the likelihood's by the turn or by the travel, with an expected square of one."""
        last = self._last_slopes[part]
        surprise = math.hypot(*slope) ** 2
        alike = 2 * sum(map(mul, slope, last)) / (surprise + math.hypot(*last) ** 2 + 1e-12)
        jerk = self._jerk[part] * math.exp(_LEARNING * min(surprise - 1, _MOST_SURPRISE))
        fresh = self._fresh[part] * math.exp(-_LEARNING * alike)
        self._jerk[part] = min(max(jerk, _JERK_LIMITS[0]), _JERK_LIMITS[1])
        self._fresh[part] = min(max(fresh, _FRESH_LIMITS[0]), _FRESH_LIMITS[1])
        self._last_slopes[part] = slope


@lru_cache(maxsize=256)
def _model(seconds: float) -> np.ndarray:
    """(2, 3, 3): one axis's transition, and its noise for a unit density of jerk."""

    def response(time: np.ndarray) -> np.ndarray:
        """Of the position, the velocity and the acceleration to a unit of acceleration, so long ago."""
        left = np.exp(-time / _FADE_S)
        return np.array([_FADE_S * (time - _FADE_S * (1 - left)), _FADE_S * (1 - left), left])

    step = np.column_stack([(1, 0, 0), (seconds, 1, 0), response(np.array(seconds))])
    samples = response((np.arange(16) + 0.5) * seconds / 16)
    return np.array([step, samples @ samples.T * seconds / 16])
