"""How unsure each keyframe's similarity is, summed from keyframe to keyframe since its segment began."""

import math
from collections.abc import Collection

import numpy as np

from wam_ros.estimator.motion_factors import unseen_covariance
from wam_ros.geometry.similarity import Measurement, rigid_part
from wam_ros.geometry.with_depth import MIN_DEPTHS
from wam_ros.mapping.keyframe import LEAST_DEPTH_SIGMA, Features, MapKeyframe
from wam_ros.mapping.pair_pose import UNKNOWN_LOG_SCALE_VARIANCE


class Drift:
    def __init__(self) -> None:
        self.covariances: dict[int, np.ndarray] = {}  # 7×7
        self._gauge: set[int] | None = None  # the keyframes that define one camera's unit, once it has one

    def begin_segment(self, key: int) -> None:
        self.covariances[key], self._gauge = np.eye(7) * 1e-9, None

    def note_unit(self, keys: Collection[int]) -> None:
        self._gauge = self._gauge or set(keys)

    def extend(self, known: int, key: int, step: Measurement) -> None:
        self.covariances[key] = (Measurement(np.eye(4), self.covariances[known]) @ step).covariance

    def extend_by_window(
        self, known: int, keyframe: MapKeyframe, step: np.ndarray, solved: np.ndarray, *, in_metres: bool
    ) -> None:
        """`solved` is the window's 6×6 covariance of the `step`."""
        covariance = np.zeros((7, 7))
        covariance[:6, :6] = solved + unseen_covariance(
            rigid_part(step), keyframe.typical_inverse_depth, math.inf
        )
        has_unit = keyframe.frame.metric or (self._gauge and keyframe.id not in self._gauge)
        if has_unit and not in_metres:
            covariance[6, 6] = _log_scale_variance(keyframe.features)
        self.extend(known, keyframe.id, Measurement(step, covariance))


def _log_scale_variance(features: Features) -> float:
    """Of one camera's unit, which the landmarks of earlier keyframes hand on.

    Their depths err alike, through the poses that they came from, so their number does not help.
    """
    handed = features[features.sharp & (features.views > 2)]
    if len(handed) < MIN_DEPTHS:
        return UNKNOWN_LOG_SCALE_VARIANCE
    return max(float(np.median(handed.sigma / handed.inverse_depth)) ** 2 - LEAST_DEPTH_SIGMA**2, 0.0)
