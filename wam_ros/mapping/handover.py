"""How surely one camera's unit of length passes on to a new keyframe. A variance is of its logarithm."""

import numpy as np

from wam_ros.core.events import Scale
from wam_ros.estimator.footing import KNOWN_SCALE, UNKNOWN_UNIT
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.statistics import median
from wam_ros.mapping.keyframe import LEAST_DEPTH_SIGMA, Features

LEAST_DEPTHS = 4  # whose median survives a wrong match
_WRONG_DEPTH = 0.2  # the share by which one wrong match is typically off


def unit_variance(depths: InverseDepths) -> float:
    """Of the unit that these depths hand on. About half of their error comes from the poses that they share,
    so their number helps only against wrong matches."""
    sharp = depths[depths.sharp]
    if len(sharp.value) < LEAST_DEPTHS:
        return UNKNOWN_UNIT**2
    spread = max(median(sharp.sigma / sharp.value) ** 2 - LEAST_DEPTH_SIGMA**2, 0.0)
    return spread / 2**2 + (_WRONG_DEPTH / len(sharp.value)) ** 2


def handed_variance(features: Features) -> float:
    """Of a keyframe's unit. Only a landmark that two earlier keyframes saw brings a depth with it."""
    return unit_variance(features[features.trusted & (features.views > 2)].depths)


def at_carried_length(
    estimate: PoseEstimate, known0: InverseDepths, pose: np.ndarray, covariance: np.ndarray
) -> tuple[PoseEstimate, float]:
    """If too few depths give a step its length, it takes that of a `pose` from an IMU or wheels.

    Also gives that length's variance, if it was taken.
    """
    step, handed = estimate.camera0_from_camera1[:3, 3], unit_variance(known0[estimate.inliers])
    if estimate.scale == Scale.RELATIVE and handed > KNOWN_SCALE**2 and (reach := step @ pose[:3, 3]) > 0:
        along = step @ pose[:3, :3] / reach
        if (variance := float(along @ covariance[3:, 3:] @ along)) < handed:
            return estimate.stretched(reach / (step @ step), variance), variance
    return estimate, UNKNOWN_UNIT**2
