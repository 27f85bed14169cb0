"""How far the metres of a depth or stereo camera are believed. Only gravity is a surer yardstick."""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.estimator.footing import KNOWN_SCALE
from wam_ros.estimator.widths import Widths
from wam_ros.geometry.statistics import DECISIVE

GROSS_GAIN = 0.07  # a logarithm. No calibration leaves so much: a unit or a baseline has been mistaken.

_SIGMAS = np.array([0.01, 0.05, 2.0])  # of the logarithm: an ordinary calibration, a poor one, and a mistake
_WIDTHS = Widths(_SIGMAS[:, None], np.array([0.9, 0.09, 0.01]))


@dataclass(frozen=True)
class DepthGain:
    """The prior on the logarithm of the depth's gain, and what the other sensors alone say of that."""

    sigma: float = _SIGMAS[0]
    information: float = 0.0
    pull: float = 0.0  # their information times their mean

    @classmethod
    def unknown(cls) -> "DepthGain":
        return cls(_SIGMAS[-1])

    def refitted(self, solved: float, variance: float) -> "DepthGain":
        """With the likeliest width, given a solution under the present one."""
        information, pull = max(1 / variance - self.sigma**-2, 0.0), solved / variance
        log_odds = _WIDTHS.log_odds(np.array([[information]]), np.array([pull]))
        return DepthGain(_SIGMAS[log_odds.argmax()], information, pull)

    @property
    def verdict(self) -> float | None:
        """The gain if it is gross, 1 if it surely is not, and None while that is open."""
        if self.information < KNOWN_SCALE**-2:
            return None
        measured, margin = self.pull / self.information, DECISIVE / math.sqrt(self.information)
        if abs(measured) - margin > GROSS_GAIN:
            return math.exp(measured)
        return 1.0 if max(abs(measured), margin / 2) < GROSS_GAIN else None
