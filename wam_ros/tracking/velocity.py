"""The camera's twist, from a Kalman filter over its motion from frame to frame.

A difference of two poses is half a frame late, and as noisy as the frame rate is high. The filter's model is
an acceleration that fades (Singer 1970), and it learns how lively that is from its own innovations.

Part of a pose's error stays from frame to frame, since the landmarks do, and so cancels in the motion. The
filter learns the share that is new from how alike successive innovations are (Mehra 1970).
"""

from functools import lru_cache

import numpy as np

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
        self._jerk = np.full(2, _FIRST_JERK)  # its spectral density, in turning and in travel
        self._fresh = np.ones(2)  # the share of a pose's variance that is new in each frame, likewise
        self._last_slope = np.zeros((2, 3))
        self._started = False

    def update(
        self, motion: np.ndarray, covariance: np.ndarray, seconds: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes last_from_this and this pose's 6×6 covariance. Gives the twist and its covariance."""
        measured = to_vector(motion)
        measured[3:] = measured[3:] @ from_vector(measured / 2)[:3, :3]  # in the axes half way
        fresh = np.sqrt(self._fresh).repeat(3)
        covariance = covariance * np.outer(fresh, fresh)
        if not self._started:
            self._covariance[:6, :6], self._started = covariance, True
        step, noise = _model(round(seconds, 4))
        state = (step @ self._state.ravel()).reshape(3, 6)
        predicted = step @ self._covariance @ step.T + noise * np.tile(self._jerk.repeat(3), 3)

        innovation, inverse = measured - state[0], np.linalg.inv(predicted[:6, :6] + covariance)
        gain = predicted[:, :6] @ inverse
        self._state = state + (gain @ innovation).reshape(3, 6)
        self._state[0] -= measured
        self._covariance = predicted - gain @ predicted[:6]
        self._covariance = (self._covariance + self._covariance.T) / 2
        spread = np.sqrt(inverse.diagonal().reshape(2, 3).sum(1, keepdims=True))
        self._learn((inverse @ innovation).reshape(2, 3) / spread)
        return self._state[1].copy(), self._covariance[6:12, 6:12].copy()

    def _learn(self, slope: np.ndarray) -> None:
        """`slope` is the likelihood's by the turn and by the travel, each with an expected square of one."""
        last, self._last_slope = self._last_slope, slope
        surprise = (slope**2).sum(1)
        alike = 2 * (slope * last).sum(1) / (surprise + (last**2).sum(1) + 1e-12)
        change = np.exp(_LEARNING * np.minimum(surprise - 1, _MOST_SURPRISE))
        self._jerk = (self._jerk * change).clip(*_JERK_LIMITS)
        self._fresh = (self._fresh * np.exp(-_LEARNING * alike)).clip(*_FRESH_LIMITS)


@lru_cache(maxsize=256)
def _model(seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """The state's transition, and its noise for a unit density of jerk."""

    def response(time: np.ndarray) -> np.ndarray:
        """Of the position, the velocity and the acceleration to a unit of acceleration, so long ago."""
        left = np.exp(-time / _FADE_S)
        return np.array([_FADE_S * (time - _FADE_S * (1 - left)), _FADE_S * (1 - left), left])

    step = np.column_stack([(1, 0, 0), (seconds, 1, 0), response(np.array(seconds))])
    samples = response((np.arange(16) + 0.5) * seconds / 16)
    return np.kron(step, np.eye(6)), np.kron(samples @ samples.T * seconds / 16, np.eye(6))
