"""Finds a sudden change in how a camera's depths relate to the landmarks, and the cause that explains it.

A driver can change their gain. A knock turns one lens of a pair, which adds an offset to every inverse depth.
"""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.estimator.depth_gain import GROSS_GAIN
from wam_ros.geometry.statistics import DECISIVE, OUTLYING
from wam_ros.sensors.depth import NO_ERROR, DepthError
from wam_ros.tracking.frame_pose import DEPTH_TOLERANCE

_CLEARLY = 1.5  # the factor by which two spreads must differ to mean something
_LEARNING = 0.1  # the share of the usual step that each new one makes up


@dataclass
class DepthSteps:
    error: DepthError = NO_ERROR  # against what the camera began with
    _level: float = 0.0  # the median logarithm of the depths over the landmarks', when last judged
    _usual: float = GROSS_GAIN / DECISIVE  # the root mean square of its steps
    _spread: float = 0.0  # between the quartiles of those logarithms

    def judge(self, measured: np.ndarray, expected: np.ndarray, *, is_sudden: bool, is_pair: bool) -> bool:
        """Takes inverse depths, without the `error` so far. Returns whether that has changed.

        A depth camera's `expected` ones follow from its last readings. A pair's are the landmarks' own.
        """
        low, middle, high = _quartiles(np.log(expected / measured))
        step, limit = middle - self._level, max(DECISIVE * self._usual, DEPTH_TOLERANCE)
        limit += OUTLYING * (high - low) / math.sqrt(len(measured))  # the median's own error, among few
        self._usual = math.sqrt(self._usual**2 + _LEARNING * (min(abs(step), limit) ** 2 - self._usual**2))
        if abs(step) > limit and self.error != NO_ERROR:  # that a fault has ended needs no suddenness
            as_read = measured / self.error.gain + self.error.offset
            if _CLEARLY * np.median(np.abs(as_read / expected * math.exp(self._level) - 1)) < abs(step):
                self.error = NO_ERROR
                return True
        if is_sudden and abs(step) > limit:
            cause, spread = _cause(measured, expected * math.exp(-self._level), is_pair=is_pair)
            if spread < max(abs(step) / 2, _CLEARLY * self._spread):
                self.error = self.error.then(cause)
                return True
        self._level, self._spread = middle * is_pair, high - low
        return False


def depth_notices(error: DepthError) -> list[Notice]:
    notices = []
    if error.gain != 1:
        problem = f"the camera's lengths are {error.gain:.3g} times the true ones, which is corrected here"
        remedy = "check the driver, and input.depth_unit_m or the stereo baseline"
        notices.append(Notice("gain:depth", f"{problem}: {remedy}", "depth"))
    if error.offset:
        problem = (
            f"the camera's inverse depths have jumped by {error.offset:+.3f} per metre, as after a knock"
        )
        notices.append(
            Notice("offset:depth", f"{problem}; this is corrected here: calibrate it again", "depth")
        )
    return notices


def _cause(measured: np.ndarray, expected: np.ndarray, *, is_pair: bool) -> tuple[DepthError, float]:
    """The simplest that fits about as well as any, and the spread that it leaves.

    No driver scales a pair's depths. What looks like that is a lagging camera on a robot that drives ahead.
    """
    gain, offset = float(np.median(expected / measured)), float(np.median(measured - expected))
    causes = [DepthError(gain=gain), DepthError(offset=offset)][is_pair:]
    halves = np.array_split(np.column_stack([expected, measured])[expected.argsort()], 2)
    (far, far_read), (near, near_read) = (np.median(half, axis=0).tolist() for half in halves)
    if near > far and near_read > far_read and not is_pair:
        gain = (near - far) / (near_read - far_read)
        causes.append(DepthError(gain, far_read - far / gain))
    spreads = [float(np.ptp(_quartiles(measured / (expected / own.gain + own.offset)))) for own in causes]
    return next(own for own in zip(causes, spreads, strict=True) if own[1] <= _CLEARLY * min(spreads))


def _quartiles(values: np.ndarray) -> list[float]:
    return np.sort(values)[[len(values) * quarter // 4 for quarter in (1, 2, 3)]].tolist()
