"""Whether two images show one scene, judged by the geometry of their matches."""

import cv2
import numpy as np

from wam_ros.matching.rough import Rough

_MAX_ERROR_PX = 2.0  # in the network's pixels
_ITERATIONS = 1000
_MIN_MATCHES = 15  # OpenCV runs no RANSAC on fewer


def epipolar_inliers(found: Rough) -> np.ndarray:
    """Which matches agree with one fundamental matrix."""
    if len(found) < _MIN_MATCHES:
        return np.zeros(len(found), bool)
    matrix, inliers = cv2.findFundamentalMat(*found.sides, cv2.FM_RANSAC, _MAX_ERROR_PX, 0.99, _ITERATIONS)
    return np.zeros(len(found), bool) if matrix is None else inliers[:, 0] > 0


def is_related(found: Rough, min_evidence: float) -> bool:
    """Unrelated images give clusters of matches that move alike, but no one geometry joins the clusters."""
    return found[epipolar_inliers(found)].evidence >= min_evidence
