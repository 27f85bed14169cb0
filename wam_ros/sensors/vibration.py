"""Measures an IMU's white noise while the robot moves. Vibration that aliases can make it a hundredfold.

Third differences remove the motion (Hadamard's variance). White noise is as dense between single samples as
between means of many, whereas a motor's hum shows only in the first, and a brisk motion only in the second.
"""

import numpy as np

_FIRST, _KEPT = 32, 128  # samples. It measures each time their number doubles, and then for every set.
_BLOCK = 8  # samples in a mean: 40 ms, at the usual rate
_THIRD_DIFFERENCE = 20  # the sum of its squared coefficients


class Vibration:
    def __init__(self) -> None:
        self.variance = 0.0  # an upper bound on the square of the density
        self._stamps_ns, self._readings, self._due = list[int](), list[float](), _FIRST

    def add(self, stamp_ns: int, reading: list[float]) -> None:
        self._stamps_ns.append(stamp_ns)
        self._readings += reading
        if len(self._stamps_ns) < self._due:
            return
        readings, interval_s = (
            np.reshape(self._readings, (-1, 3)),
            abs(float(np.median(np.diff(self._stamps_ns)))) / 1e9,
        )
        means = readings.reshape(-1, _BLOCK, 3).mean(axis=1)
        single, joint = (float(np.square(np.diff(own, 3, axis=0)).mean()) for own in (readings, means))
        self.variance = min(single, _BLOCK * joint) * interval_s / _THIRD_DIFFERENCE
        if self._due == _KEPT:
            self._stamps_ns, self._readings = [], []
        self._due = min(2 * self._due, _KEPT)
