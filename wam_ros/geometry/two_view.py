"""The pose between two calibrated images, from their matched pixels."""

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.geometry.camera import focal_px, unproject
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.monocular import monocular_pose
from wam_ros.geometry.with_depth import metric_pose

__all__ = ["PoseEstimate", "estimate_pose"]

_MAX_TURN_SIGMA_RAD = 0.2


def estimate_pose(
    points0: np.ndarray,
    points1: np.ndarray,
    calibration0: Calibration,
    calibration1: Calibration,
    depth0: np.ndarray | None = None,
    depth1: np.ndarray | None = None,
    *,
    max_error_px: float = 1.5,
    min_inliers: int = 15,
) -> PoseEstimate | None:
    """Metric where the depths allow, otherwise a direction or a rotation; None when nothing is reliable.

    Points are (N, 2) pixels as received. Depths are (N,) metres, NaN where unknown.
    """
    rays0, rays1 = unproject(calibration0, points0), unproject(calibration1, points1)
    usable = np.isfinite(rays0 + rays1).all(axis=1)
    rays0, rays1, focal = rays0[usable], rays1[usable], focal_px(calibration1)
    depth0, depth1 = (
        np.full(len(rays0), np.nan) if d is None else d[usable].astype(float) for d in (depth0, depth1)
    )
    estimate = metric_pose(rays0, rays1, depth0, depth1, focal, max_error_px, min_inliers)
    estimate = estimate or monocular_pose(rays0, rays1, focal, max_error_px, min_inliers)
    if estimate is None or np.trace(estimate.covariance[:3, :3]) > _MAX_TURN_SIGMA_RAD**2:
        return None
    return estimate.scattered(usable)
