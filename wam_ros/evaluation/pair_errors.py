"""The error of one pair's matches, and the area under a set's recall curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wam_ros.evaluation.pairs import PosePair
from wam_ros.evaluation.protocol_solver import poselib
from wam_ros.matching.interface import Matches

POSE_THRESHOLDS_DEG = (5, 10, 20)
CORNER_THRESHOLDS_PX = (3, 5, 10)
FAILED_POSE_DEG = 90.0
FAILED_CORNER_PX = 1000.0


@dataclass(frozen=True)
class Ransac:
    max_error_px: float
    min_iterations: int
    max_iterations: int


POSE_RANSAC = Ransac(1.0, 200, 5000)
HOMOGRAPHY_RANSAC = Ransac(3.0, 1000, 10000)


def auc(errors: Sequence[float] | np.ndarray, threshold: float) -> float:
    """The area under recall against error up to `threshold`, in percent, by the trapezoid rule."""
    ordered = np.sort(errors)
    below = ordered[ordered < threshold]
    x = np.concatenate([[0], below, [threshold]])
    recall = np.append(np.arange(len(below) + 1), len(below)) / len(ordered)
    return float(100 * np.sum(np.diff(x) * (recall[1:] + recall[:-1]) / 2) / threshold)


def pose_error_deg(pair: PosePair, matches: Matches, seed: int = 0, ransac: Ransac = POSE_RANSAC) -> float:
    """The larger of the rotation error and the sign-agnostic error of the translation's direction."""
    if len(matches) < 5:
        return FAILED_POSE_DEG
    pose, info = poselib().estimate_relative_pose(
        _undistorted(matches.points0, pair.intrinsics0, pair.distortion0),
        _undistorted(matches.points1, pair.intrinsics1, pair.distortion1),
        _pinhole(pair.intrinsics0),
        _pinhole(pair.intrinsics1),
        {"max_epipolar_error": ransac.max_error_px, **_sampling(ransac, seed)},
        {},
    )
    rotation, translation = pair.camera1_from_camera0[:3, :3], pair.camera1_from_camera0[:3, 3]
    lengths = np.linalg.norm(pose.t) * np.linalg.norm(translation)
    if info["num_inliers"] < 5 or not lengths > 0:
        return FAILED_POSE_DEG
    cosines = [(np.trace(pose.R.T @ rotation) - 1) / 2, abs(pose.t @ translation) / lengths]
    return float(np.degrees(np.arccos(np.clip(min(cosines), -1, 1))))


def estimate_homography(matches: Matches, seed: int) -> np.ndarray | None:
    if len(matches) < 4:
        return None
    options = {"max_reproj_error": HOMOGRAPHY_RANSAC.max_error_px, **_sampling(HOMOGRAPHY_RANSAC, seed)}
    points = matches.points0.astype(float), matches.points1.astype(float)
    return poselib().estimate_homography(*points, options, {})[0]


def corner_error_px(estimate: np.ndarray | None, truth: np.ndarray, shape0: tuple[int, ...]) -> float:
    """The mean distance between image 0's corners as the two homographies map them."""
    if estimate is None:
        return FAILED_CORNER_PX
    bottom, right = shape0[0] - 1, shape0[1] - 1
    corners = np.array([[[0, 0], [right, 0], [0, bottom], [right, bottom]]], float)
    offsets = cv2.perspectiveTransform(corners, estimate) - cv2.perspectiveTransform(corners, truth)
    return float(np.fmin(np.linalg.norm(offsets, axis=-1).mean(), FAILED_CORNER_PX))


def _sampling(ransac: Ransac, seed: int) -> dict[str, int]:
    return {"min_iterations": ransac.min_iterations, "max_iterations": ransac.max_iterations, "seed": seed}


def _pinhole(intrinsics: np.ndarray) -> dict[str, object]:
    return {"model": "PINHOLE", "width": 0, "height": 0, "params": [float(value) for value in intrinsics]}


def _undistorted(points: np.ndarray, intrinsics: np.ndarray, distortion: np.ndarray | None) -> np.ndarray:
    if distortion is None or not distortion.any():
        return points.astype(float)
    fx, fy, cx, cy = intrinsics
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    return cv2.undistortPoints(points.astype(float)[:, None], matrix, distortion, P=matrix)[:, 0]
