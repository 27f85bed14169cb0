"""Decides whether two matched keyframes show one place, or two that look alike."""

from functools import lru_cache
from typing import TYPE_CHECKING

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.events import Scale
from wam_ros.geometry.assumptions import OTHER_SURFACE
from wam_ros.geometry.camera import focal_px, homogeneous, unproject
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.extent import is_one_board
from wam_ros.geometry.rigid import invert
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.visibility import Projected

if TYPE_CHECKING:  # the back end compares keyframes too, and has no use for what makes pairs
    from wam_ros.mapping.pairs import Pair

_MIN_INLIER_SHARE = 0.4
_MAX_ROTATION_SIGMA_DEG = 0.4
_MAX_TRAVEL_SIGMA = 0.01  # as a share of the scene's depth
_GRID = 64  # samples along the image's longer side
_MAX_IN_FREE_SPACE = 0.15
_MAX_UNLIKE = 0.3
_LONG_STEP = 0.3  # as a share of the distance: 17° of parallax from one frame to the next


def is_vague(estimate: PoseEstimate) -> bool:
    """Whether its matches leave even the turn open."""
    return bool(np.degrees(np.sqrt(np.diag(estimate.covariance)[:3].sum())) > 4 * _MAX_ROTATION_SIGMA_DEG)


def is_plausible(pair: "Pair", estimate: PoseEstimate) -> bool:
    """For a bridge. The frames follow each other, so only chance agreement has to be ruled out."""
    if estimate.inlier_count < 0.25 * len(pair) or is_vague(estimate):
        return False
    frame0, frame1 = pair.keyframe0.frame, pair.keyframe1.frame
    if not (frame0.metric and frame1.metric):
        return estimate.inlier_count >= 0.5 * len(pair)
    if _may_be_another_tile(pair, estimate):
        return False
    free_space, unlike = contradictions(frame0, frame1, estimate.camera0_from_camera1)
    return free_space < 2 * _MAX_IN_FREE_SPACE and unlike < 1.5 * _MAX_UNLIKE


def _may_be_another_tile(pair: "Pair", estimate: PoseEstimate) -> bool:
    """After a long step along one flat patch, a pattern that repeats may have matched one period off."""
    rows = pair.rows[estimate.inliers & (pair.rows.depth0 > 0)]
    travel = np.linalg.norm(estimate.camera0_from_camera1[:3, 3])
    if not len(rows) or travel < _LONG_STEP * np.median(rows.depth0):
        return False
    return is_one_board(homogeneous(rows.rays0) * rows.depth0[:, None], metric=True)


def is_trustworthy(pair: "Pair", estimate: PoseEstimate) -> bool:
    """Most matches agree, they pin the pose down, and what else the two views see does not contradict it."""
    if estimate.inlier_count < _MIN_INLIER_SHARE * len(pair) or estimate.scale == Scale.ROTATION_ONLY:
        return False
    variances = np.diag(estimate.covariance)
    nearness = np.median(estimate.depths0.value[estimate.inliers])
    if np.degrees(np.sqrt(variances[:3].sum())) > _MAX_ROTATION_SIGMA_DEG:
        return False
    frame0, frame1, pose = pair.keyframe0.frame, pair.keyframe1.frame, estimate.camera0_from_camera1
    if np.sqrt(variances[3:].sum()) * nearness > _MAX_TRAVEL_SIGMA * (1 if frame0.metric else 2):
        return False
    if frame0.metric and frame1.metric:
        free_space, unlike = contradictions(frame0, frame1, pose)
        return free_space < _MAX_IN_FREE_SPACE and unlike < _MAX_UNLIKE
    return _share_found(pair, estimate) > 0.3


def contradictions(
    frame0: CheckedFrame, frame1: CheckedFrame, camera0_from_camera1: np.ndarray
) -> tuple[float, float]:
    """Moves image 1 into camera 0 by its depth. Returns the share of it that lands where one camera saw
    through the other's surface, and the share of its textured patches that look different there."""
    assert frame0.depth and frame1.depth
    pixels1, rays1, step, shape = _grid(frame1.calibration)
    depth1 = frame1.depth.roughly_at(pixels1)
    inverse_depth1 = 1 / np.where((depth1 > 0) & frame1.sees(pixels1), depth1, np.nan)
    seen = Projected.into(frame0, camera0_from_camera1, rays1, inverse_depth1)
    pixels0, ratio = seen.pixels * seen.visible[:, None], seen.depth_ratios(frame0.depth.roughly_at)
    compared = ratio > 0
    if compared.sum() < 50:
        return 0.0, 0.0
    same = np.abs(ratio - 1) < OTHER_SURFACE - 1
    free_space = (ratio > OTHER_SURFACE).sum() / compared.sum()

    zoom = np.median(seen.inverse_depth[compared] * depth1[compared])
    zoom *= focal_px(frame0.calibration) / focal_px(frame1.calibration)
    grey1 = _smooth_lookup(frame1.grey, pixels1, step).reshape(shape)
    grey0 = _smooth_lookup(frame0.grey, pixels0, step * zoom).reshape(shape)
    return float(free_space), _unlike_share(grey0, grey1, same.reshape(shape))


@lru_cache(maxsize=4)
def _grid(lens: Calibration) -> tuple[np.ndarray, np.ndarray, float, tuple[int, ...]]:
    """Pixels all over the image, their rays, their spacing and the grid's shape."""
    step = max(lens.size) / (2 * _GRID)
    x, y = np.meshgrid(np.arange(step / 2, lens.width - 1, step), np.arange(step / 2, lens.height - 1, step))
    pixels = np.column_stack([x.ravel(), y.ravel()])
    return pixels, unproject(lens, pixels), step, x.shape


def _unlike_share(grey0: np.ndarray, grey1: np.ndarray, valid: np.ndarray) -> float:
    def total(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values * valid.astype(np.float32), (7, 7))

    share = total(np.ones_like(grey0))
    count = np.maximum(share, 1e-6)
    mean0, mean1 = total(grey0) / count, total(grey1) / count
    variance0, variance1 = total(grey0**2) / count - mean0**2, total(grey1**2) / count - mean1**2
    covariance = total(grey0 * grey1) / count - mean0 * mean1
    textured = (share > 0.7) & (
        np.maximum(variance0, variance1) > 0.04 * grey1[valid].var() if valid.any() else False
    )
    if textured.sum() < 20:
        return 0.0
    correlation = covariance / np.sqrt(np.maximum(variance0 * variance1, 1e-6))
    return float(np.mean(correlation[textured] < 0.5))


def _share_found(pair: "Pair", estimate: PoseEstimate) -> float:
    """Without dense depth: of the regions where keyframe 0's points should appear, those with matches."""
    features, frame1 = pair.keyframe0.features[pair.keyframe0.features.sharp], pair.keyframe1.frame
    rays = unproject(pair.keyframe0.frame.calibration, features.pixels)
    seen = Projected.into(frame1, invert(estimate.camera0_from_camera1), rays, features.inverse_depth, 16)
    expected = seen.pixels[seen.visible]
    cell = np.sqrt(frame1.grey.size) / 12
    should, did = (
        np.unique((p // cell).astype(int) @ (1, 1000))
        for p in (expected, pair.rows.points1[estimate.inliers])
    )
    return float(np.isin(should, did).mean()) if len(should) else 0.0


def _smooth_lookup(grey: np.ndarray, pixels: np.ndarray, step: float) -> np.ndarray:
    side = 2 * int(np.clip(step, 1, 40)) + 1
    x, y = np.rint(pixels).astype(int).T
    return cv2.blur(grey, (side, side))[y, x].astype(np.float32)
