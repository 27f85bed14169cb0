"""Landmarks that have stayed in place for a while, which a passer-by that keeps pace for a moment has not.

It is also how a camera at rest, which makes no second keyframe, comes by established landmarks.
"""

from dataclasses import replace

import numpy as np

from wam_ros.core.table import rows_of
from wam_ros.mapping.local_map import LocalMap
from wam_ros.tracking.frame_pose import Sighted

QUICKEST_RAD_S = 1.0  # a view that changes faster is all new within two trials

_TRIAL_NS = 500_000_000


class SteadyLandmarks:
    def __init__(self) -> None:
        self.ids = self._on_trial = np.zeros(0, np.int64)
        self._since_ns: int | None = None

    def note(self, stamp_ns: int, inliers: Sighted) -> bool:
        """Whether landmarks have just passed their trial: they agreed on the pose at both of its ends."""
        if self._since_ns is not None and stamp_ns - self._since_ns < _TRIAL_NS:
            return False
        agreeing = inliers.landmark[inliers.sharp]
        passed = agreeing[rows_of(agreeing, self._on_trial) >= 0]
        self.ids = np.append(self.ids, passed[rows_of(passed, self.ids) < 0])
        self._on_trial, self._since_ns = agreeing, stamp_ns
        return bool(len(passed))

    def marked(self, local_map: LocalMap) -> LocalMap:
        """With the steady landmarks established. Those that have left the map are forgotten."""
        patches = local_map.patches
        steady = rows_of(patches.landmark, self.ids) >= 0
        self.ids = self.ids[rows_of(self.ids, patches.landmark) >= 0]
        return replace(local_map, patches=replace(patches, established=patches.established | steady))
