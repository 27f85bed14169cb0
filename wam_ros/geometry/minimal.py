"""First estimates from matches with outliers: PoseLib's RANSAC solvers, on rays and seeded to repeat."""

import numpy as np
import poselib

from wam_ros.geometry.camera import homogeneous
from wam_ros.geometry.rigid import invert, make_pose

# PoseLib's tolerances suit pixels, so rays are passed as the pixels of this camera.
_FOCAL = 500.0
_CAMERA = {"model": "SIMPLE_PINHOLE", "width": 0, "height": 0, "params": [_FOCAL, 0.0, 0.0]}
_RANSAC = {"min_iterations": 30, "max_iterations": 1000, "success_prob": 0.999, "seed": 0}
_BUNDLE = {"max_iterations": 10}
_MOST_POINTS = 400


def absolute_pose(points0: np.ndarray, rays1: np.ndarray, max_error: float) -> np.ndarray | None:
    """camera0_from_camera1, from (N, 3) points in camera 0 and their rays in camera 1."""
    some = _sample(len(rays1))
    options = {**_RANSAC, "max_reproj_error": max_error * _FOCAL}
    pose, info = poselib.estimate_absolute_pose(
        rays1[some] * _FOCAL, points0[some], _CAMERA, options, _BUNDLE
    )
    return _checked(pose, info["num_inliers"] >= 5)


def relative_pose(rays0: np.ndarray, rays1: np.ndarray, max_error: float) -> np.ndarray | None:
    """camera0_from_camera1 with a translation of length 1, which is arbitrary without parallax."""
    some = _sample(len(rays1))
    options = {**_RANSAC, "max_epipolar_error": max_error * _FOCAL}
    pose, info = poselib.estimate_relative_pose(
        rays0[some] * _FOCAL, rays1[some] * _FOCAL, _CAMERA, _CAMERA, options, _BUNDLE
    )
    result = _checked(pose, info["num_inliers"] >= 6 and float(np.linalg.norm(pose.t)) > 1e-9)
    return None if result is None else make_pose(result[:3, :3], result[:3, 3] / np.linalg.norm(pose.t))


def homography(rays0: np.ndarray, rays1: np.ndarray, max_error: float) -> np.ndarray | None:
    """The 3×3 map from rays of camera 0 to rays of camera 1, if one plane holds a good share of them."""
    some = _sample(len(rays1))
    options = {**_RANSAC, "max_iterations": 200, "max_reproj_error": max_error * _FOCAL}
    matrix, info = poselib.estimate_homography(rays0[some] * _FOCAL, rays1[some] * _FOCAL, options, _BUNDLE)
    scale = np.array([_FOCAL, _FOCAL, 1.0])
    usable = info["num_inliers"] >= 6 and np.isfinite(matrix).all() and abs(np.linalg.det(matrix)) > 0
    return matrix * scale / scale[:, None] if usable else None


def rotation(rays0: np.ndarray, rays1: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotation camera0_from_camera1 that best explains most rays, and each ray's error under it."""
    unit0, unit1 = (r / np.linalg.norm(r, axis=1, keepdims=True) for r in map(homogeneous, (rays0, rays1)))
    weight = np.ones(len(rays0))
    for _ in range(6):
        u, _, vt = np.linalg.svd((unit0.T * weight) @ unit1)
        matrix = u @ np.diag([1.0, 1.0, np.linalg.det(u @ vt)]) @ vt
        error = np.linalg.norm(unit0 - unit1 @ matrix.T, axis=1)
        weight = 1 / (1 + (error / (2 * np.median(error) + 1e-9)) ** 2) ** 2
    return matrix, transfer_error(matrix.T, rays0, rays1)


def transfer_error(matrix: np.ndarray, rays0: np.ndarray, rays1: np.ndarray) -> np.ndarray:
    mapped = homogeneous(rays0) @ matrix.T
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.linalg.norm(mapped[:, :2] / mapped[:, 2:] - rays1, axis=1), nan=np.inf)


def triangulate(
    camera0_from_camera1: np.ndarray, rays0: np.ndarray, rays1: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each match's inverse depth in camera 0, and its distance from its epipolar line in camera 1."""
    pose = invert(camera0_from_camera1)
    rotated, t = homogeneous(rays0) @ pose[:3, :3].T, pose[:3, 3]
    along, offset = t[:2] - rays1 * t[2], rays1 * rotated[:, 2:] - rotated[:, :2]
    inverse_depth = (along * offset).sum(axis=1) / np.maximum((along * along).sum(axis=1), 1e-18)
    line = np.cross(t, rotated)
    distance = np.abs((line * homogeneous(rays1)).sum(axis=1)) / np.maximum(np.hypot(*line[:, :2].T), 1e-18)
    return inverse_depth, distance


def _sample(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int)


def _checked(pose: poselib.CameraPose, supported: bool) -> np.ndarray | None:
    camera1_from_camera0 = make_pose(pose.R, pose.t)
    return invert(camera1_from_camera0) if supported and np.isfinite(camera1_from_camera0).all() else None
