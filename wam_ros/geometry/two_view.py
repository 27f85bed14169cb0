"""The pose between two calibrated images, from their matched pixels."""

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.geometry.camera import focal_px, unproject
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.monocular import monocular_pose
from wam_ros.geometry.with_depth import metric_pose

__all__ = ["PoseEstimate", "estimate_pose"]

_MAX_TURN_SIGMA_RAD = 0.2
_REGIONS_ACROSS = 28  # along the image's diagonal: about two of the patches that a matcher compares
# On 640 generated pairs of unrelated images, `_evidence` reached 6.5.
_MIN_EVIDENCE = 10.0
_LEAST_SHARE = 1 / 3  # so that inliers all over the image count, however many wrong matches lie among them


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
    estimate, wanted = estimate.scattered(usable), min(_MIN_EVIDENCE, 2 / 3 * min_inliers)
    views = (points0, calibration0), (points1, calibration1)
    return estimate if all(_evidence(*view, estimate.inliers) >= wanted for view in views) else None


def _evidence(points: np.ndarray, calibration: Calibration, inliers: np.ndarray) -> float:
    """The regions of an image that hold an inlier, weighted by the share of the matches that are inliers.

    Neighbouring matches are no independent witnesses. Unrelated images give clusters that each move alike,
    and among many clusters, some pose always fits two or three.
    """
    regions = np.asarray(points)[inliers] // (np.hypot(*calibration.size) / _REGIONS_ACROSS)
    return len(np.unique(regions, axis=0)) * max(float(inliers.mean()), _LEAST_SHARE)
