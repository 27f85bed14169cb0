"""Whether matched points may all lie on one poster, whiteboard or tile."""

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.events import Correspondences
from wam_ros.geometry.camera import homogeneous, unproject

_WIDEST_M = 3.0  # of what people hang up or carry about
_WIDEST_DISTANCES = 1.6  # without metres: a quarter more than an ordinary lens shows at once
_THICKNESS = 0.02  # as a share of the distance, which is about the noise of depth
_ON_PLANE = 0.9
_MIN_POINTS = 10
_MOST_POINTS = 300


def inlier_points(matches: Correspondences, calibration0: Calibration) -> np.ndarray:
    """(N, 3) in keyframe 0's frame: some of the inliers that have a depth."""
    rows = np.flatnonzero(matches.inlier & (matches.depth0 > 0) & np.isfinite(matches.depth0))
    rows = rows[:: 1 + len(rows) // _MOST_POINTS]
    points = homogeneous(unproject(calibration0, matches.points0[rows])) * matches.depth0[rows, None]
    return points[np.isfinite(points).all(axis=1)]


def is_one_board(points: np.ndarray, *, metric: bool) -> bool:
    """For (N, 3) points in a camera's frame."""
    if len(points) < _MIN_POINTS:
        return False
    distance, kept = np.median(np.linalg.norm(points, axis=1)), points
    for _ in range(3):  # least trimmed squares
        axes = np.linalg.eigh(np.cov(kept.T))[1]
        offsets = np.abs((points - kept.mean(axis=0)) @ axes[:, 0])
        thickness = np.quantile(offsets, _ON_PLANE)
        kept = points[offsets <= thickness]
    width = np.ptp(np.quantile(kept @ axes[:, 2], [0.02, 0.98]))
    return bool(
        thickness < _THICKNESS * distance and width < (_WIDEST_M if metric else _WIDEST_DISTANCES * distance)
    )
