"""Pairs of keyframes as the events that a back end gets."""

import numpy as np

from wam_ros.core.events import UNKNOWN_VARIANCE, Correspondences, Kind, RelativePose, Scale
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.similarity import rigid_part, scale_of
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.pairs import Pair


def correspondences(
    pair: Pair, inliers: np.ndarray, depths: tuple[InverseDepths, InverseDepths] | None = None
) -> Correspondences:
    """`depths` are one camera's estimates, each in its keyframe's units. Measured ones come first."""
    rows, frame1 = pair.rows, pair.keyframe1.frame
    depth0, depth1 = rows.depth0, rows.depth1
    if depths is not None and not frame1.metric:
        depth0, depth1 = (1 / np.where(inliers & own.sharp, own.value, np.nan) for own in depths)
    return Correspondences(
        frame1.stamp_ns, frame1.frame_id, pair.keyframe0.frame.stamp_ns, pair.keyframe0.id, pair.keyframe1.id,
        rows.points0, rows.points1, rows.confidence, inliers,
        depth0.astype(np.float32), depth1.astype(np.float32), np.where(inliers, rows.landmark, -1),
    )  # fmt: skip


def relative_pose(
    matches: Correspondences,
    kind: Kind,
    scale: Scale,
    first_from_second: np.ndarray,
    covariance: np.ndarray,
    log_scale_variance: float = 0.0,
) -> RelativePose:
    """From a similarity, and a 6×6 covariance in keyframe 0's units."""
    pose = rigid_part(first_from_second)
    ratio = 1.0 if scale == Scale.METRIC else round(scale_of(first_from_second), 12)
    if scale == Scale.ROTATION_ONLY:
        pose[:3, 3], turn, covariance = 0.0, covariance[:3, :3], np.eye(6) * UNKNOWN_VARIANCE
        covariance[:3, :3] = turn
    return RelativePose(
        matches.stamp_ns, matches.frame_id, matches.stamp0_ns, matches.keyframe0, matches.keyframe1,
        kind, scale, pose, covariance, ratio, log_scale_variance,
        len(matches.inlier), int(matches.inlier.sum()),
    )  # fmt: skip


def no_correspondences(key0: int, stamp0_ns: int, keyframe1: MapKeyframe) -> Correspondences:
    points, values, frame = np.zeros((0, 2), np.float32), np.zeros(0, np.float32), keyframe1.frame
    return Correspondences(
        frame.stamp_ns, frame.frame_id, stamp0_ns, key0, keyframe1.id,
        points, points, values, np.zeros(0, bool), values, values, np.zeros(0, np.int64),
    )  # fmt: skip
