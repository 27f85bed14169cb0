"""Whether to believe the matcher's pose for a new keyframe. Most of its matches may lie on what moves."""

import numpy as np

from wam_ros.core.events import Scale
from wam_ros.core.table import count, rows_of
from wam_ros.estimator.lens_error import as_seen, corrected
from wam_ros.geometry.assumptions import FEW_LANDMARKS
from wam_ros.geometry.camera import focal_px, project, unproject
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.minimal import triangulate
from wam_ros.geometry.reprojection import reproject_rays
from wam_ros.geometry.rigid import invert, to_vector
from wam_ros.geometry.statistics import DECISIVE, chi2
from wam_ros.geometry.with_depth import MIN_DEPTHS
from wam_ros.loops.verification import is_vague
from wam_ros.mapping.keyframe import Features, MapKeyframe
from wam_ros.mapping.pairs import Pair, PairRows
from wam_ros.mapping.provisional import replaces_depths
from wam_ros.matching.interface import Matches
from wam_ros.tracking.frame_pose import ENOUGH_ESTABLISHED
from wam_ros.tracking.odometer import Carried
from wam_ros.tracking.tracker import Tracked

SURE_INLIERS = 150
_WIDE_PAIR_RAD = 0.005  # what two views that share little are off by, beyond what their matches show
_TRAILS = 200
_AS_STATED = np.zeros(2)
_APART_TOLERANCES = 2.0  # two poses that put the landmarks further apart than this describe different things


def trails_of(old: MapKeyframe, keyframe: MapKeyframe, old_from_new: np.ndarray) -> np.ndarray:
    """(N, 2, 2): some of the old keyframe's pixels, and where the tracker's pose puts them."""
    features = _placeable(old)
    features = features[:: 1 + len(features) // _TRAILS]
    end, visible = _moved(features, old, keyframe, old_from_new)
    return np.stack([features.pixels, end], axis=1)[visible]


def agrees_with_tracker(
    pair: Pair,
    estimate: PoseEstimate,
    tracked: Tracked,
    old_from_new: np.ndarray,
    lens: np.ndarray,
    *,
    vouched: bool,
) -> bool:
    """A weak estimate needs half as many inliers as the tracker. None overrules a pose that established
    landmarks gave, or that an IMU or wheels have `vouched` for. Only the tracker knows the `lens`'s error."""
    if estimate.inlier_count < min(max(SURE_INLIERS, 0.6 * len(pair)), len(tracked.inliers) / 2):
        return False
    is_sure = vouched or tracked.inliers.established.sum() >= ENOUGH_ESTABLISHED
    if not (pair.keyframe0.has_depths and is_sure) or replaces_depths(pair, estimate):
        return True
    # The tracker's pose is sure only where its landmarks are, which may be one corner of the view.
    features = _placeable(pair.keyframe0)
    followed = features[rows_of(features.landmark, tracked.inliers.landmark) >= 0]
    features = followed if len(followed) >= MIN_DEPTHS else features
    by_tracker, visible = _moved(features, pair.keyframe0, pair.keyframe1, old_from_new, lens)
    by_matcher = _moved(features, pair.keyframe0, pair.keyframe1, estimate.camera0_from_camera1)[0]
    apart = np.linalg.norm(by_tracker - by_matcher, axis=1)[visible]
    return not len(apart) or bool(np.median(apart) < _APART_TOLERANCES * tracked.tolerance_px)


def on_epipolar_lines(pair: Pair, matches: Matches | PairRows, old_from_new: np.ndarray) -> np.ndarray:
    """Which matches of the pair's keyframes a still point in front of both explains, or may at a rim."""
    old, new = pair.keyframe0.frame, pair.keyframe1.frame
    rays = unproject(old.calibration, matches.points0), unproject(new.calibration, matches.points1)
    inverse_depth, distance = triangulate(old_from_new, *rays)
    behind = -inverse_depth * np.linalg.norm(old_from_new[:3, 3])
    angles = np.maximum(distance, behind) / np.sqrt(1 + np.square(rays[1]).sum(axis=1))
    return ~(angles > _APART_TOLERANCES * new.max_error_px / focal_px(new.calibration))


def agrees_with_carried(pair: Pair, estimate: PoseEstimate, carried: Carried) -> bool:
    """A vague estimate would agree with any pose."""
    return not is_vague(estimate) and _fits(pair, estimate.camera0_from_camera1, estimate, carried)


def is_within_sight(pair: Pair, estimate: PoseEstimate, carried: Carried) -> bool:
    """A match further off than the scene is far may show a look-alike, which the back end must judge."""
    apart = np.linalg.norm((estimate.camera0_from_camera1 - carried.pose)[:3, 3])
    return bool(apart * pair.keyframe0.typical_inverse_depth <= 1)


def is_lasting(pair: Pair, estimate: PoseEstimate, steady: np.ndarray) -> bool:
    """Whether it rests on `steady` landmarks, or on those that a later keyframe has seen in place. Without
    depth, it takes two keyframes to place them first."""
    features, placing = pair.keyframe0.features, 1 if pair.keyframe0.frame.metric else 2
    trusted = np.append(steady, features.landmark[features.views > placing])
    return count(np.isin(pair.rows.landmark[estimate.inliers], trusted)) >= FEW_LANDMARKS


def only_tracker_fits(
    pair: Pair, estimate: PoseEstimate, tracked: Tracked, old_from_new: np.ndarray, carried: Carried
) -> bool:
    """Two views that share little leave a turn and a step open, which their landmarks cannot tell apart."""
    return not _fits(pair, estimate.camera0_from_camera1, estimate, carried) and _fits(
        pair, old_from_new, tracked, carried
    )


def widened(covariance: np.ndarray, pair: Pair) -> np.ndarray:
    """Of the pose between two views that may share little."""
    sigmas = np.repeat([1.0, 1 / pair.keyframe0.typical_inverse_depth], 3) * _WIDE_PAIR_RAD
    return covariance + np.diag(sigmas**2)


def _fits(pair: Pair, pose: np.ndarray, seen: PoseEstimate | Tracked, carried: Carried) -> bool:
    axes = slice(3 if seen.scale == Scale.ROTATION_ONLY else 6)
    error = to_vector(invert(carried.pose) @ pose)[axes]
    covariance = carried.covariance + widened(seen.covariance, pair)
    return bool(error @ np.linalg.solve(covariance[axes, axes], error) < chi2(6, DECISIVE))


def _placeable(keyframe: MapKeyframe) -> Features:
    return keyframe.features[keyframe.features.sharp if keyframe.has_depths else keyframe.features.trusted]


def _moved(
    features: Features,
    old: MapKeyframe,
    keyframe: MapKeyframe,
    old_from_new: np.ndarray,
    lens: np.ndarray = _AS_STATED,
) -> tuple[np.ndarray, np.ndarray]:
    """Where the pose puts features of the old keyframe, and which of those are about in view."""
    inverse_depth = np.where(features.sharp, features.inverse_depth, old.typical_inverse_depth)
    rays = np.nan_to_num(unproject(old.frame.calibration, features.pixels))
    view = reproject_rays(invert(old_from_new), corrected(rays, lens), inverse_depth)
    pixels = project(keyframe.frame.calibration, as_seen(view.seen[:, :2].clip(-9, 9), lens))
    return pixels, view.in_front & keyframe.frame.sees(pixels, -32)
