"""How unsure each keyframe's similarity is, summed from keyframe to keyframe since its segment began."""

import math

import numpy as np

from wam_ros.estimator.motion_factors import unseen_covariance
from wam_ros.geometry.similarity import Measurement, rigid_part
from wam_ros.mapping.keyframe import MapKeyframe


class Drift:
    def __init__(self) -> None:
        self.covariances: dict[int, np.ndarray] = {}  # 7×7

    def begin_segment(self, key: int) -> None:
        self.covariances[key] = np.eye(7) * 1e-9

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
        covariance[6, 6] = 0.0 if in_metres else keyframe.unit_variance
        self.extend(known, keyframe.id, Measurement(step, covariance))
