"""The result of two-view estimation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wam_ros.core.events import Scale
from wam_ros.geometry.reprojection import InverseDepths

Model = Literal["essential", "homography", "rotation", "depth"]


@dataclass(frozen=True, eq=False)
class PoseEstimate:
    camera0_from_camera1: np.ndarray
    covariance: np.ndarray  # 6×6, [rotation, translation], perturbed on the right
    scale: Scale
    model: Model
    inliers: np.ndarray  # (N,) bool
    depths0: InverseDepths  # (N,), from both views, in the translation's units
    depths1: InverseDepths

    @property
    def inlier_count(self) -> int:
        return int(self.inliers.sum())

    def stretched(self, gain: float, log_variance: float) -> "PoseEstimate":
        """With every length `gain` times as large, and the translation's known to that variance."""
        pose = self.camera0_from_camera1.copy()
        pose[:3, 3] *= gain
        step = np.append(np.zeros(3), pose[:3, 3] @ pose[:3, :3])
        along = np.outer(step, step)
        across = np.diag(np.repeat([1.0, gain], 3)) @ (np.eye(6) - along / (step @ step))
        depths0, depths1 = (
            InverseDepths(d.value / gain, d.sigma / gain) for d in (self.depths0, self.depths1)
        )
        covariance = across @ self.covariance @ across.T + log_variance * along
        return PoseEstimate(pose, covariance, Scale.RELATIVE, self.model, self.inliers, depths0, depths1)

    def scattered(self, used: np.ndarray) -> "PoseEstimate":
        """For a longer list of matches, of which this estimate saw those where `used` is true."""

        def widen(values: np.ndarray, fill: float) -> np.ndarray:
            result = np.full(len(used), fill, values.dtype)
            result[used] = values
            return result

        depths0, depths1 = (
            InverseDepths(widen(d.value, 0), widen(d.sigma, np.inf)) for d in (self.depths0, self.depths1)
        )
        inliers = widen(self.inliers, False)
        return PoseEstimate(
            self.camera0_from_camera1, self.covariance, self.scale, self.model, inliers, depths0, depths1
        )
