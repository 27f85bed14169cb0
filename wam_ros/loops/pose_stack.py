"""Many keyframes' poses as one array. Stacking thousands anew for each keyframe would cost milliseconds."""

import itertools
import operator
from collections.abc import Iterable, Mapping

import numpy as np


class PoseStack:
    """It copies only what has changed, which it can tell because a pose is replaced and never written to."""

    def __init__(self) -> None:
        self._stack, self._poses = np.zeros((0, 4, 4)), list[np.ndarray]()

    def of(self, poses: Mapping[int, np.ndarray], keys: Iterable[int]) -> np.ndarray:
        """(N, 4, 4), good until the next call."""
        before, self._poses = self._poses, list(map(poses.__getitem__, keys))
        if len(self._poses) > len(self._stack):
            self._stack = np.resize(self._stack, (2 * len(self._poses), 4, 4))
        changed = map(operator.is_not, self._poses, itertools.chain(before, itertools.repeat(None)))
        for row in itertools.compress(itertools.count(), changed):
            self._stack[row] = self._poses[row]
        return self._stack[: len(self._poses)]
