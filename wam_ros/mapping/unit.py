"""Holds one camera's odometry to its first unit, from which the map's unit drifts with every keyframe.

A loop brings back keyframes that are fewer steps from the start, and so know the first unit better.
"""

from collections.abc import Mapping

import numpy as np

from wam_ros.geometry.similarity import scale_of


class FirstUnit:
    def __init__(self) -> None:
        self.stretch = 1.0  # first units for each of the map's, around the camera
        self._steps = 0  # keyframes through which that was handed on
        self._known: dict[int, tuple[int, float]] = {}  # those steps, and first units for each of its own

    def begin_segment(self) -> None:
        self._known.clear()

    def add(self, key: int, pose: np.ndarray) -> None:
        self._known[key] = self._steps + 1, self.stretch * scale_of(pose)

    def forget(self, key: int) -> None:
        self._known.pop(key, None)

    def take_nearby(self, poses: Mapping[int, np.ndarray]) -> None:
        """The similarities of the keyframes around the camera, as they are laid out now."""
        if known := [(*self._known[key], key) for key in poses if key in self._known]:
            self._steps, own, key = min(known)
            self.stretch = own / scale_of(poses[key])
